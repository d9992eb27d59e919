package adminapi

import (
	"cmp"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/store/upkeep"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

func (a *api) routeTenants() {
	a.server.Route("GET "+prefix+"/accounts", rest.Operator, func(c *rest.Call) (any, error) {
		return rows(&c.Snapshot.Accounts), nil
	})
	a.server.Route("POST "+prefix+"/accounts", rest.Operator, a.createAccount)
	a.server.Route("PATCH "+prefix+"/accounts/{name}/quota", rest.Operator, a.setQuota)
	a.server.Route("GET "+prefix+"/accounts/{name}/usage", rest.Operator, a.usage)
	a.server.Route("GET "+prefix+"/audit", rest.Operator, a.audit)
	a.server.Route("GET "+prefix+"/tokens", rest.Operator, func(c *rest.Call) (any, error) {
		return rows(&c.Snapshot.Tokens), nil
	})
	a.server.Route("POST "+prefix+"/tokens", rest.Operator, a.createToken)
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

// createAccount answers with the account's first token.
func (a *api) createAccount(c *rest.Call) (any, error) {
	var body struct {
		Name string `json:"name"`
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	var made apitypes.NewToken
	err := c.Update(func(tx *catalog.Tx) error {
		account, err := tx.CreateAccount(body.Name)
		if err == nil {
			made.Token, made.Secret, err = tx.CreateToken(account.ID, account.Name, catalog.Reach{})
		}
		c.Actor.Account = account.ID
		c.Actor.Detail = account.Name
		return err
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

func (a *api) setQuota(c *rest.Call) (any, error) {
	var change apitypes.QuotaChange
	account, err := c.Snapshot.FindAccount(c.PathValue("name"))
	if err = cmp.Or(err, c.Decode(&change)); err != nil {
		return nil, err
	}
	stored, err := upkeep.Stored(c.Ctx, a.Store, account.ID)
	if err != nil {
		return nil, err
	}
	var changed catalog.Account
	c.Actor.Account = account.ID
	err = c.Update(func(tx *catalog.Tx) (err error) {
		changed, err = tx.EditAccount(account.ID, func(to *catalog.Account) {
			q := &to.Quota
			q.Workers = *cmp.Or(change.Workers, &q.Workers)
			q.MemoryPercent = *cmp.Or(change.MemoryPercent, &q.MemoryPercent)
			q.Storage = *cmp.Or(change.Storage, &q.Storage)
			to.Fullness = q.Fullness(stored)
		})
		return err
	})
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

func (a *api) usage(c *rest.Call) (any, error) {
	account, missing := c.Snapshot.FindAccount(c.PathValue("name"))
	days, err := queryNumber(c, "days", 30, 1, 366)
	if err = cmp.Or(missing, err); err != nil {
		return nil, err
	}
	a.Cluster.FlushUsage(c.Ctx)
	u := apitypes.Usage{Account: *account, Workers: c.Snapshot.CountWorkers(account.ID), Days: days}
	if u.Counts, err = usage.Read(c.Ctx, a.Store, account.ID, time.Now(), days); err == nil {
		u.Stored, err = upkeep.Stored(c.Ctx, a.Store, account.ID)
	}
	return u, err
}

func (a *api) audit(c *rest.Call) (any, error) {
	limit, badLimit := queryNumber(c, "limit", 50, 1, 1000)
	before, err := queryNumber(c, "before", 0, 0, 1<<62)
	account := new(catalog.Account)
	if name := c.URL.Query().Get("account"); name != "" && err == nil {
		account, err = c.Snapshot.FindAccount(name)
	}
	if err = cmp.Or(badLimit, err); err != nil {
		return nil, err
	}
	actions, next, err := a.Catalog.Actions(c.Ctx, account.ID, uint64(before), limit)
	return apitypes.Audit{Actions: actions, Next: next}, err
}
