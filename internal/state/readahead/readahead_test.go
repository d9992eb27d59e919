package readahead

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

const (
	folder    = layout.Root + "account/objects/class/id/"
	leaderKey = folder + layout.LeaderFile
	trip      = 40 * time.Millisecond
)

// far is a store whose answers take a round trip, and that makes a write's follow-up.
type far struct{ *memory.Store }

func (f far) Get(ctx context.Context, key string) ([]byte, string, error) {
	defer time.Sleep(trip)
	return f.Store.Get(ctx, key)
}

func (f far) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	defer time.Sleep(trip)
	return f.Store.Scan(ctx, prefix, after, limit)
}

func (f far) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	// A longer value's answer takes longer.
	defer time.Sleep(trip + time.Duration(len(value)))
	tag, err := f.Store.Write(ctx, key, value, only)
	if next := store.FollowUpOf(ctx); next != nil && err == nil {
		next.Value, next.Tag, err = f.Store.Get(ctx, next.Key)
		next.IsRead = true
	}
	return tag, err
}

type fixture struct {
	t      *testing.T
	direct *memory.Store
	host   *Host
}

func withObject(t *testing.T, lastLeader string, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, direct: new(memory.Store)}
		f.host = New(far{f.direct}, func(instance string) bool { return instance == "ended" }).ForHost()
		f.put(leaderKey, leaderFile(lastLeader, 1, 1))
		f.put(fileKey(2, true), nil)
		f.put(fileKey(3, false), nil)
		test(f)
		time.Sleep(keepFor + trip)
	})
}

func leaderFile(node string, epoch, from uint32) []byte {
	value, _ := json.Marshal(layout.Leader{Node: node, Epoch: epoch, From: from})
	return value
}

func fileKey(frame uint32, isSnapshot bool) string {
	return folder + layout.LogFile{Position: layout.Position{Session: 1, Frame: frame}, Snapshot: isSnapshot}.Name()
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) put(key string, value []byte) {
	f.must(store.Put(f.t.Context(), f.direct, key, value))
}

func (f *fixture) lookUp() (node, tag string) {
	value, tag, err := f.host.LookUp(f.t.Context(), leaderKey, "own")
	f.must(err)
	return parseLeader(value).Node, tag
}

// open does what workerd does, and returns the files that it has read. beforeClaim runs after the lookup.
func (f *fixture) open(beforeClaim func()) (files []string) {
	ctx := f.t.Context()
	_, tag := f.lookUp()
	beforeClaim()
	_, err := f.host.Write(ctx, leaderKey, leaderFile("own", 9, 1), store.Condition(tag))
	if errors.Is(err, store.ErrConflict) {
		return f.open(func() {})
	}
	f.must(err)
	for _, isSnapshot := range []bool{true, false} {
		keys, err := store.List(ctx, f.host, folder+layout.LogFile{Position: layout.Position{Session: 1}, Snapshot: isSnapshot}.SessionFolder())
		f.must(err)
		files = append(files, keys...)
	}
	for _, key := range files {
		_, _, err := f.host.Get(ctx, key)
		f.must(err)
	}
	return files
}

func TestAnOpeningTakesFewRoundTrips(t *testing.T) {
	for lastLeader, want := range map[string]int{"": 3, "ended": 3, "other": 5} {
		withObject(t, lastLeader, func(f *fixture) {
			began := time.Now()
			if files := f.open(func() {}); len(files) != 2 || int(time.Since(began)/trip) != want {
				f.t.Errorf("after %q: %d files in %v", lastLeader, len(files), time.Since(began))
			}
		})
	}
}

func TestNoBatchFromBeforeTheClaimIsMissed(t *testing.T) {
	late := fileKey(4, false)
	for lastLeader, meanwhile := range map[string]func(*fixture){
		// It may still be committing.
		"other": func(f *fixture) { f.put(late, nil) },
		// A restore has changed the object.
		"": func(f *fixture) {
			f.put(late, nil)
			f.put(leaderKey, leaderFile("", 2, 1))
		},
	} {
		withObject(t, lastLeader, func(f *fixture) {
			f.host.Expect(folder)
			files := f.open(func() {
				time.Sleep(3 * trip)
				meanwhile(f)
			})
			if !slices.Contains(files, late) {
				f.t.Errorf("after %q: %q", lastLeader, files)
			}
		})
	}
}

func TestOnlyAReadAfterEveryWriteConfirmsACommit(t *testing.T) {
	write := func(f *fixture, key string, size int) {
		f.must(store.Put(f.t.Context(), f.host, key, make([]byte, size)))
	}
	takeOver := func(f *fixture) { f.put(leaderKey, leaderFile("other", 2, 1)) }
	for name, events := range map[string]func(*fixture){
		"an expected call": func(f *fixture) {
			f.host.Expect(folder)
			time.Sleep(trip)
			takeOver(f)
			write(f, fileKey(4, true), 0)
		},
		"an earlier batch": func(f *fixture) {
			write(f, fileKey(4, false), 0)
			takeOver(f)
			write(f, fileKey(4, true), 0)
		},
		"an earlier batch whose answer comes last": func(f *fixture) {
			go write(f, fileKey(4, false), 1000)
			synctest.Wait()
			takeOver(f)
			write(f, fileKey(5, false), 0)
			time.Sleep(time.Millisecond)
		},
	} {
		withObject(t, "own", func(f *fixture) {
			events(f)
			if node, _ := f.lookUp(); node != "other" {
				f.t.Errorf("the leader was read for %s", name)
			}
		})
	}
	withObject(t, "own", func(f *fixture) {
		write(f, fileKey(4, false), 0)
		began := time.Now()
		if node, _ := f.lookUp(); node != "own" || time.Since(began) > 0 {
			f.t.Errorf("after a batch, %q took %v to read", node, time.Since(began))
		}
		takeOver(f)
		if node, _ := f.lookUp(); node != "other" {
			f.t.Error("one read answered two lookups")
		}
	})
}
