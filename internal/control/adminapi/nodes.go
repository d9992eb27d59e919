package adminapi

import (
	"context"
	"fmt"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeNodes() {
	a.server.Route("GET "+prefix+"/nodes", rest.Operator, func(c *rest.Call) (any, error) {
		return a.Cluster.Nodes(c.Ctx), nil
	})
	a.server.Route("PUT "+prefix+"/nodes/{node}/weight", rest.Operator, a.setWeight)
	a.server.Route("PUT "+prefix+"/nodes/{node}/drain", rest.Operator, a.drain)
	a.server.Route("GET "+prefix+"/overview", rest.AnyToken, a.overview)
	a.server.Route("GET "+prefix+"/why", rest.Operator, a.why)
	a.server.Route("GET "+prefix+"/doctor", rest.Operator, func(c *rest.Call) (any, error) {
		return a.Cluster.Examine(c.Ctx), nil
	})
}

func (a *api) setWeight(c *rest.Call) (any, error) {
	var body struct {
		Weight *int `json:"weight"`
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	if body.Weight == nil || *body.Weight < 0 || *body.Weight > apitypes.MaxWeight {
		return nil, apierror.Invalid("give a weight from 0 to %d", apitypes.MaxWeight)
	}
	return body, a.recordAction(c, fmt.Sprint("weight ", *body.Weight),
		a.Cluster.SetWeight(c.Ctx, c.PathValue("node"), *body.Weight))
}

func (a *api) drain(c *rest.Call) (any, error) {
	var body struct {
		Undo bool `json:"undo"`
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	return body, a.recordAction(c, fmt.Sprint("undo: ", body.Undo),
		a.Cluster.Drain(c.Ctx, c.PathValue("node"), body.Undo))
}

// auditTimeout bounds the write of an entry that only the audit log needs.
const auditTimeout = 2 * time.Second

// recordAction puts an action in the audit log, unless it failed. It stands even while the store is down.
func (a *api) recordAction(c *rest.Call, detail string, failure error) error {
	c.Actor.Detail = detail
	if failure == nil {
		ctx, cancel := context.WithTimeout(c.Ctx, auditTimeout)
		defer cancel()
		if err := a.Catalog.Update(ctx, func(tx *catalog.Tx) error { tx.Note(); return nil }); err != nil {
			a.Log.Warn("an action is missing from the audit log", "path", c.URL.Path, "error", err)
		}
	}
	return failure
}

func (a *api) why(c *rest.Call) (any, error) {
	way, err := a.Placement.Why(c.URL.Query().Get("url"))
	if err != nil {
		return nil, apierror.NotFound("%v", err)
	}
	if way.Worker == "" {
		return apitypes.Why{Why: way}, nil
	}
	state := instancesOf(a.Cluster.Nodes(c.Ctx))[way.Worker]
	home := a.Placement.Home(way.Worker)
	why := apitypes.Why{
		Why:       way,
		Instances: state.Instances,
		Frozen:    state.Frozen,
		Warm:      state.Instances[home] > state.Frozen[home],
	}
	switch w := c.Snapshot.Workers.Get(string(way.Worker)); {
	case why.Warm:
		why.Reason = "yes: its home has an instance"
	case state.Frozen[home] > 0:
		why.Reason = "no: it is frozen at its home, and a request thaws it"
	case len(state.Instances) > 0:
		why.Reason = "not at its home: its instances are where an earlier ring, load or the policy put them"
	case w != nil && len(w.Classes) > 0:
		why.Reason = "no: it has state, and sleeps until a request or an alarm"
	default:
		why.Reason = "no: its home has not started it yet, or it was evicted to make room"
	}
	return why, nil
}
