package cfapi

import (
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeIdentity() {
	verify := func(c *call) (any, error) {
		return verifiedView{ID: c.Token.ID, Status: "active", Expires: c.Token.Expires}, nil
	}
	a.route("GET "+account+"/tokens/verify", rest.AnyToken, verify)
	a.route("GET "+apitypes.Prefix+"/memberships", rest.AnyToken, func(c *call) (any, error) {
		only := membershipView{
			ID:      c.Token.ID,
			Account: viewAccount(c.account()),
			Status:  "accepted",
			Roles:   []string{"Administrator"},
		}
		return page(c, []membershipView{only}), nil
	})
	// Tokens belong to accounts, not to people. Wrangler tells so by these two codes.
	a.route("GET "+apitypes.Prefix+"/user/tokens/verify", rest.AnyToken, func(*call) (any, error) {
		return nil, apierror.New(http.StatusUnauthorized, 1000,
			"this is an account's token; verify it at /accounts/{id}/tokens/verify")
	})
	a.route("GET "+apitypes.Prefix+"/user", rest.AnyToken, func(*call) (any, error) {
		return nil, apierror.New(http.StatusForbidden, 9109, "an account's token has no user")
	})
}

func (c *call) account() *catalog.Account { return c.Snapshot.Accounts.Get(c.Token.Account) }

type verifiedView struct {
	ID      string    `json:"id"`
	Status  string    `json:"status"`
	Expires time.Time `json:"expires_on,omitzero"`
}

type membershipView struct {
	ID      string      `json:"id"`
	Account accountView `json:"account"`
	Status  string      `json:"status"`
	Roles   []string    `json:"roles"`
}
