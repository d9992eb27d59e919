package cfapi

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// An overview shows so many Workers and rooms. A search finds the others.
const (
	shownWorkers = 100
	shownRooms   = 50
)

// Overview is the cluster at a glance, for `hearth status` and the dashboard.
type Overview struct {
	// Nodes come without their Workers.
	Nodes []Node `json:"nodes"`
	// Workers are the busiest of those that match, of which there are WorkerCount.
	Workers     []WorkerState `json:"workers"`
	WorkerCount int           `json:"worker_count"`
	Rings       catalog.Rings `json:"rings"`
	Rooms       []RoomState   `json:"rooms"`
}

// WorkerState is a Worker across the nodes.
type WorkerState struct {
	Key         catalog.WorkerKey `json:"key"`
	Name        string            `json:"name"`
	Account     string            `json:"account"`
	AccountName string            `json:"account_name"`
	Namespace   string            `json:"namespace,omitempty"`
	Storage     bool              `json:"storage,omitempty"`
	// Home is the one in the data center of the node that answers.
	Home      string         `json:"home"`
	Instances map[string]int `json:"instances"`
	Memory    int64          `json:"memory_bytes"`
	StartCost time.Duration  `json:"start_ns"`
	// Count is from the nodes that have an instance now.
	usage.Count
}

// RoomState is a waiting room, and what its counter says.
type RoomState struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	About string `json:"description"`
	Where string `json:"where"`
	Limit int    `json:"limit"`
	room.Status
}

func (a *API) overview(c *call) (any, error) {
	o := Overview{Nodes: a.Cluster.Nodes(c.ctx), Rings: *c.snapshot.Rings(), Workers: []WorkerState{}, Rooms: []RoomState{}}
	search := strings.ToLower(c.URL.Query().Get("search"))
	running := instancesOf(o.Nodes)
	for _, w := range c.snapshot.Workers.Prefix("") {
		if !strings.Contains(w.Key.Name(), search) {
			continue
		}
		state, isRunning := running[w.Key]
		if o.WorkerCount++; isRunning || len(o.Workers) < shownWorkers {
			state.Key = w.Key
			o.Workers = append(o.Workers, state)
		}
	}
	slices.SortStableFunc(o.Workers, func(x, y WorkerState) int { return cmp.Compare(y.Requests, x.Requests) })
	o.Workers = o.Workers[:min(len(o.Workers), shownWorkers)]
	for i := range o.Workers {
		w := &o.Workers[i]
		w.Name, w.Account, w.Storage, w.Home = w.Key.Name(), w.Key.Account(), w.Key.IsStorage(), a.Cluster.Home(w.Key)
		w.AccountName = c.snapshot.Accounts.Get(w.Account).Name
		if namespace := c.snapshot.NamespaceOf(w.Key); namespace != nil {
			w.Namespace = namespace.Name
		}
	}
	o.Rooms = a.roomStates(c.ctx, c.snapshot, search)
	return o, nil
}

// instancesOf takes the Workers out of the nodes.
func instancesOf(nodes []Node) map[catalog.WorkerKey]WorkerState {
	states := map[catalog.WorkerKey]WorkerState{}
	for i, n := range nodes {
		for _, r := range n.Workers {
			w := states[r.Worker]
			if w.Instances == nil {
				w.Instances = map[string]int{}
			}
			if w.Instances[n.Name] == 0 { // Its versions share one count.
				w.Count = w.Plus(r.Total, 1)
			}
			w.Instances[n.Name] += r.Instances
			w.Memory, w.StartCost = w.Memory+r.Memory, max(w.StartCost, r.StartCost)
			states[r.Worker] = w
		}
		nodes[i].Workers = nil
	}
	return states
}

func (a *API) roomStates(ctx context.Context, s *catalog.Snapshot, search string) []RoomState {
	states := make([]RoomState, 0, shownRooms)
	var asking errgroup.Group
	for _, r := range s.Rooms.Prefix("") {
		if len(states) == shownRooms || !strings.Contains(strings.ToLower(r.Name), search) {
			continue
		}
		states = append(states, RoomState{ID: r.ID, Name: r.Name, About: r.Description, Where: r.Host + r.Path, Limit: r.TotalActiveUsers})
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
