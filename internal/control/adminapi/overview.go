package adminapi

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// An overview shows so many Workers and rooms. A search finds the others.
const (
	shownWorkers = 100
	shownRooms   = 50
)

func (a *api) overview(c *rest.Call) (any, error) {
	o := apitypes.Overview{
		Nodes:   a.Cluster.Nodes(c.Ctx),
		Rings:   *c.Snapshot.Rings(),
		Workers: []apitypes.WorkerState{},
		Rooms:   []apitypes.RoomState{},
	}
	search := strings.ToLower(c.URL.Query().Get("search"))
	running := instancesOf(o.Nodes)
	for _, w := range c.Snapshot.Workers.Prefix("") {
		if !strings.Contains(w.Key.Name(), search) {
			continue
		}
		state, isRunning := running[w.Key]
		o.WorkerCount++
		if isRunning || len(o.Workers) < shownWorkers {
			state.Key = w.Key
			o.Workers = append(o.Workers, state)
		}
	}
	slices.SortStableFunc(o.Workers, func(x, y apitypes.WorkerState) int { return cmp.Compare(y.Requests, x.Requests) })
	o.Workers = o.Workers[:min(len(o.Workers), shownWorkers)]
	for i := range o.Workers {
		w := &o.Workers[i]
		w.Name = w.Key.Name()
		w.Account = w.Key.Account()
		w.Storage = w.Key.IsStorage()
		w.Home = a.Placement.Home(w.Key)
		w.AccountName = c.Snapshot.Accounts.Get(w.Account).Name
		if namespace := c.Snapshot.NamespaceOf(w.Key); namespace != nil {
			w.Namespace = namespace.Name
		}
	}
	o.Rooms = a.roomStates(c.Ctx, c.Snapshot, search)
	return o, nil
}

// instancesOf takes the Workers out of the nodes.
func instancesOf(nodes []apitypes.Node) map[catalog.WorkerKey]apitypes.WorkerState {
	states := map[catalog.WorkerKey]apitypes.WorkerState{}
	for i, n := range nodes {
		for _, r := range n.Workers {
			w := states[r.Worker]
			if w.Instances == nil {
				w.Instances = map[string]int{}
				w.Frozen = map[string]int{}
			}
			if w.Instances[n.Name] == 0 { // Its versions share one count.
				w.Count = w.Plus(r.Total, 1)
			}
			w.Instances[n.Name] += r.Instances
			if r.Frozen > 0 {
				w.Frozen[n.Name] += r.Frozen
			}
			w.Memory = w.Memory + r.Memory
			w.StartCost = max(w.StartCost, r.StartCost)
			states[r.Worker] = w
		}
		nodes[i].Workers = nil
	}
	return states
}

func (a *api) roomStates(ctx context.Context, s *catalog.Snapshot, search string) []apitypes.RoomState {
	states := make([]apitypes.RoomState, 0, shownRooms)
	var asking errgroup.Group
	for _, r := range s.Rooms.Prefix("") {
		if len(states) == shownRooms || !strings.Contains(strings.ToLower(r.Name), search) {
			continue
		}
		states = append(states, apitypes.RoomState{
			ID:    r.ID,
			Name:  r.Name,
			About: r.Description,
			Where: r.Host + r.Path,
			Limit: r.TotalActiveUsers,
		})
		state := &states[len(states)-1]
		asking.Go(func() (err error) {
			if state.Status, err = a.Rooms.Status(ctx, r); err != nil {
				state.Status.Status = "unknown"
			}
			return nil
		})
	}
	_ = asking.Wait()
	return states
}
