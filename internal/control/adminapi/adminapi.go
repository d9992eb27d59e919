// Package adminapi serves Hearth's own API, which its commands and the dashboard use.
package adminapi

import (
	"context"
	"log/slog"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/telemetry/figures"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

// Cluster is what the operator can ask of the running nodes.
type Cluster interface {
	// Nodes describes the live nodes, and Examine has each check itself.
	Nodes(context.Context) []apitypes.Node
	Examine(context.Context) map[string][]apitypes.Finding
	// Down names those that have gone without stopping.
	Down(context.Context) []string
	// SetWeight changes a node's share of the ring. Drain takes a node out of service, or puts it back.
	SetWeight(ctx context.Context, node string, weight int) error
	Drain(ctx context.Context, node string, undo bool) error
	// FlushUsage has the nodes write what they have counted.
	FlushUsage(context.Context)
}

// Placement is where requests go from this node.
type Placement interface {
	// Why says where a request for a URL goes.
	Why(url string) (homes.Why, error)
	// Home names a Worker's home, in this node's data center.
	Home(catalog.WorkerKey) string
	// PrepareRings starts Workers on the homes that they are about to have.
	PrepareRings(context.Context, catalog.Rings)
}

// Config is what the API is made from.
type Config struct {
	Catalog   *catalog.Catalog
	Cluster   Cluster
	Placement Placement
	// RotateKey changes to the next cluster key.
	RotateKey func(context.Context) (apitypes.Rotation, error)
	// NextAlarm is when a Worker's first alarm is due, or zero. QueueLateness is how long a queue's next batch has been due.
	NextAlarm     func(context.Context, *catalog.Worker) (time.Time, error)
	QueueLateness func(context.Context, *catalog.Resource) (time.Duration, error)
	Store         store.Backend
	Rooms         *room.Rooms
	Quotas        *upkeep.Quotas
	Figures       *figures.Reader
	Log           *slog.Logger
	// Domain is the cluster's.
	Domain string
}

type api struct {
	Config
	server         *rest.Server
	searches       *rest.Slots
	histories      *rest.Slots
	sharedNodes    *shared[[]apitypes.Node]
	sharedSizes    *shared[accountSizes]
	sharedRankings *shared[figures.ByWorker]
}

// Register adds the API's routes to a server.
func Register(server *rest.Server, config Config) {
	a := &api{
		Config:         config,
		server:         server,
		searches:       rest.NewSlots(maxSearches),
		histories:      rest.NewSlots(maxHistories),
		sharedNodes:    newShared[[]apitypes.Node](nodesLife),
		sharedSizes:    newShared[accountSizes](sizesLife),
		sharedRankings: newShared[figures.ByWorker](rankingLife),
	}
	a.routeWorkers()
	a.routeNodes()
	a.routeRings()
	a.routeZones()
	a.routeCertificates()
	a.routeSuppliers()
	a.routeTenants()
	a.routeSuspensions()
	a.routeDeletions()
	a.routeRetention()
	server.Route("POST "+prefix+"/key/rotate", rest.Operator, func(c *rest.Call) (any, error) { return a.RotateKey(c.Ctx) })
}

// rows lists a whole table.
func rows[T any](table *catalog.Table[T]) []*T {
	all := make([]*T, 0, table.Len())
	for _, row := range table.Prefix("") {
		all = append(all, row)
	}
	return all
}

const prefix = apitypes.AdminPrefix
