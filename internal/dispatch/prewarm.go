package dispatch

// This file starts what a request is likely to need, before it asks for that.

import (
	"context"
	"encoding/hex"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

const (
	// maxHints bounds the hints that one node has on their way, and the objects that it is opening for them.
	maxHints    = 64
	hintTimeout = time.Second
	openTimeout = 10 * time.Second
)

// hint says that a request for a version is likely. Opens is the ID of a KV namespace or a database that the request would use.
type hint struct {
	catalog.Ref
	Opens string `json:"opens,omitempty"`
}

var prewarmMethod = peer.Method[hint, none]("prewarm")

// Prewarm starts a version on the node that a request for it would go to. It does not wait.
func (d *Dispatcher) Prewarm(ref catalog.Ref) { d.hintAtHome(hint{Ref: ref}) }

// PrewarmCallees wakes what a Worker has bindings to, and its own host, beside its own start or thaw. It does not wait.
func (d *Dispatcher) PrewarmCallees(caller catalog.Ref, onlyHosts bool) {
	snapshot := d.config.Catalog.Snapshot()
	w := snapshot.Workers.Get(string(caller.Worker))
	if w == nil || w.Key.IsStorage() && !caller.Host {
		return
	}
	prewarm := func(callee catalog.Ref, opens string) {
		if ref, deployed := snapshot.LiveRef(callee, 0); deployed && (callee.Host || !onlyHosts) {
			d.hintAtHome(hint{Ref: ref, Opens: opens})
		}
	}
	if !caller.Host && w.Stateful() {
		prewarm(catalog.Ref{Worker: w.Key, Host: true}, "")
	}
	for _, use := range w.Uses {
		if callee := use.Callee(w.Key.Account()); callee != w.Key {
			prewarm(catalog.Ref{Worker: callee, Host: use.CallsHost()}, use.Resource)
		}
	}
}

func (d *Dispatcher) hintAtHome(h hint) {
	job := homes.Serving
	if h.Host {
		job = homes.Storing
	}
	home := d.config.Homes.Now().Workers.Home(string(h.Worker), job)
	hasCopy := d.keepsCopy(h.Worker) || d.config.Policy == policy.Home && d.config.Pool.Has(h.Ref)
	if d.config.Policy == policy.Local || hasCopy && !h.Host {
		home = d.config.Cluster.View().Self
	}
	d.hintAt(home, h)
}

func (d *Dispatcher) hintAt(node *peer.Peer, h hint) {
	if node.Self {
		d.takeHint(h)
		return
	}
	d.inBackground(hintTimeout, func(ctx context.Context) { _, _ = prewarmMethod.Call(ctx, node, h) })
}

// inBackground does nothing if too much is being done for hints already.
func (d *Dispatcher) inBackground(timeout time.Duration, work func(context.Context)) {
	select {
	case d.hintSlots <- none{}:
		d.hinting.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), timeout)
			defer cancel()
			work(ctx)
			<-d.hintSlots
		})
	default:
	}
}

// takeHint acts on one that is for this node.
func (d *Dispatcher) takeHint(h hint) {
	starting := d.config.Pool.Prewarm(h.Ref)
	if starting == nil || !h.Worker.IsKVOrD1() {
		return
	}
	kind := catalog.KindKV
	if h.Worker.IsDatabase() {
		kind = catalog.KindD1
	}
	r := d.config.Catalog.Snapshot().Resource(h.Worker.Account(), kind, h.Opens)
	if r == nil {
		return
	}
	call := opening(r)
	call.Ref = h.Ref
	d.expect(call)
	d.inBackground(openTimeout, func(ctx context.Context) {
		// A call that waited for the start would let that displace Workers which are in use.
		starting.AwaitStart(ctx)
		if !d.config.Pool.IsRunning(h.Ref) {
			return
		}
		if result, err := d.runHere(ctx, call, admission.Ask, nil); err == nil {
			result.Close()
		}
	})
}

// expect has the store asked for a call's object, while its host wakes.
func (d *Dispatcher) expect(call *Call) {
	account := call.Worker.Account()
	entry := call.Context.Entry
	classID, isClass := strings.CutPrefix(entry.Entrypoint, catalog.ClassBinding(""))
	switch {
	case call.Worker.IsDatabase():
		d.config.ExpectCall(layout.DatabaseFolder(account, entry.StoredName()))
	case call.Worker.IsKVOrD1():
		d.config.ExpectCall(layout.NamespaceFolder(account, entry.StoredName()))
	case isClass && entry.Object != nil && isObjectID(entry.Object.ID):
		d.config.ExpectCall(layout.ObjectPrefix(account, classID) + entry.Object.ID + "/")
	}
}

// isObjectID checks what Worker code has given.
func isObjectID(text string) bool {
	id, err := hex.DecodeString(text)
	return err == nil && len(id) == 32
}
