package cfapi

import (
	"cmp"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeAccounts() {
	const all = apitypes.Prefix + "/accounts"
	a.route("GET "+all, rest.AnyToken, listAccounts)
	a.route("GET "+account, rest.AnyToken, func(c *call) (any, error) { return viewAccount(c.account()), nil })
	a.route("POST "+all, rest.Operator, nameAccount(func(_ *call, tx *catalog.Tx, name string) (catalog.Account, error) {
		return tx.CreateAccount(name)
	}))
	a.route("PUT "+account, rest.Operator, nameAccount(func(c *call, tx *catalog.Tx, name string) (catalog.Account, error) {
		return tx.RenameAccount(c.Token.Account, name)
	}))
	a.route("DELETE "+account, rest.Operator, func(c *call) (any, error) {
		deleted, err := c.UpdateAccount(func(tx *catalog.Tx) (catalog.Account, error) { return tx.DeleteAccount(c.Token.Account) })
		return idView{deleted.ID}, err
	})
}

type accountView struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Created time.Time `json:"created_on"`
	// Type and Settings are always as a new account has them at Cloudflare. Terraform compares them.
	Type     string          `json:"type"`
	Settings map[string]bool `json:"settings"`
}

func viewAccount(a *catalog.Account) accountView {
	return accountView{ID: a.ID, Name: a.Name, Created: a.Created, Type: "standard", Settings: map[string]bool{"enforce_twofactor": false}}
}

// listAccounts shows an operator all of them. Wrangler takes only the one that is also among the memberships.
func listAccounts(c *call) (any, error) {
	prefix := c.Token.Account
	if c.Token.Operator {
		prefix = ""
	}
	query := c.URL.Query()
	var views []accountView
	for _, account := range c.Snapshot.Accounts.Prefix(prefix) {
		if account.IsDeleted() || !matches(query, "name", account.Name) {
			continue
		}
		views = append(views, viewAccount(account))
		// Tools that take the first must find the token's own.
		if account.ID == c.Token.Account {
			last := len(views) - 1
			views = slices.Concat(views[last:], views[:last])
		}
	}
	return page(c, views), nil
}

// nameAccount returns a handler that reads an account's record, of which only the name can be set.
func nameAccount(edit func(c *call, tx *catalog.Tx, name string) (catalog.Account, error)) handler {
	return func(c *call) (any, error) {
		var fields, settings, unit fieldSet
		var name string
		err := cmp.Or(c.Decode(&fields), fields.take("name", &name), fields.takeChoice("type", new(""), "standard"),
			fields.take("settings", &settings), fields.take("unit", &unit))
		fields.skip("id", "created_on", "managed_by")
		if err = cmp.Or(err, fields.refuseUnknown(""), settings.refuseUnknown("settings."), unit.refuseUnknown("unit.")); err != nil {
			return nil, err
		}
		named, err := c.UpdateAccount(func(tx *catalog.Tx) (catalog.Account, error) { return edit(c, tx, name) })
		return viewAccount(&named), err
	}
}
