package launcher

// This file gets the snapshot from which a Python Worker starts.

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/python"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

const (
	// maxSnapshot is in bytes, compressed. A process keeps that beside the memory that it stands for.
	maxSnapshot = 64 << 20
	// snapshotMemoryFactor multiplies the memory limit of the process that makes one, which copies its memory.
	snapshotMemoryFactor = 3
	snapshotReadTimeout  = 30 * time.Second
)

// programToCheck returns what runs a new version, and the snapshot that is to be stored with it.
func (l *Launcher) programToCheck(ctx context.Context, m *catalog.Manifest) (*python.Program, *catalog.PythonSnapshot, error) {
	inputs, err := python.Inputs(m)
	if err != nil {
		return nil, nil, err
	}
	snapshot, err := l.snapshotOf(ctx, m, inputs, l.config.Limits, false)
	if err != nil {
		return nil, nil, err
	}
	program, err := l.python.Program(ctx, m, python.Task{Snapshot: snapshot.Data})
	return program, snapshot, err
}

// programToStart returns what runs a version. If its snapshot is from another release of Hearth,
// the node makes one of its own, and keeps that on its disk.
func (l *Launcher) programToStart(ctx context.Context, m *catalog.Manifest, limits workerd.Limits) (*python.Program, error) {
	inputs, err := python.Inputs(m)
	if err != nil {
		return nil, err
	}
	if kept, ok := l.config.Blobs.Derived(inputs); ok {
		if err := l.config.Catalog.ReadContent(ctx, m); err != nil {
			return nil, err
		}
		return l.python.Program(ctx, m, python.Task{Snapshot: kept})
	}
	snapshot, err := l.snapshotOf(ctx, m, inputs, limits, true)
	if err != nil {
		return nil, err
	}
	return l.python.Program(ctx, m, python.Task{Snapshot: snapshot.Data})
}

// snapshotOf returns a version's snapshot with its content, and reads the version's own content too.
// If it has to make one, keeps says whether that goes to the node's disk.
func (l *Launcher) snapshotOf(
	ctx context.Context, m *catalog.Manifest, inputs blob.ID, limits workerd.Limits, keeps bool,
) (_ *catalog.PythonSnapshot, err error) {
	if err := l.config.Catalog.ReadContent(ctx, m); err != nil {
		return nil, err
	}
	if m.Python != nil && m.Python.Inputs == inputs {
		stored := *m.Python
		stored.Data, err = l.config.Catalog.ReadBlob(ctx, stored.Blob)
		return &stored, err
	}
	// It is made to the end even if the caller gives up, so that the next start need not begin again.
	bare, withheld := python.ForSnapshot(m)
	making := l.snapshots.DoChan(string(inputs), func() (any, error) {
		made, err := l.makeSnapshot(l.life, bare, withheld, limits)
		made.Inputs = inputs
		if err == nil && keeps {
			l.config.Blobs.KeepDerived(inputs, made.Data)
		}
		return made, err
	})
	select {
	case made := <-making:
		return new(made.Val.(catalog.PythonSnapshot)), made.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// makeSnapshot runs as much of the top-level code as a snapshot can hold, in processes that have no secret.
func (l *Launcher) makeSnapshot(
	ctx context.Context, m *catalog.Manifest, withheld []string, limits workerd.Limits,
) (snapshot catalog.PythonSnapshot, err error) {
	limits.Memory *= snapshotMemoryFactor
	for _, depth := range python.Depths(m) {
		var obstacle string
		snapshot.Data, obstacle, err = l.trySnapshot(ctx, m, python.Task{Depth: depth, Withheld: withheld}, limits)
		if err != nil || snapshot.Data != nil {
			return snapshot, err
		}
		snapshot.Obstacle = obstacle
	}
	return snapshot, &workerd.StartError{Message: "no snapshot of Python could be made, as the top-level code " + snapshot.Obstacle}
}

// trySnapshot returns a snapshot, or else what the top-level code does that none can hold.
func (l *Launcher) trySnapshot(
	ctx context.Context, m *catalog.Manifest, task python.Task, limits workerd.Limits,
) (snapshot []byte, obstacle string, _ error) {
	program, err := l.python.Program(ctx, m, task)
	if err != nil {
		return nil, "", err
	}
	process, _, err := l.load(ctx, l.snapshotSlots, m, limits, workerd.Attachments{Python: program}, nil)
	if err != nil {
		return nil, "", err
	}
	defer func() {
		process.Kill()
		<-process.Done()
	}()
	ctx, cancel := context.WithTimeout(ctx, snapshotReadTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, process.Kill)()
	resp, err := process.Client(workerd.FetchSocket).Do(ctx, &relay.Request{Method: http.MethodGet, Target: "/", Host: "hearth"})
	if err != nil {
		return nil, "", fmt.Errorf("reading the snapshot: %w", err)
	}
	defer resp.Close()
	answer, err := io.ReadAll(io.LimitReader(resp, maxSnapshot+1))
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("reading the snapshot: %w", err)
	case len(answer) > maxSnapshot:
		return nil, fmt.Sprintf("fills memory that is over %d MiB when it is compressed", maxSnapshot>>20), nil
	case resp.Status != http.StatusOK:
		return nil, fmt.Sprintf("%.200s", answer), nil
	}
	return answer, "", nil
}
