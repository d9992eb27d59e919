package group

import (
	"context"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
)

const (
	// renewPauseEvery is well within pauseLimit.
	renewPauseEvery = time.Second
	// supersedeLimit bounds a deploy's wait for the old version's hand-overs.
	supersedeLimit = 5*time.Second + replaceLimit
)

// supersedeRequest asks a node to hand over a Worker's members whose versions are no longer live.
type supersedeRequest struct {
	Worker catalog.WorkerKey `json:"worker"`
	// Catalog is the change that replaced them, or a later one.
	Catalog uint64 `json:"catalog"`
}

var supersedeMethod = peer.Method[supersedeRequest, struct{}]("supersede")

// CutOver makes a version of a stateful Worker live by calling commit. It returns commit's
// error, or else once the members of the earlier version have handed over their objects.
//
// Until then the new version's calls are paused. Otherwise they would reach objects that still
// run the old code, which may lack the methods that they call.
func (g *Groups) CutOver(next catalog.Ref, commit func() error) error {
	// In a gradual rollout the version may be live already. It calls old objects as it is, and must go on serving.
	if !g.config.Catalog.Snapshot().Serves(next) {
		resume := g.keepPaused(pause{Worker: next.Worker, ID: catalog.NewID(), Only: next.Manifest})
		defer resume()
	}
	if err := commit(); err != nil {
		return err
	}
	g.supersede(next.Worker)
	g.config.Alarms.Recheck(next.Worker)
	return nil
}

// supersede has every node hand over a Worker's members whose versions are no longer live.
func (g *Groups) supersede(worker catalog.WorkerKey) {
	request := supersedeRequest{Worker: worker, Catalog: g.config.Catalog.Snapshot().Number}
	_, complete := broadcast(g, supersedeLimit, supersedeMethod, g.answerSupersede, request)
	if !complete {
		g.config.Log.Warn("a node has not confirmed a deploy; the old version's objects may run there for a little longer",
			"worker", worker)
	}
}

// keepPaused begins a pause, and renews it until the result is called. A commit to a slow store
// and the hand-overs after it can take longer than a pause lasts.
func (g *Groups) keepPaused(p pause) (resume func()) {
	g.beginPause(p)
	ticker := time.NewTicker(renewPauseEvery)
	done := make(chan struct{})
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for {
			select {
			case <-ticker.C:
				g.beginPause(p)
			case <-done:
				return
			}
		}
	})
	return func() {
		ticker.Stop()
		close(done)
		renewing.Wait()
		g.endPause(p)
	}
}

func (g *Groups) answerSupersede(ctx context.Context, request supersedeRequest) (struct{}, error) {
	snapshot := g.config.Catalog.CatchUp(ctx, request.Catalog, time.Second)
	handOverAll(ctx, g.membersOf(request.Worker, func(m *member) bool { return !snapshot.Serves(m.ref) }))
	return struct{}{}, nil
}
