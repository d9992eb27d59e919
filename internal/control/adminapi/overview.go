package adminapi

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// A page of the overview has so many Workers and rooms.
const (
	shownWorkers = 100
	shownRooms   = 50
	// nodesLife is how long tenants' calls share one answer of the nodes, which is costly to get.
	nodesLife = time.Second
)

// filter is what a call asks to see.
type filter struct {
	*rest.Call
	// account is an ID, or empty for all.
	account, search string
	page            int
}

// matches reports whether the search is in one of the texts, or in the name of their account.
func (f filter) matches(account string, texts ...string) bool {
	if f.account != "" && account != f.account {
		return false
	}
	if f.account == "" {
		texts = append(texts, f.Snapshot.Accounts.Get(account).Name)
	}
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), f.search) })
}

func pageOf[T any](all []T, page, size int) []T {
	return all[min((page-1)*size, len(all)):min(page*size, len(all))]
}

// overview has all its parts, or with "only" in the query that one: nodes, workers or rooms.
// With "background" in the query, the first Workers have their background work described.
func (a *api) overview(c *rest.Call) (_ any, err error) {
	query := c.URL.Query()
	f := filter{Call: c, account: query.Get("account"), search: strings.ToLower(strings.TrimSpace(query.Get("search")))}
	if f.page, err = queryNumber(c, "page", 1, 1, 1<<20); err != nil {
		return nil, err
	}
	if !c.Token.Operator {
		f.account = c.Token.Account
	}
	wants := func(part string) bool { return cmp.Or(query.Get("only"), part) == part }
	o := apitypes.Overview{Nodes: []apitypes.Node{}, Down: []string{}, Workers: []apitypes.WorkerState{}, Rooms: []apitypes.RoomState{}}
	var nodes []apitypes.Node
	if wants("nodes") || wants("workers") {
		nodes = a.nodesFor(c)
	}
	if wants("nodes") && c.Token.Operator {
		for _, n := range nodes {
			n.Workers = nil
			o.Nodes = append(o.Nodes, n)
		}
		o.Down = rest.List(a.Cluster.Down(c.Ctx))
		o.Rings = *c.Snapshot.Rings()
	}
	if wants("workers") {
		a.addWorkers(&o, f, instancesOf(nodes))
		if query.Has("background") {
			a.addBackground(c, o.Workers)
		}
	}
	if wants("rooms") && c.Token.Allows("zones", false) {
		o.Rooms, o.RoomCount = a.roomStates(f)
	}
	return o, nil
}

func (a *api) nodesFor(c *rest.Call) []apitypes.Node {
	if c.Token.Operator {
		return a.Cluster.Nodes(c.Ctx)
	}
	nodes, _ := a.sharedNodes.get("", func() ([]apitypes.Node, error) { return a.Cluster.Nodes(context.WithoutCancel(c.Ctx)), nil })
	return nodes
}

// addWorkers gives an overview a page of the Workers that match, busiest first.
func (a *api) addWorkers(o *apitypes.Overview, f filter, running runningWorkers) {
	namespaceOf := func(key catalog.WorkerKey) string {
		if namespace := f.Snapshot.NamespaceOf(key); namespace != nil {
			return namespace.Name
		}
		return ""
	}
	var keys []catalog.WorkerKey
	for text := range f.Snapshot.Workers.Keys(f.account) {
		key := catalog.WorkerKey(text)
		name := path.Join(namespaceOf(key), key.Name())
		if key.IsBuiltIn() {
			name += " " + f.Snapshot.DescribeBuiltIn(key)
		}
		if f.Reaches(key) && f.matches(key.Account(), name) {
			keys = append(keys, key)
		}
	}
	page, lastHour, err := a.busiestPage(f, keys, running)
	o.WorkerCount = len(keys)
	o.LastHourUnknown = err != nil
	for _, key := range page {
		w := running[key]
		w.Key = key
		w.Name = key.Name()
		w.Account = key.Account()
		w.Storage = key.IsStorage()
		w.Home = a.Placement.Home(key)
		w.AccountName = f.Snapshot.Accounts.Get(w.Account).Name
		w.Namespace = namespaceOf(key)
		w.BuiltIn = f.Snapshot.DescribeBuiltIn(key)
		if figure := lastHour[key]; figure != nil {
			w.LastHour = apitypes.FigureOf(*figure)
		}
		o.Workers = append(o.Workers, w)
	}
}

// instancesOf finds the Workers in the nodes.
func instancesOf(nodes []apitypes.Node) runningWorkers {
	states := runningWorkers{}
	for _, n := range nodes {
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
			w.Memory += r.Memory
			w.StartCost = max(w.StartCost, r.StartCost)
			states[r.Worker] = w
		}
	}
	return states
}

// roomStates returns a page of the rooms that match, and how many do.
func (a *api) roomStates(f filter) ([]apitypes.RoomState, int) {
	var rooms []*catalog.Room
	for _, r := range f.Snapshot.Rooms.Prefix("") {
		if f.matches(r.Account, r.Name, r.Host+r.Path) {
			rooms = append(rooms, r)
		}
	}
	slices.SortStableFunc(rooms, func(x, y *catalog.Room) int { return cmp.Compare(x.Name, y.Name) })
	shown := pageOf(rooms, f.page, shownRooms)
	states := make([]apitypes.RoomState, len(shown))
	var asking errgroup.Group
	for i, r := range shown {
		asking.Go(func() error {
			status, err := a.Rooms.Status(f.Ctx, r)
			if err != nil {
				status.Status = apitypes.UnknownStatus
			}
			states[i] = apitypes.RoomState{
				ID:     r.ID,
				Name:   r.Name,
				About:  r.Description,
				Where:  r.Host + r.Path,
				Limit:  cmp.Or(status.Limit, r.TotalActiveUsers),
				Status: status,
			}
			return nil
		})
	}
	_ = asking.Wait()
	return states, len(rooms)
}
