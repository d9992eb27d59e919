package node

import (
	"context"
	"net"
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/adminapi"
	"github.com/hearth-workers/hearth/internal/control/cfapi"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/edge/hostnames"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/state/alarms"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// newAPI returns both halves of the API, behind one check of tokens.
func (n *Node) newAPI() http.Handler {
	server := rest.New(rest.Config{Catalog: n.catalog, Resolver: n.resolver(), Log: n.log})
	deploys := deploy.New(deploy.Config{
		Catalog:     n.catalog,
		MaxBundle:   int64(n.MaxBundle),
		Traces:      n.OTLPEndpoint != "",
		Check:       n.launcher.Check,
		Prestart:    n.dispatcher.Prestart,
		PrestartNew: n.dispatcher.PrestartNew,
		Supersede:   n.groups.Supersede,
		MoveAlarms: func(ctx context.Context, from, to catalog.WorkerKey, class string) error {
			return alarms.Move(ctx, n.store, from, to, class)
		},
	})
	cfapi.Register(server, cfapi.Config{
		Catalog:       n.catalog,
		Deploys:       deploys,
		Store:         n.store,
		Buckets:       n.r2,
		Usage:         &n.usage,
		Rooms:         n.rooms,
		Uploads:       n.uploads,
		Certificates:  hostnames.Sources{Files: n.certFiles, ACME: n.edge.ACME},
		HasHTTPS:      n.TLSListen != "" || len(n.TrustedProxies) > 0,
		Key:           n.key,
		Log:           n.log,
		Domain:        n.Domain,
		R2Host:        n.R2Host,
		Port:          n.visitors.Addr().(*net.TCPAddr).Port,
		MaxBundle:     int64(n.MaxBundle),
		CallState:     n.callState,
		CallBatch:     n.callBatch,
		CheckDatabase: n.databases.Check,
		Queues:        n.queues,
		Watch:         n.tails.Watch,
	})
	adminapi.Register(server, adminapi.Config{
		Catalog:       n.catalog,
		Cluster:       control{n},
		Placement:     control{n},
		RotateKey:     n.rotator.Rotate,
		NextAlarm:     n.alarms.Next,
		QueueLateness: n.queues.Lateness,
		Quotas:        n.quotas,
		Figures:       n.newFigureReader(),
		Store:         n.store,
		Rooms:         n.rooms,
		Log:           n.log,
		Domain:        n.Domain,
	})
	return server
}

func (n *Node) callState(ctx context.Context, r *catalog.Resource, entry invocation.Entry, req *relay.Request) (*relay.Response, error) {
	return n.callBatch(ctx, r, entry, req, []*relay.Request{req})
}

// callBatch is callState for a request that stands for its parts, which are counted in its place.
func (n *Node) callBatch(
	ctx context.Context, r *catalog.Resource, entry invocation.Entry, req *relay.Request, parts []*relay.Request,
) (*relay.Response, error) {
	key := catalog.StorageOf(r.Account)
	if r.Kind == catalog.KindWorkflow {
		key = catalog.WorkerKey(r.Owner)
	}
	result, err := n.dispatcher.Call(ctx, &dispatch.Call{
		Ref:      catalog.Ref{Worker: key},
		Resource: r,
		Context:  new(invocation.Stored(key, entry)),
		Request:  req,
		Scheme:   "http",
	})
	// The parts of a batch that has failed are sent again.
	isCounted := len(parts) == 1 || err == nil && result.Status == http.StatusOK
	for _, part := range parts {
		if isCounted && (r.Kind == catalog.KindKV || r.Kind == catalog.KindQueue && invocation.IsSend(part.Target)) {
			n.usage.Add(r.Meter(), usage.Operation(r.Kind, part.Method))
		}
		if r.Kind == catalog.KindKV {
			n.calls.KV.Answered(r.ID, part, result.Response)
		}
	}
	return result.Response, err
}

func (n *Node) resolver() *net.Resolver {
	if !n.DNSResolver.IsValid() {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, n.DNSResolver.String())
	}}
}
