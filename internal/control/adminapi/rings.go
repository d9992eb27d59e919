package adminapi

import (
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeRings() {
	a.server.Route("GET "+prefix+"/ring", rest.Operator, func(c *rest.Call) (any, error) {
		return c.Snapshot.Rings(), nil
	})
	a.server.Route("PATCH "+prefix+"/ring", rest.Operator, a.migrate)
	a.server.Route("POST "+prefix+"/ring/finish", rest.Operator, func(c *rest.Call) (any, error) {
		return a.changeRings(c, catalog.Rings.Finished)
	})
	a.server.Route("GET "+prefix+"/ring/trace", rest.Operator, func(c *rest.Call) (any, error) {
		why, err := a.Placement.Why(c.URL.Query().Get("url"))
		if err != nil {
			return nil, apierror.NotFound("%v", err)
		}
		return why.Explanation, nil
	})
}

func (a *api) migrate(c *rest.Call) (any, error) {
	var m catalog.Migration
	if err := c.Decode(&m); err != nil {
		return nil, err
	}
	if m.Datacenters != nil {
		nodes := a.Cluster.Nodes(c.Ctx)
		for _, name := range *m.Datacenters {
			if !slices.ContainsFunc(nodes, func(n apitypes.Node) bool { return n.Datacenter == name }) {
				return nil, apierror.Invalid("no live node is in the data center %.80q. See: hearth node list", name)
			}
		}
	}
	return a.changeRings(c, func(r catalog.Rings) (catalog.Rings, error) { return r.With(m) })
}

func (a *api) changeRings(c *rest.Call, change func(catalog.Rings) (catalog.Rings, error)) (any, error) {
	next, err := change(*c.Snapshot.Rings())
	if err != nil {
		return nil, err
	}
	a.Placement.PrepareRings(c.Ctx, next)
	err = c.Update(func(tx *catalog.Tx) (err error) {
		if next, err = change(*tx.Rings()); err == nil {
			tx.SetRings(next)
		}
		return err
	})
	return next, err
}
