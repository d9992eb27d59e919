package cfapi

import (
	"context"
	"fmt"
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/homes"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// MaxWeight is the largest weight of a node.
const MaxWeight = 1_000_000

// Node is a live node as the operator sees it.
type Node struct {
	peer.Info
	// State is "serving", "out of service" or "unreachable". Share is its part of its data center's weight.
	State   string      `json:"state"`
	Share   float64     `json:"share"`
	Version string      `json:"version,omitempty"`
	Policy  policy.Name `json:"policy,omitempty"`
	Catalog uint64      `json:"catalog"`
	// Visitors and API are the addresses that it listens on.
	Visitors string `json:"visitors,omitempty"`
	API      string `json:"api,omitempty"`
	// Memory is the budget, and NodeMemory what the node's own process has.
	Memory     int64           `json:"memory_budget_bytes"`
	NodeMemory int64           `json:"node_memory_bytes"`
	Cores      int             `json:"cores"`
	Workers    []core.Resident `json:"workers"`
	// Counters are the node's own metrics, by name and labels.
	Counters map[string]float64 `json:"counters,omitempty"`
	// Error is set if the node did not answer.
	Error string `json:"error,omitempty"`
}

// Finding is the result of one check of `hearth doctor`.
type Finding struct {
	Check   string `json:"check"`
	Verdict string `json:"verdict"`
	Detail  string `json:"detail"`
}

// The verdicts.
const (
	Good     = "ok"
	Doubtful = "warning"
	Bad      = "FAILED"
)

// Why is the way of a request, with the Worker's instances by node.
type Why struct {
	homes.Why
	Instances map[string]int `json:"instances,omitempty"`
	Warm      bool           `json:"warm"`
	Reason    string         `json:"reason,omitempty"`
}

func (a *API) routeOperator() {
	a.route("GET "+own+"/nodes", func(c *call) (any, error) { return a.Cluster.Nodes(c.ctx), nil })
	a.route("PUT "+own+"/nodes/{node}/weight", a.setWeight)
	a.route("PUT "+own+"/nodes/{node}/drain", a.drain)
	a.route("GET "+own+"/overview", a.overview)
	a.route("GET "+own+"/why", a.why)
	a.route("GET "+own+"/doctor", func(c *call) (any, error) { return a.Cluster.Examine(c.ctx), nil })
}

func rows[T any](table *catalog.Table[T]) []*T {
	all := make([]*T, 0, table.Len())
	for _, row := range table.Prefix("") {
		all = append(all, row)
	}
	return all
}

func (a *API) setWeight(c *call) (any, error) {
	var body struct {
		Weight *int `json:"weight"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	if body.Weight == nil || *body.Weight < 0 || *body.Weight > MaxWeight {
		return nil, invalid("give a weight from 0 to %d", MaxWeight)
	}
	return body, a.noted(c, fmt.Sprint("weight ", *body.Weight), a.Cluster.SetWeight(c.ctx, c.PathValue("node"), *body.Weight))
}

func (a *API) drain(c *call) (any, error) {
	var body struct {
		Undo bool `json:"undo"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	return body, a.noted(c, fmt.Sprint("undo: ", body.Undo), a.Cluster.Drain(c.ctx, c.PathValue("node"), body.Undo))
}

// noted puts an action in the audit log, unless it failed. It stands even while the store is down.
func (a *API) noted(c *call, detail string, failure error) error {
	if c.actor.Detail = detail; failure == nil {
		ctx, cancel := context.WithTimeout(c.ctx, syncTimeout)
		defer cancel()
		if err := a.Catalog.Update(ctx, func(tx *catalog.Tx) error { tx.Note(); return nil }); err != nil {
			a.Log.Warn("an action is missing from the audit log", "path", c.URL.Path, "error", err)
		}
	}
	return failure
}

func (a *API) why(c *call) (any, error) {
	way, err := a.Cluster.Why(c.URL.Query().Get("url"))
	if err != nil {
		return nil, problem(http.StatusNotFound, codeNotFound, "%v", err)
	} else if way.Worker == "" {
		return Why{Why: way}, nil
	}
	state, home := instancesOf(a.Cluster.Nodes(c.ctx))[way.Worker], a.Cluster.Home(way.Worker)
	why := Why{Why: way, Instances: state.Instances, Warm: state.Instances[home] > 0}
	switch w := c.snapshot.Workers.Get(string(way.Worker)); {
	case why.Warm:
		why.Reason = "yes: its home has an instance"
	case len(state.Instances) > 0:
		why.Reason = "not at its home: its instances are where an earlier ring, load or the policy put them"
	case w != nil && len(w.Classes) > 0:
		why.Reason = "no: it has state, and sleeps until a request or an alarm"
	default:
		why.Reason = "no: it has had no request since its home started or it was deployed, or it was evicted for memory"
	}
	return why, nil
}
