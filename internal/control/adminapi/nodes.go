package adminapi

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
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
	nodes := a.Cluster.Nodes(c.Ctx)
	var awake []catalog.WorkerKey
	for i := range nodes {
		nodes[i].Workers = slices.DeleteFunc(nodes[i].Workers, func(r core.Resident) bool {
			if r.Host && r.Instances > r.Frozen {
				awake = append(awake, r.Worker)
			}
			return r.Host
		})
	}
	state := instancesOf(nodes)[way.Worker]
	home := a.Placement.Home(way.Worker)
	why := apitypes.Why{
		Why:       way,
		Instances: state.Instances,
		Frozen:    state.Frozen,
		Warm:      state.Instances[home] > state.Frozen[home],
	}
	for _, host := range c.Snapshot.HostsUsedBy(way.Worker) {
		if !slices.Contains(awake, host) {
			why.Asleep = append(why.Asleep, host.Name())
		}
	}
	switch {
	case why.Warm && len(why.Asleep) > 0:
		why.Warm = false
		why.Reason = "not for its data: its home has an instance, but a request wakes " + strings.Join(why.Asleep, ", ")
	case why.Warm:
		why.Reason = "yes: its home has an instance"
	case state.Frozen[home] > 0:
		why.Reason = "no: it is frozen at its home, and a request thaws it"
	case len(state.Instances) > 0:
		why.Reason = "not at its home: its instances are where an earlier ring, load or the policy put them"
	default:
		why.Reason = "no: its home has not started it yet, or it was evicted to make room"
	}
	return why, nil
}
