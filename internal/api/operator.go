package api

import (
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/peer"
	"github.com/hearth-workers/hearth/internal/policy"
	"github.com/hearth-workers/hearth/internal/pool"
)

// MaxWeight is the largest weight of a node.
const MaxWeight = 1_000_000

// Node is a live node as the operator sees it.
type Node struct {
	peer.Info
	Policy  policy.Name `json:"policy,omitempty"`
	Catalog uint64      `json:"catalog"`
	// Visitors and API are the addresses that it listens on.
	Visitors string `json:"visitors,omitempty"`
	API      string `json:"api,omitempty"`
	// Memory is the budget, and NodeMemory what the node's own process has.
	Memory     int64           `json:"memory_budget_bytes"`
	NodeMemory int64           `json:"node_memory_bytes"`
	Cores      int             `json:"cores"`
	Workers    []pool.Resident `json:"workers"`
	// Counters are the node's own metrics, by name and labels.
	Counters map[string]float64 `json:"counters,omitempty"`
	// Error is set if the node did not answer.
	Error string `json:"error,omitempty"`
}

// NewToken is a token with its secret, which is shown once.
type NewToken struct {
	catalog.Token
	Secret string `json:"secret"`
}

func (a *API) routeOperator() {
	a.route("GET "+own+"/nodes", func(c *call) (any, error) { return a.Cluster.Nodes(c.ctx), nil })
	a.route("PUT "+own+"/nodes/{node}/weight", a.setWeight)
	a.route("GET "+own+"/accounts", func(c *call) (any, error) { return rows(&c.snapshot.Accounts), nil })
	a.route("POST "+own+"/accounts", a.createAccount)
	a.route("GET "+own+"/tokens", func(c *call) (any, error) { return rows(&c.snapshot.Tokens), nil })
	a.route("POST "+own+"/tokens", a.createToken)
	a.route("DELETE "+own+"/tokens/{id}", func(c *call) (any, error) {
		return nil, a.update(c, func(tx *catalog.Tx) error { return tx.RevokeToken(c.PathValue("id")) })
	})
}

func rows[T any](table *catalog.Table[T]) []*T {
	all := make([]*T, 0, table.Len())
	for _, row := range table.Prefix("") {
		all = append(all, row)
	}
	return all
}

func (a *API) setWeight(c *call) (any, error) {
	var body struct {
		Weight *int `json:"weight"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	if body.Weight == nil || *body.Weight < 0 || *body.Weight > MaxWeight {
		return nil, invalid("give a weight from 0 to %d", MaxWeight)
	}
	return body, a.Cluster.SetWeight(c.ctx, c.PathValue("node"), *body.Weight)
}

// createAccount answers with the account's first token.
func (a *API) createAccount(c *call) (any, error) {
	var body struct {
		Name string `json:"name"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	var made NewToken
	err := a.update(c, func(tx *catalog.Tx) error {
		account, err := tx.CreateAccount(body.Name)
		if err == nil {
			made.Token, made.Secret, err = tx.CreateToken(account.ID, account.Name)
		}
		return err
	})
	return made, err
}

func (a *API) createToken(c *call) (any, error) {
	var body struct {
		Account string `json:"account"`
		Name    string `json:"name"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	var made NewToken
	err := a.update(c, func(tx *catalog.Tx) (err error) {
		made.Token, made.Secret, err = tx.CreateToken(body.Account, body.Name)
		return err
	})
	return made, err
}
