package cfapi

import (
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
)

func (a *API) routeIdentity() {
	verify := func(c *call) (any, error) { return object{"id": c.token.ID, "status": "active"}, nil }
	a.route("GET "+account+"/tokens/verify", verify)
	a.route("GET "+account, func(c *call) (any, error) { return accountView(c), nil })
	a.route("GET "+Prefix+"/accounts", func(c *call) (any, error) { return page(c, []object{accountView(c)}), nil })
	a.route("GET "+Prefix+"/memberships", func(c *call) (any, error) {
		return page(c, []object{{"id": c.token.ID, "account": accountView(c), "status": "accepted", "roles": []string{"Administrator"}}}), nil
	})
	// Tokens belong to accounts, not to people. Wrangler tells so by these two codes.
	a.route("GET "+Prefix+"/user/tokens/verify", func(*call) (any, error) {
		return nil, problem(http.StatusUnauthorized, 1000, "this is an account's token; verify it at /accounts/{id}/tokens/verify")
	})
	a.route("GET "+Prefix+"/user", func(*call) (any, error) {
		return nil, problem(http.StatusForbidden, 9109, "an account's token has no user")
	})
}

func (c *call) account() *catalog.Account { return c.snapshot.Accounts.Get(c.token.Account) }

func accountView(c *call) object {
	return object{"id": c.token.Account, "name": c.account().Name, "created_on": c.account().Created}
}
