package adminapi

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeTenants() {
	a.server.Route("GET "+prefix+"/accounts", rest.Operator, func(c *rest.Call) (any, error) {
		return rows(&c.Snapshot.Accounts), nil
	})
	a.server.Route("POST "+prefix+"/accounts", rest.Operator, func(c *rest.Call) (any, error) {
		return openAccount(c, (*catalog.Tx).CreateAccount)
	})
	a.server.Route("PATCH "+prefix+"/accounts/{name}/quota", rest.Operator, a.setQuota)
	a.server.Route("GET "+prefix+"/accounts/{name}/usage", rest.ReadWorkers, a.usage)
	a.server.Route("GET "+prefix+"/audit", rest.ReadWorkers, a.audit)
	a.server.Route("GET "+prefix+"/session", rest.AnyToken, func(c *rest.Call) (any, error) {
		return apitypes.Session{Token: *c.Token, AccountName: c.Snapshot.Accounts.Get(c.Token.Account).Name}, nil
	})
	a.server.Route("GET "+prefix+"/tokens", rest.Operator, func(c *rest.Call) (any, error) {
		tokens := []catalog.Token{}
		for _, stored := range c.Snapshot.Tokens.Prefix("") {
			tokens = append(tokens, stored.Token)
		}
		return tokens, nil
	})
	a.server.Route("POST "+prefix+"/tokens", rest.Operator, a.createToken)
	a.server.Route("POST "+prefix+"/operators", rest.Operator, a.createOperator)
	a.server.Route("DELETE "+prefix+"/tokens/{id}", rest.Operator, func(c *rest.Call) (any, error) {
		return nil, c.Update(func(tx *catalog.Tx) error {
			for _, token := range tx.Tokens.Prefix("") {
				if token.ID == c.PathValue("id") {
					c.Actor.Account = token.Account
				}
			}
			return tx.RevokeToken(c.PathValue("id"))
		})
	})
}

