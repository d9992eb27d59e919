package node

import (
	"context"

	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/control/s3api"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/state/expiry"
)

// buildBuckets makes what serves R2 to those who are not Workers.
func (n *Node) buildBuckets() {
	n.buckets = s3api.New(s3api.Config{Catalog: n.catalog, Buckets: n.r2, Usage: &n.usage, Log: n.log})
	n.onClose(func(context.Context) { n.buckets.Close() })
}

func (n *Node) keepExpiring() {
	expirer := &expiry.Expirer{Catalog: n.catalog, Buckets: n.r2}
	n.everyInTurn(expiry.CheckEvery, func(ctx context.Context) { n.logFailure("expiring objects", expirer.Run(ctx)) })
}

// cacheOrigins is where the cache fetches from: public buckets, and servers outside.
type cacheOrigins struct {
	node    *Node
	outside *origin.Origins
}

func (o cacheOrigins) Do(ctx context.Context, server origin.Server, req *relay.Request) (*relay.Response, error) {
	if server.Trusted && s3api.IsOrigin(server.URL) {
		return o.node.buckets.Fetch(ctx, server.URL, req)
	}
	return o.outside.Do(ctx, server, req)
}
