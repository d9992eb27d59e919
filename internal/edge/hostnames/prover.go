// Package hostnames looks for the proofs that custom hostnames wait for, and says how far a hostname has come.
package hostnames

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/parallel"
)

const (
	// PassEvery is how often Pass should be called.
	PassEvery = time.Second

	// Each account has its own loop, so that one with slow name servers holds up no other.
	accountsAtOnce   = 64
	looksInAnAccount = 16
	// looksInARound are recorded together.
	looksInARound = 256

	shortestPause = 2 * time.Second
	longestPause  = time.Hour
)

// Prover keeps looking for the proofs of the hostnames that have none. One node at a time should run it.
type Prover struct {
	catalog   *catalog.Catalog
	log       *slog.Logger
	look      func(context.Context, *catalog.Snapshot, *catalog.Hostname) (problem string)
	byAccount *parallel.Keyed
	// settled is the last snapshot in which no hostname waited.
	settled *catalog.Snapshot

	mu sync.Mutex
	// looked has when each waiting hostname was last looked at, by its key.
	looked map[string]time.Time
}

// NewProver returns a Prover that asks a Finder.
func NewProver(c *catalog.Catalog, finder Finder, log *slog.Logger) *Prover {
	return &Prover{catalog: c, log: log, look: finder.Look, byAccount: parallel.NewKeyed(accountsAtOnce), looked: map[string]time.Time{}}
}

// Close ends the looks that are under way.
func (p *Prover) Close() { p.byAccount.Close() }

// isDue spaces the looks at a hostname by a tenth of the time that it has waited.
func isDue(h *catalog.Hostname, looked, now time.Time) bool {
	pause := min(max(looked.Sub(h.LastAsked())/10, shortestPause), longestPause)
	return looked.Before(h.LastAsked()) || now.Sub(looked) >= pause
}

// Pass begins the looks that are due, and deletes the hostnames of zones that are gone.
func (p *Prover) Pass() {
	snapshot := p.catalog.Snapshot()
	if snapshot == p.settled {
		return
	}
	due, orphans, isAnyWaiting := p.sort(snapshot, time.Now())
	if !isAnyWaiting {
		p.settled = snapshot
	}
	for account, hostnames := range due {
		p.byAccount.Go(account, func(ctx context.Context) { p.lookAt(ctx, hostnames) })
	}
	if len(orphans) > 0 {
		p.byAccount.Go("", func(ctx context.Context) { p.logFailure(ctx, p.catalog.DropOrphanedHostnames(ctx, orphans)) })
	}
}

func (p *Prover) sort(snapshot *catalog.Snapshot, now time.Time) (due map[string][]*catalog.Hostname, orphans []*catalog.Hostname, isAnyWaiting bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	due = map[string][]*catalog.Hostname{}
	stillWaiting := map[string]time.Time{}
	var zone *catalog.Zone
	for key, h := range snapshot.Hostnames.Prefix("") {
		// A zone's hostnames come together.
		if zone == nil || zone.ID != h.Zone {
			zone = snapshot.ZoneByID(h.Zone)
		}
		switch {
		case zone == nil:
			orphans = append(orphans, h)
		case !h.Proved && now.Sub(h.LastAsked()) < catalog.ProofTime:
			stillWaiting[key] = p.looked[key]
			if isDue(h, p.looked[key], now) {
				due[h.Account] = append(due[h.Account], h)
			}
		}
	}
	p.looked = stillWaiting
	return due, orphans, len(stillWaiting)+len(orphans) > 0
}

// lookAt takes the hostnames that were asked for last first, and leaves the rest to a later pass once
// a pass's time is up. So a new hostname does not wait behind many that are never proved.
func (p *Prover) lookAt(ctx context.Context, hostnames []*catalog.Hostname) {
	slices.SortFunc(hostnames, func(a, b *catalog.Hostname) int { return b.LastAsked().Compare(a.LastAsked()) })
	began := time.Now()
	for round := range slices.Chunk(hostnames, looksInARound) {
		var findings []catalog.Finding
		parallel.UpTo(looksInAnAccount, round, func(h *catalog.Hostname) {
			at := time.Now()
			problem := p.look(ctx, p.catalog.Snapshot(), h)
			p.mu.Lock()
			defer p.mu.Unlock()
			p.looked[h.Key()] = at
			if problem == "" || problem != h.Problem {
				findings = append(findings, catalog.Finding{Hostname: h, Problem: problem})
			}
		})
		p.logFailure(ctx, p.catalog.RecordFindings(ctx, findings))
		if ctx.Err() != nil || time.Since(began) > 5*PassEvery {
			return
		}
	}
}

func (p *Prover) logFailure(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		p.log.Warn("cannot record the state of custom hostnames", "error", err)
	}
}
