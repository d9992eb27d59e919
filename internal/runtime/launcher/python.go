package launcher

// This file gets the snapshot from which a Python Worker starts.

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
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
	// snapshotCopies is how many copies of the interpreter's memory the process that makes one may hold.
	snapshotCopies      = 2
	snapshotReadTimeout = 30 * time.Second
)

// programToCheck returns what runs a new version, and the snapshot that is to be stored with it.
func (l *Launcher) programToCheck(ctx context.Context, m *catalog.Manifest) (*python.Program, *catalog.PythonSnapshot, error) {
	inputs, err := python.Inputs(m)
	if err != nil {
		return nil, nil, err
	}
	snapshot, isStored := l.storedSnapshot(ctx, m, inputs)
	if !isStored {
		if snapshot, err = l.makeSnapshot(ctx, l.checkSlots, m, l.config.Limits); err != nil {
			return nil, nil, err
		}
		snapshot.Inputs = inputs
	}
	program, err := l.programFrom(ctx, m, snapshot.Data)
	return program, &snapshot, err
}

// programToStart returns what runs a version. If its snapshot is from another release of Hearth, or is lost,
// the node makes one of its own, and keeps that on its disk.
func (l *Launcher) programToStart(ctx context.Context, m *catalog.Manifest, limits workerd.Limits) (*python.Program, error) {
	inputs, err := python.Inputs(m)
	if err != nil {
		return nil, err
	}
	if kept, ok := l.config.Blobs.Derived(inputs); ok {
		return l.programFrom(ctx, m, kept)
	}
	if snapshot, isStored := l.storedSnapshot(ctx, m, inputs); isStored {
		return l.programFrom(ctx, m, snapshot.Data)
	}
	// It is made to the end even if this start gives up, so that the next need not begin again.
	own := *m
	own.Modules = slices.Clone(m.Modules)
	making := l.snapshots.DoChan(string(inputs), func() (any, error) {
		made, err := l.makeSnapshot(l.life, l.snapshotSlots, &own, limits)
		if err == nil {
			l.config.Blobs.KeepDerived(inputs, made.Data)
		}
		return made.Data, err
	})
	select {
	case made := <-making:
		if made.Err != nil {
			return nil, made.Err
		}
		return l.programFrom(ctx, m, made.Val.([]byte))
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *Launcher) programFrom(ctx context.Context, m *catalog.Manifest, snapshot []byte) (*python.Program, error) {
	if err := l.config.Catalog.ReadContent(ctx, m); err != nil {
		return nil, err
	}
	return l.python.Program(ctx, m, python.Task{Snapshot: snapshot})
}

// storedSnapshot returns the version's own with its content, if that was made from these inputs and can be read.
func (l *Launcher) storedSnapshot(ctx context.Context, m *catalog.Manifest, inputs blob.ID) (snapshot catalog.PythonSnapshot, ok bool) {
	if m.Python == nil || m.Python.Inputs != inputs {
		return snapshot, false
	}
	snapshot = *m.Python
	var err error
	snapshot.Data, err = l.config.Catalog.ReadBlob(ctx, snapshot.Blob)
	return snapshot, err == nil
}

// makeSnapshot runs as much of the top-level code as a snapshot can hold, in processes that have no secret.
func (l *Launcher) makeSnapshot(
	ctx context.Context, slots chan struct{}, version *catalog.Manifest, limits workerd.Limits,
) (snapshot catalog.PythonSnapshot, err error) {
	m, withheld := python.ForSnapshot(version)
	free, err := l.awaitTurn(ctx, slots, m)
	if err != nil {
		return snapshot, err
	}
	defer free()
	limits.Overhead = snapshotCopies * limits.Memory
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
	process, _, err := l.loadSpare(ctx, m, limits, workerd.Attachments{Python: program}, nil)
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
