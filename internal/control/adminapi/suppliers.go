package adminapi

import (
	"cmp"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeSuppliers() {
	a.server.Route("GET "+prefix+"/bindings", rest.Operator, func(c *rest.Call) (any, error) {
		suppliers := []apitypes.Supplier{}
		for _, s := range c.Snapshot.Suppliers() {
			suppliers = append(suppliers, apitypes.Supplier{
				Type:       s.Type,
				Account:    s.Worker.Account(),
				Worker:     s.Worker.Name(),
				Entrypoint: s.Entrypoint,
			})
		}
		return suppliers, nil
	})
	a.server.Route("PUT "+prefix+"/bindings/{type}", rest.Operator, putSupplier)
	a.server.Route("DELETE "+prefix+"/bindings/{type}", rest.Operator, func(c *rest.Call) (any, error) {
		return nil, c.Update(func(tx *catalog.Tx) error { return tx.RemoveSupplier(c.PathValue("type")) })
	})
}

func putSupplier(c *rest.Call) (any, error) {
	var body apitypes.Supplier
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	owner, err := c.Snapshot.FindAccount(cmp.Or(body.Account, c.Snapshot.FirstAccount()))
	if err != nil {
		return nil, err
	}
	return nil, c.Update(func(tx *catalog.Tx) error {
		return tx.SetSupplier(catalog.Supplier{
			Type:       c.PathValue("type"),
			Worker:     catalog.KeyOf(owner.ID, body.Worker),
			Entrypoint: body.Entrypoint,
		})
	})
}
