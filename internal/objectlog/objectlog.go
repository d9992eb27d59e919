// Package objectlog reads a Durable Object's log in the store while the object may be running, and can give
// an object the state that some log had at some time. It needs to know nothing of what is in the files.
package objectlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// maxLooks bounds the tries to list an object between two of its snapshots.
const maxLooks = 50

// ErrGone means that the log does not go back as far as was asked.
var ErrGone = errors.New("the log does not have that state")

// Log is an object's.
type Log struct {
	Store store.Store
	// Folder is the object's.
	Folder string
}

// File is a batch or a snapshot in the store.
type File struct {
	layout.LogFile
	store.Entry
}

// End is the position that the files of a state reach.
func End(files []File) layout.Position {
	if len(files) == 0 {
		return layout.Position{}
	}
	return files[len(files)-1].Position
}

// Leader reads the object's, which is zero if it has never run. It also returns the condition for replacing that.
func (l Log) Leader(ctx context.Context) (leader layout.Leader, unchanged store.Condition, _ error) {
	value, tag, err := l.Store.Get(ctx, l.Folder+layout.LeaderFile)
	if errors.Is(err, store.ErrNotFound) {
		return leader, store.Nothing, nil
	}
	if err != nil {
		return leader, "", err
	}
	if err := json.Unmarshal(value, &leader); err != nil {
		return leader, "", fmt.Errorf("%s is damaged: %w", l.Folder+layout.LeaderFile, err)
	}
	return leader, store.Condition(tag), nil
}

// files yields those in a folder below the object's, after the one with a name.
func (l Log) files(ctx context.Context, folder, after string) iter.Seq2[File, error] {
	if after != "" {
		after = l.Folder + after
	}
	return func(yield func(File, error) bool) {
		for entry, err := range store.After(ctx, l.Store, l.Folder+folder, after) {
			file, ok := layout.ParseLogFile(strings.TrimPrefix(entry.Key, l.Folder))
			if (ok || err != nil) && !yield(File{file, entry}, err) {
				return
			}
		}
	}
}

// LastSnapshot returns a session's newest at or before a frame. It is the zero File if there is none.
func (l Log) LastSnapshot(ctx context.Context, upTo layout.Position) (File, error) {
	later := layout.LogFile{Position: upTo, Snapshot: true}
	after := ""
	if upTo.Frame < math.MaxUint32 {
		later.Frame++
		after = l.Folder + later.Name()
	}
	entries, err := l.Store.Scan(ctx, l.Folder+later.SessionFolder(), after, 1)
	if len(entries) == 0 {
		return File{}, err
	}
	file, _ := layout.ParseLogFile(strings.TrimPrefix(entries[0].Key, l.Folder))
	return File{file, entries[0]}, err
}

func (l Log) batchesAfter(ctx context.Context, from layout.Position) iter.Seq2[File, error] {
	last := layout.LogFile{Position: from}
	return l.files(ctx, last.SessionFolder(), last.Name())
}

// filesUpTo returns a session's last snapshot at or before a frame, and then the batches up to that frame.
func (l Log) filesUpTo(ctx context.Context, end layout.Position) (files []File, _ error) {
	snapshot, err := l.LastSnapshot(ctx, end)
	if err != nil {
		return nil, err
	}
	if snapshot.Snapshot {
		files = append(files, snapshot)
	}
	for batch, err := range l.batchesAfter(ctx, layout.Position{Session: end.Session, Frame: snapshot.Frame}) {
		if err != nil {
			return nil, err
		}
		if batch.Frame > end.Frame {
			break
		}
		files = append(files, batch)
	}
	return files, nil
}

// StateAt returns the files that make up the object as it was at a position. The object must keep its history.
func (l Log) StateAt(ctx context.Context, at layout.Position) ([]File, error) {
	files, err := l.filesUpTo(ctx, at)
	if err != nil {
		return nil, err
	}
	start, err := l.start(ctx)
	if err == nil && (End(files) != at || at.Compare(start) < 0) {
		return nil, ErrGone
	}
	return files, err
}

// State returns the files that make up the object at some moment during the call. Unless the object keeps
// its history, they are deleted once it has a newer snapshot.
func (l Log) State(ctx context.Context) ([]File, error) {
	for range maxLooks {
		if files, isWhole, err := l.look(ctx); isWhole || err != nil {
			return files, err
		}
	}
	return nil, fmt.Errorf("%s changes faster than it can be listed", l.Folder)
}

func (l Log) look(ctx context.Context) (files []File, isWhole bool, _ error) {
	leader, _, err := l.Leader(ctx)
	if err != nil {
		return nil, false, err
	}
	wholeSession := layout.Position{Session: leader.From, Frame: math.MaxUint32}
	first, err := l.filesUpTo(ctx, wholeSession)
	if err != nil {
		return nil, false, err
	}
	// A listing can miss a batch that is written meanwhile, and yet have the next. A second one has all up to that.
	if files, err = l.filesUpTo(ctx, End(first)); err != nil {
		return nil, false, err
	}
	// Files are deleted only after a newer snapshot or a newer session. Without those, none was missed.
	newest, err := l.LastSnapshot(ctx, wholeSession)
	if err != nil {
		return nil, false, err
	}
	still, _, err := l.Leader(ctx)
	sameSnapshot := !newest.Snapshot || len(files) > 0 && files[0].LogFile == newest.LogFile
	return files, still.From == leader.From && sameSnapshot && End(files) == End(first), err
}

// writtenBy reports whether a file certainly was. Many stores round times down to the second.
func (f File) writtenBy(moment time.Time) bool {
	if f.Modified.Nanosecond() == 0 {
		moment = moment.Add(-time.Second)
	}
	return !f.Modified.After(moment)
}

// PositionAt returns where the log of an object that keeps its history had come by a time.
func (l Log) PositionAt(ctx context.Context, moment time.Time) (layout.Position, error) {
	leader, _, err := l.Leader(ctx)
	if err != nil {
		return layout.Position{}, err
	}
	// The answer is from the last snapshot before that time up to the next one.
	var base, next File
	for snapshot, err := range l.files(ctx, layout.Snapshots, "") {
		if err != nil {
			return layout.Position{}, err
		}
		if snapshot.Session > leader.From {
			continue // Its session has not begun.
		}
		if snapshot.writtenBy(moment) {
			base = snapshot
			break
		}
		next = snapshot
	}
	lastSession := leader.From
	if next.Snapshot {
		lastSession = next.Session
	}
	// Sessions of an empty object have no snapshot, so there may be several in between.
	hasBatch := false
	for session := lastSession; session >= max(base.Session, 1); session-- {
		from := layout.Position{Session: session}
		if session == base.Session {
			from = base.Position
		}
		reached, first, err := l.lastBatchBy(ctx, from, moment)
		if err != nil || reached != from {
			return reached, err
		}
		hasBatch = hasBatch || first != from
	}
	// All of the log is later. That does not show that the object was empty, as a copy of a store has new times.
	if !base.Snapshot && (next.Snapshot || hasBatch) {
		return layout.Position{}, ErrGone
	}
	return base.Position, nil
}

// lastBatchBy looks at a session's batches after a position, which it returns in place of any that is not there.
func (l Log) lastBatchBy(ctx context.Context, from layout.Position, moment time.Time) (last, first layout.Position, _ error) {
	last = from
	first = from
	for batch, err := range l.batchesAfter(ctx, from) {
		if err != nil {
			return last, first, err
		}
		if first == from {
			first = batch.Position
		}
		if !batch.writtenBy(moment) {
			break
		}
		last = batch.Position
	}
	return last, first, nil
}
