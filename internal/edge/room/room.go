// Package room runs waiting rooms: it finds a request's room, keeps the
// visitor's cookie, shows the page, and connects the node's gates to the
// counters. Package tickets makes the decisions.
package room

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/edge/room/rule"
	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/store"
)

// Config is what Rooms is made from.
type Config struct {
	Catalog *catalog.Catalog
	Cluster *peer.Cluster
	Homes   *homes.Homes
	Store   store.Store
	Key     clusterkey.Key
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// Rooms is a node's part in every room.
type Rooms struct {
	Config
	cookies cookies
	turns   turns
	signs   signs
	index   atomic.Pointer[index]

	life  context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup

	mu       sync.RWMutex
	gates    map[string]*gate
	counters map[string]*counter

	admitted, queued, farCalls prometheus.Counter
}

// New returns a node's rooms. Call it before the cluster is joined.
func New(config Config) *Rooms {
	count := func(name, help string) prometheus.Counter {
		return promauto.With(config.Metrics).NewCounter(prometheus.CounterOpts{
			Name: "hearth_room_" + name + "_total",
			Help: help,
		})
	}
	r := &Rooms{
		Config: config, cookies: cookies{key: config.Key}, gates: map[string]*gate{}, counters: map[string]*counter{},
		admitted: count("admissions", "Visitors whose sessions began at this node."),
		queued:   count("pages", "Requests that got a waiting room's page."),
		farCalls: count("far_calls", "Calls for a ticket to another data center."),
	}
	r.life, r.end = context.WithCancel(context.Background())
	r.index.Store(new(index))
	r.answerPeers()
	return r
}

// Close gives back the node's tickets, and lets other nodes take its counters at once.
func (r *Rooms) Close(context.Context) {
	r.mu.Lock()
	r.end()
	r.mu.Unlock()
	r.tasks.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.counters {
		c.release()
	}
}

// Guard passes a request through its room, if it has one. It returns where the
// response is to be written, or nil if the visitor has been told to wait.
func (r *Rooms) Guard(
	w http.ResponseWriter, snapshot *catalog.Snapshot, req rule.Request, mayOwn func(account string) bool,
) (_ http.ResponseWriter, status int) {
	rooms := r.indexOf(snapshot)
	room := rooms.find(req)
	if room == nil || !mayOwn(room.Account) {
		return w, 0
	}
	m := momentOf(room.Room, time.Now())
	g := r.gate(room.Key(), m.now)
	now := clock(m.now)
	before := r.cookies.read(room, req.Header, m.now)
	after := before
	admitted := false
	if before.Due == 0 || !before.HasTurn(now) || r.turns.isFirstUse(before, now) {
		after, admitted = g.Visit(before, m.Settings)
	}
	cookie := ""
	if after != before {
		cookie = r.cookies.header(room, after, req.Scheme, m.now)
	}
	if !admitted {
		r.queued.Inc()
		return nil, waiter{index: rooms, room: room, request: req, moment: m, state: g.State(), visitor: after}.answer(w, cookie)
	}
	if after.ID != before.ID {
		r.admitted.Inc()
	}
	revocable := len(room.EnabledOriginCommands) > 0
	if cookie == "" && !revocable {
		return w, 0
	}
	// A WebSocket's answer is written without WriteHeader.
	if req.Header["Upgrade"] != nil && cookie != "" {
		w.Header().Set("Set-Cookie", cookie)
	}
	return &headerEditor{w, func(h http.Header) {
		if revocable && strings.EqualFold(h.Get(commandHeader), "revoke") {
			g.Revoke(after)
			cookie = r.cookies.header(room, tickets.Visitor{}, req.Scheme, m.now)
		}
		h.Del(commandHeader)
		if cookie != "" && !slices.Contains(h["Set-Cookie"], cookie) {
			h["Set-Cookie"] = append(slices.Clip(h["Set-Cookie"]), cookie)
		}
	}}, 0
}

const commandHeader = "Cf-Waiting-Room-Command"

// headerEditor edits a response's headers just before they are sent.
type headerEditor struct {
	http.ResponseWriter
	edit func(http.Header)
}

func (w *headerEditor) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *headerEditor) WriteHeader(status int) {
	w.edit(w.Header())
	w.ResponseWriter.WriteHeader(status)
}

func (r *Rooms) indexOf(snapshot *catalog.Snapshot) *index {
	x := r.index.Load()
	if x.snapshot == nil || x.snapshot.Number < snapshot.Number {
		x = newIndex(snapshot, x)
		r.index.Store(x)
	}
	return x
}

// Find returns the room that a request must pass, or nil.
func (r *Rooms) Find(snapshot *catalog.Snapshot, req rule.Request) *catalog.Room {
	if room := r.indexOf(snapshot).find(req); room != nil {
		return room.Room
	}
	return nil
}
