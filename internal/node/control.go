package node

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rotation"
	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/node/version"
	"github.com/hearth-workers/hearth/internal/parallel"
)

const describeTimeout = 5 * time.Second

type none = struct{}

var (
	describeMethod  = peer.Method[none, apitypes.Node]("describe")
	setWeightMethod = peer.Method[int, none]("set-weight")
	drainMethod     = peer.Method[bool, none]("drain")
	flushMethod     = peer.Method[none, none]("flush-usage")
)

func (n *Node) answerPeers() {
	n.rotator = rotation.New(rotation.Config{
		Catalog:            n.catalog,
		Cluster:            n.cluster,
		Key:                n.key,
		Switched:           n.useCurrentKey,
		ResealCertificates: func(ctx context.Context) error { return certs.Reseal(ctx, n.store, n.key) },
		Prestart:           n.dispatcher.Prestart,
	})
	recentMethod.Handle(n.cluster, n.answerRecent)
	describeMethod.Handle(n.cluster, func(context.Context, none) (apitypes.Node, error) { return n.describe(), nil })
	examineMethod.Handle(n.cluster, func(ctx context.Context, _ none) ([]apitypes.Finding, error) {
		return n.examine(ctx), nil
	})
	clockMethod.Handle(n.cluster, func(context.Context, none) (heartbeat, error) {
		return heartbeat{time.Now(), version.Hearth()}, nil
	})
	drainMethod.Handle(n.cluster, func(ctx context.Context, undo bool) (none, error) {
		return none{}, n.drain(context.WithoutCancel(ctx), undo)
	})
	flushMethod.Handle(n.cluster, func(ctx context.Context, _ none) (none, error) {
		n.flushUsage(ctx)
		return none{}, nil
	})
	setWeightMethod.Handle(n.cluster, func(ctx context.Context, weight int) (none, error) {
		if !n.healthy.Load() {
			return none{}, errStarting
		}
		n.wantedWeight.Store(int64(weight))
		n.enterRing(context.WithoutCancel(ctx))
		return none{}, nil
	})
}

func (n *Node) describe() apitypes.Node {
	d := apitypes.Node{
		Info: n.cluster.View().Self.Info, Policy: n.Policy, Catalog: n.catalog.Snapshot().Number,
		Visitors: n.Listen, API: n.APIListen, Memory: int64(n.Memory), Cores: n.Cores, Freezer: n.freezing.config,
		Workers: n.pool.Residents(), Counters: map[string]float64{}, Version: version.Hearth(), State: "out of service",
	}
	if n.healthy.Load() {
		d.State = "serving"
		if n.disk.IsLow() {
			d.State = "low on disk"
		}
	}
	families, _ := n.metrics.Gather()
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			value := m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
			if name == "process_resident_memory_bytes" {
				d.NodeMemory = int64(value)
			}
			name, ours := strings.CutPrefix(name, "hearth_")
			if !ours {
				continue
			}
			if m.Histogram != nil {
				d.Counters[name+"_count"] = float64(m.GetHistogram().GetSampleCount())
				name = name + "_sum"
			}
			for _, label := range m.GetLabel() {
				name += "." + label.GetValue()
			}
			d.Counters[name] = value
		}
	}
	return d
}

// control is the cluster as the operator sees it. It implements adminapi.Cluster and adminapi.Placement.
type control struct{ *Node }

func (c control) Nodes(ctx context.Context) []apitypes.Node {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	peers := c.cluster.View().Peers
	nodes := make([]apitypes.Node, len(peers))
	parallel.Each(peers, func(p *peer.Peer) {
		described, err := describeMethod.Call(ctx, p, none{})
		if err != nil {
			described = apitypes.Node{Info: p.Info, State: "unreachable", Error: err.Error()}
		}
		nodes[slices.Index(peers, p)] = described
	})
	weights := map[string]int{}
	for _, n := range nodes {
		weights[n.Datacenter] += n.Weight
	}
	for i, n := range nodes {
		nodes[i].Share = float64(n.Weight) / float64(max(weights[n.Datacenter], 1))
	}
	return nodes
}

func (c control) Down(ctx context.Context) []string { return c.gossip.Missing(ctx) }

// tell calls one node, whose refusal is the caller's mistake.
func tell[T any](ctx context.Context, c control, name string, method peer.Method[T, none], value T) error {
	p := c.cluster.View().Find(name)
	if p == nil {
		return fmt.Errorf("node %q: %w. List the live ones with: hearth node list", name, catalog.ErrNotFound)
	}
	if _, err := method.Call(ctx, p, value); err != nil {
		return &apierror.Error{
			Status:  http.StatusConflict,
			Code:    apierror.CodeInvalid,
			Message: fmt.Sprintf("node %s: %v", name, err),
		}
	}
	return nil
}

func (c control) SetWeight(ctx context.Context, name string, weight int) error {
	return tell(ctx, c, name, setWeightMethod, weight)
}

func (c control) Drain(ctx context.Context, name string, undo bool) error {
	return tell(ctx, c, name, drainMethod, undo)
}

func (c control) FlushUsage(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	flushMethod.CallAll(ctx, c.cluster.View().Peers, none{})
}

func (c control) Home(key catalog.WorkerKey) string {
	return c.homes.Now().Workers.Home(string(key), homes.Serving).Name
}

func (c control) PrepareRings(ctx context.Context, next catalog.Rings) {
	c.dispatcher.PrepareMove(ctx, homes.Change{Rings: &next}, func(*peer.Peer) bool { return true })
}

func (c control) Why(url string) (homes.Why, error) { return c.edge.Why(c.homes.Now(), url) }
