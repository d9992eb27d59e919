package cfapi

import (
	"cmp"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store/upkeep"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// NewToken is a token with its secret, which is shown once.
type NewToken struct {
	catalog.Token
	Secret string `json:"secret"`
}

// QuotaChange leaves as they are the parts that it does not have.
type QuotaChange struct {
	Workers       *int   `json:"workers,omitempty"`
	MemoryPercent *int   `json:"memory_percent,omitempty"`
	Storage       *int64 `json:"storage_bytes,omitempty"`
}

// Usage is what an account has now, and what its Workers used on the last days.
type Usage struct {
	Account catalog.Account `json:"account"`
	Workers int             `json:"workers"`
	Stored  int64           `json:"stored_bytes"`
	Days    int             `json:"days"`
	Counts  usage.Counts    `json:"counts"`
}

// Audit is a page of the audit log. Next, unless it is 0, is the "before" of the page after.
type Audit struct {
	Actions []catalog.Action `json:"actions"`
	Next    uint64           `json:"next"`
}

func (a *API) routeTenants() {
	a.route("GET "+own+"/accounts", func(c *call) (any, error) { return rows(&c.snapshot.Accounts), nil })
	a.route("POST "+own+"/accounts", a.createAccount)
	a.route("PATCH "+own+"/accounts/{name}/quota", a.setQuota)
	a.route("GET "+own+"/accounts/{name}/usage", a.usage)
	a.route("GET "+own+"/audit", a.audit)
	a.route("GET "+own+"/tokens", func(c *call) (any, error) { return rows(&c.snapshot.Tokens), nil })
	a.route("POST "+own+"/tokens", a.createToken)
	a.route("DELETE "+own+"/tokens/{id}", func(c *call) (any, error) {
		return nil, a.update(c, func(tx *catalog.Tx) error {
			for _, token := range tx.Tokens.Prefix("") {
				if token.ID == c.PathValue("id") {
					c.actor.Account = token.Account
				}
			}
			return tx.RevokeToken(c.PathValue("id"))
		})
	})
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
			made.Token, made.Secret, err = tx.CreateToken(account.ID, account.Name, catalog.Reach{})
		}
		c.actor.Account, c.actor.Detail = account.ID, account.Name
		return err
	})
	return made, err
}

func (a *API) createToken(c *call) (any, error) {
	var body struct {
		Account string `json:"account"`
		Name    string `json:"name"`
		catalog.Reach
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	var made NewToken
	err := a.update(c, func(tx *catalog.Tx) (err error) {
		made.Token, made.Secret, err = tx.CreateToken(body.Account, body.Name, body.Reach)
		c.actor.Account, c.actor.Detail = made.Account, made.ID
		return err
	})
	return made, err
}

func (a *API) setQuota(c *call) (any, error) {
	var change QuotaChange
	account, err := c.snapshot.FindAccount(c.PathValue("name"))
	if err = cmp.Or(err, c.read(&change)); err != nil {
		return nil, err
	}
	stored, err := upkeep.Stored(c.ctx, a.Store, account.ID)
	if err != nil {
		return nil, err
	}
	var changed catalog.Account
	c.actor.Account = account.ID
	err = a.update(c, func(tx *catalog.Tx) (err error) {
		changed, err = tx.EditAccount(account.ID, func(to *catalog.Account) {
			q := &to.Quota
			q.Workers, q.MemoryPercent, q.Storage = *cmp.Or(change.Workers, &q.Workers), *cmp.Or(change.MemoryPercent, &q.MemoryPercent), *cmp.Or(change.Storage, &q.Storage)
			to.Fullness = q.Fullness(stored)
		})
		return err
	})
	return changed, err
}

// number reads a query's parameter.
func (c *call) number(name string, otherwise, low, high int) (int, error) {
	value, err := strconv.Atoi(cmp.Or(c.URL.Query().Get(name), strconv.Itoa(otherwise)))
	if err != nil {
		return 0, invalid("%s must be a whole number", name)
	}
	return value, catalog.Between(name, value, low, high)
}

func (a *API) usage(c *call) (any, error) {
	account, missing := c.snapshot.FindAccount(c.PathValue("name"))
	days, err := c.number("days", 30, 1, 366)
	if err = cmp.Or(missing, err); err != nil {
		return nil, err
	}
	a.Cluster.FlushUsage(c.ctx)
	u := Usage{Account: *account, Workers: c.snapshot.CountWorkers(account.ID), Days: days}
	if u.Counts, err = usage.Read(c.ctx, a.Store, account.ID, time.Now(), days); err == nil {
		u.Stored, err = upkeep.Stored(c.ctx, a.Store, account.ID)
	}
	return u, err
}

func (a *API) audit(c *call) (any, error) {
	limit, badLimit := c.number("limit", 50, 1, 1000)
	before, err := c.number("before", 0, 0, 1<<62)
	account := new(catalog.Account)
	if name := c.URL.Query().Get("account"); name != "" && err == nil {
		account, err = c.snapshot.FindAccount(name)
	}
	if err = cmp.Or(badLimit, err); err != nil {
		return nil, err
	}
	actions, next, err := a.Catalog.Actions(c.ctx, account.ID, uint64(before), limit)
	return Audit{actions, next}, err
}
