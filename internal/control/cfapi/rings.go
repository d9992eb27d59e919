package cfapi

import (
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
)

func (a *API) routeRings() {
	a.route("GET "+own+"/ring", func(c *call) (any, error) { return c.snapshot.Rings(), nil })
	a.route("PATCH "+own+"/ring", a.migrate)
	a.route("POST "+own+"/ring/finish", func(c *call) (any, error) { return a.changeRings(c, catalog.Rings.Finished) })
	a.route("GET "+own+"/ring/trace", func(c *call) (any, error) {
		why, err := a.Cluster.Why(c.URL.Query().Get("url"))
		if err != nil {
			return nil, problem(http.StatusNotFound, codeNotFound, "%v", err)
		}
		return why.Trace, nil
	})
}

func (a *API) migrate(c *call) (any, error) {
	var m catalog.Migration
	if err := c.read(&m); err != nil {
		return nil, err
	}
	if m.Datacenters != nil {
		nodes := a.Cluster.Nodes(c.ctx)
		for _, name := range *m.Datacenters {
			if !slices.ContainsFunc(nodes, func(n Node) bool { return n.Datacenter == name }) {
				return nil, invalid("no live node is in the data center %.80q. See: hearth node list", name)
			}
		}
	}
	return a.changeRings(c, func(r catalog.Rings) (catalog.Rings, error) { return r.With(m) })
}

func (a *API) changeRings(c *call, change func(catalog.Rings) (catalog.Rings, error)) (any, error) {
	next, err := change(*c.snapshot.Rings())
	if err != nil {
		return nil, err
	}
	a.Cluster.PrepareRings(c.ctx, next)
	err = a.update(c, func(tx *catalog.Tx) (err error) {
		if next, err = change(*tx.Rings()); err == nil {
			tx.SetRings(next)
		}
		return err
	})
	return next, err
}
