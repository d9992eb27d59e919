package adminapi

import (
	"context"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// purgePatience is how long a call waits for a purge. It is below what proxies allow an answer.
const purgePatience = 45 * time.Second

func (a *api) routeDeletions() {
	a.server.Route("DELETE "+prefix+"/accounts/{name}", rest.Operator, func(c *rest.Call) (any, error) {
		return c.UpdateAccount(func(tx *catalog.Tx) (catalog.Account, error) { return tx.DeleteAccount(c.PathValue("name")) })
	})
	a.server.Route("POST "+prefix+"/deleted-accounts/{name}/restore", rest.Operator, func(c *rest.Call) (any, error) {
		return openAccount(c, func(tx *catalog.Tx, name string) (catalog.Account, error) {
			return tx.UndeleteAccount(c.PathValue("name"), name)
		})
	})
	a.server.Route("DELETE "+prefix+"/deleted-accounts/{name}", rest.Operator, a.purgeAccount)
}

// purgeAccount only ends the retention. The node that looks after the store does the rest.
func (a *api) purgeAccount(c *rest.Call) (any, error) {
	account, err := c.UpdateAccount(func(tx *catalog.Tx) (catalog.Account, error) { return tx.EndRetention(c.PathValue("name")) })
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.Ctx, purgePatience)
	defer cancel()
	_, isDone := a.Catalog.AwaitThat(ctx, func(s *catalog.Snapshot) bool { return s.Accounts.Get(account.ID) == nil })
	return apitypes.Purge{ID: account.ID, Name: account.Name, Done: isDone}, nil
}
