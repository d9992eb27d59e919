package adminapi

import (
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// routeSuspensions has PUT suspend, and DELETE resume.
func (a *api) routeSuspensions() {
	for _, method := range []string{http.MethodPut, http.MethodDelete} {
		account := method + " " + prefix + "/accounts/{name}"
		a.server.Route(account+"/suspension", rest.Operator, setAccountsSuspension)
		// The path has no {script}, so a token that is limited to this Worker cannot resume it.
		a.server.Route(account+"/namespaces/{namespace}/workers/{worker}/suspension", rest.WriteWorkers, setWorkersSuspension)
	}
}

func setAccountsSuspension(c *rest.Call) (any, error) {
	return c.UpdateAccount(func(tx *catalog.Tx) (catalog.Account, error) {
		return tx.EditAccount(c.PathValue("name"), func(account *catalog.Account) { account.Suspended = c.Method == http.MethodPut })
	})
}

func setWorkersSuspension(c *rest.Call) (any, error) {
	account, err := findAccount(c, c.PathValue("name"))
	if err != nil {
		return nil, err
	}
	c.Actor.Account = account.ID
	return nil, c.Update(func(tx *catalog.Tx) error {
		found, err := tx.UserWorker(account.ID, c.PathValue("namespace"), c.PathValue("worker"))
		if err != nil {
			return err
		}
		return tx.EditWorker(found.Key, func(w *catalog.Worker) error {
			w.Suspended = c.Method == http.MethodPut
			return nil
		})
	})
}