// openAccount makes an account or brings one back, with the name in the request. It answers with the account's first token.
func openAccount(c *rest.Call, open func(tx *catalog.Tx, name string) (catalog.Account, error)) (any, error) {
	var body struct {
		Name string `json:"name"`
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	var made apitypes.NewToken
	_, err := c.UpdateAccount(func(tx *catalog.Tx) (catalog.Account, error) {
		account, err := open(tx, body.Name)
		if err == nil {
			made.Token, made.Secret, err = tx.CreateToken(account.ID, account.Name, catalog.Reach{})
		}
		return account, err
	})
	return made, err
}

func (a *api) createToken(c *rest.Call) (any, error) {
	var body struct {
		Account string `json:"account"`
		Name    string `json:"name"`
		catalog.Reach
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	var made apitypes.NewToken
	err := c.Update(func(tx *catalog.Tx) (err error) {
		made.Token, made.Secret, err = tx.CreateToken(body.Account, body.Name, body.Reach)
		c.Actor.Account = made.Account
		c.Actor.Detail = made.ID
		return err
	})
	return made, err
}

// createOperator is for the cluster's token alone. Otherwise an operator could outlast a revocation, with a second token.
func (a *api) createOperator(c *rest.Call) (any, error) {
	if !c.Token.IsClusters() {
		return nil, rest.Forbidden(`only the cluster's token can add an operator. On a node, run: eval "$(hearth env)"`)
	}
	var body struct {
		Name string `json:"name"`
		catalog.Reach
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	if len(body.Scopes) > 0 || body.IsLimited() {
		return nil, apierror.Invalid("an operator's token reaches everything. For scopes or workers, make a token for an account")
	}
	var made apitypes.NewToken
	err := c.Update(func(tx *catalog.Tx) (err error) {
		made.Token, made.Secret, err = tx.CreateOperator(body.Name, body.Expires)
		c.Actor.Detail = made.Name + " " + made.ID
		return err
	})
	return made, err
}

func (a *api) setQuota(c *rest.Call) (any, error) {
	var change apitypes.QuotaChange
	account, err := c.Snapshot.FindAccount(c.PathValue("name"))
	if err = cmp.Or(err, c.Decode(&change)); err != nil {
		return nil, err
	}
	changed, err := c.UpdateAccount(func(tx *catalog.Tx) (catalog.Account, error) {
		return tx.EditAccount(account.ID, func(to *catalog.Account) {
			q := &to.Quota
			q.Workers = *cmp.Or(change.Workers, &q.Workers)
			q.Hostnames = *cmp.Or(change.Hostnames, &q.Hostnames)
			q.MemoryPercent = *cmp.Or(change.MemoryPercent, &q.MemoryPercent)
			q.Storage = *cmp.Or(change.Storage, &q.Storage)
			q.Logs = *cmp.Or(change.Logs, &q.Logs)
			q.LogDays = *cmp.Or(change.LogDays, &q.LogDays)
			if q.Storage == 0 {
				to.Fullness = 0
			}
		})
	})
	if err != nil || changed.Quota.Storage == 0 {
		return changed, err
	}
	// What the measurement records is nobody's action.
	counted, err := a.Quotas.Measure(c.Context(), &changed)
	changed.Fullness = changed.Quota.Fullness(counted.Bytes)
	return changed, err
}

// queryNumber reads a parameter of the query.
func queryNumber(c *rest.Call, name string, otherwise, low, high int) (int, error) {
	value, err := strconv.Atoi(cmp.Or(c.URL.Query().Get(name), strconv.Itoa(otherwise)))
	if err != nil {
		return 0, apierror.Invalid("%s must be a whole number", name)
	}
	return value, catalog.Between(name, value, low, high)
}

// findAccount lets a tenant name only its own, and does not tell it which others there are.
func findAccount(c *rest.Call, name string) (*catalog.Account, error) {
	account, err := c.Snapshot.FindAccount(name)
	if !c.Token.Operator && (err != nil || account.ID != c.Token.Account) {
		return nil, rest.Forbidden("the API token is for the account %s", c.Snapshot.Accounts.Get(c.Token.Account).Name)
	}
	return account, err
}

func (a *api) audit(c *rest.Call) (any, error) {
	limit, badLimit := queryNumber(c, "limit", 50, 1, 1000)
	before, err := queryNumber(c, "before", 0, 0, 1<<62)
	account := new(catalog.Account)
	name := c.URL.Query().Get("account")
	if !c.Token.Operator {
		name = cmp.Or(name, c.Token.Account)
	}
	if !c.Token.Allows("storage", false) || !c.Token.Allows("zones", false) {
		return nil, rest.Forbidden("the audit log needs a token that may read all scopes")
	}
	if name != "" && err == nil {
		account, err = findBilledAccount(c, name)
	}
	if err = cmp.Or(badLimit, err); err != nil {
		return nil, err
	}
	release, err := a.histories.Take(c.Ctx, c.Token.Account)
	if err != nil {
		return nil, err
	}
	defer release()
	actions, next, err := a.Catalog.Actions(c.Ctx, account.ID, uint64(before), limit)
	if !c.Token.Operator {
		actions = forTenant(c.Snapshot, actions)
	}
	return apitypes.Audit{Actions: actions, Next: next}, err
}

// forTenant leaves out what the operator did to the cluster, which is filed under the first
// account, and the address of anyone who is not known to be the tenant.
func forTenant(snapshot *catalog.Snapshot, actions []catalog.Action) []catalog.Action {
	isTenants := map[string]bool{}
	for _, token := range snapshot.Tokens.Prefix("") {
		isTenants[token.ID] = !token.Operator
	}
	actions = slices.DeleteFunc(actions, func(action catalog.Action) bool {
		path, isOwnAPI := strings.CutPrefix(action.Path, prefix+"/")
		kind, _, _ := strings.Cut(path, "/")
		return isOwnAPI && !slices.Contains([]string{"accounts", "deleted-accounts", "tokens", "zones", "certificates"}, kind)
	})
	for i, action := range actions {
		if !isTenants[action.Token] {
			actions[i].Address = ""
		}
	}
	return actions
}
