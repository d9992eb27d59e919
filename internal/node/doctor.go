package node

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/node/stores"
	"github.com/hearth-workers/hearth/internal/node/version"
	"github.com/hearth-workers/hearth/internal/parallel"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	examineTimeout = 10 * time.Second
	// maxSkew is well below the 15 s and 30 s at which the World and workerd refuse.
	maxSkew = 2 * time.Second
)

type heartbeat struct {
	Time    time.Time `json:"time"`
	Version string    `json:"version"`
}

var (
	examineMethod = peer.Method[none, []apitypes.Finding]("examine")
	clockMethod   = peer.Method[none, heartbeat]("clock")
)

func finding(check, good string, err error) apitypes.Finding {
	if err != nil {
		return apitypes.Finding{Check: check, Verdict: apitypes.Bad, Detail: err.Error()}
	}
	return apitypes.Finding{Check: check, Verdict: apitypes.Good, Detail: good}
}

func sandboxFinding(box *sandbox.Sandbox, got string, err error) apitypes.Finding {
	f := finding("sandbox", got, err)
	if box == nil && err == nil {
		f.Verdict = apitypes.Doubtful
	}
	return f
}

func examineStore(ctx context.Context, s *stores.Store) []apitypes.Finding {
	began := time.Now()
	if _, err := s.Scan(ctx, "nodes/", "", 1); err != nil {
		return []apitypes.Finding{finding("store", "", err)}
	}
	findings := []apitypes.Finding{
		finding("store", fmt.Sprintf("%s answered in %v", s.Name, time.Since(began).Round(100*time.Microsecond)), nil),
		finding("conditional writes", "honoured", store.CheckConditions(ctx, s)),
	}
	if s.Postgres == nil {
		return findings
	}
	description, isSafe, err := s.Postgres.DescribeStandbys(ctx)
	standbys := finding("standbys", description, err)
	if err == nil && !isSafe {
		standbys.Verdict = apitypes.Doubtful
	}
	findings = append(findings, standbys)
	if hasBucket, err := s.Postgres.CheckBucket(ctx); hasBucket {
		findings = append(findings, finding("bucket", "has this store's large values", err))
	}
	return findings
}

// Examine checks what a node with the config would need of this machine. None need be running.
func Examine(ctx context.Context, c Config, progress io.Writer) []apitypes.Finding {
	workerd, err := workerd.Locate(ctx, c.Workerd, progress)
	findings := []apitypes.Finding{finding("workerd", workerd, err)}
	if err == nil {
		box, got, err := sandbox.Open(c.Sandbox, workerd, "--version")
		findings = append(findings, sandboxFinding(box, got, err), examineFreezing(ctx, c, workerd, box))
	}
	s, err := stores.Open(ctx, cmp.Or(c.Store, dataDir(c.Data).path("store")), stores.Options{Create: true})
	if err != nil {
		return append(findings, finding("store", "", err))
	}
	return append(findings, examineStore(ctx, s)...)
}

func (n *Node) examine(ctx context.Context) []apitypes.Finding {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout/2)
	defer cancel()
	findings := []apitypes.Finding{
		finding("workerd", n.Workerd+", "+workerd.Version, workerd.CheckVersion(ctx, n.Workerd)),
		sandboxFinding(n.confinement.Sandbox, n.SandboxGot+"; cgroups: "+n.CgroupsGot, nil),
		n.freezing.finding(),
		finding("disk", n.diskSpace().String(), n.diskProblem()),
	}
	return append(append(findings, n.examinePeers(ctx)...), examineStore(ctx, n.backend)...)
}

func (n *Node) examinePeers(ctx context.Context) []apitypes.Finding {
	var mu sync.Mutex
	peers := n.cluster.View().Peers
	reach := finding("peers", fmt.Sprintf("reaches all %d nodes", len(peers)), nil)
	clocks := finding("clocks", fmt.Sprint("all within ", maxSkew), nil)
	parallel.Each(peers, func(p *peer.Peer) {
		sent := time.Now()
		beat, err := clockMethod.Call(ctx, p, none{})
		// Its time was read somewhere between the two of ours.
		skew := max(sent.Sub(beat.Time), time.Until(beat.Time))
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err != nil:
			reach = finding("peers", "", fmt.Errorf("cannot reach %s at %s: %w", p.Name, p.Address, err))
		case skew > maxSkew:
			clocks = finding("clocks", "",
				fmt.Errorf("that of %s differs by %v. Run NTP on both", p.Name, skew.Round(time.Second)))
		case beat.Version != version.Hearth() && reach.Verdict == apitypes.Good:
			reach.Verdict = apitypes.Doubtful
			reach.Detail = fmt.Sprintf("%s runs %s, and this node %s. Finish the upgrade", p.Name, beat.Version,
				version.Hearth())
		}
	})
	return []apitypes.Finding{reach, clocks}
}

func (c control) Examine(ctx context.Context) map[string][]apitypes.Finding {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout)
	defer cancel()
	var mu sync.Mutex
	all := map[string][]apitypes.Finding{}
	parallel.Each(c.cluster.View().Peers, func(p *peer.Peer) {
		findings, err := examineMethod.Call(ctx, p, none{})
		if err != nil {
			findings = []apitypes.Finding{finding("peers", "", fmt.Errorf("it did not answer: %w", err))}
		}
		mu.Lock()
		defer mu.Unlock()
		all[p.Name] = findings
	})
	return all
}
