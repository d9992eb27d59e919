package catalog

// These tests run several nodes' catalogs on one far store, on a fake clock.

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

var changeCount = flag.Int("changes", 4500, "how many changes TestTheLogIsBoundedAndItsHistoryWhole makes")

const roundTrip = 50 * time.Millisecond

// farStore is one node's way to the store.
type farStore struct {
	store.Store
	// beforeWrite, if it is set, runs once before the next write.
	beforeWrite func()
}

func (s *farStore) Get(ctx context.Context, key string) ([]byte, string, error) {
	time.Sleep(roundTrip)
	return s.Store.Get(ctx, key)
}

func (s *farStore) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	if before := s.beforeWrite; before != nil {
		s.beforeWrite = nil
		before()
	}
	time.Sleep(roundTrip)
	return s.Store.Write(ctx, key, value, only)
}

func openOn(t *testing.T, s store.Store) *Catalog {
	blobs, err := blob.Open(s, t.TempDir())
	must(t, err)
	key, _ := clusterkey.Parse("a-key-for-tests-only")
	c, err := Open(t.Context(), s, blobs, key, slog.New(slog.DiscardHandler))
	must(t, err)
	return c
}

// peersOf is one node's peers. The first node is the home.
type peersOf struct {
	nodes       []*Catalog
	self        int
	loseAnswers bool
}

func (p peersOf) IsHome() bool { return p.self == 0 }

func (p peersOf) Propose(ctx context.Context, proposal Proposal) (Verdict, error) {
	if p.IsHome() {
		return Verdict{}, ErrNotProposed
	}
	if p.loseAnswers {
		go func() { _, _ = p.nodes[0].Commit(ctx, proposal) }()
		return Verdict{}, errors.New("no answer")
	}
	return p.nodes[0].Commit(ctx, proposal)
}

func (p peersOf) Announce(a Announcement) {
	for _, c := range p.nodes {
		_ = c.Learn(context.Background(), a)
	}
}

func cluster(t *testing.T, s store.Store, size int, loseAnswers bool) (nodes []*Catalog) {
	for range size {
		nodes = append(nodes, openOn(t, &farStore{Store: s}))
	}
	for i, c := range nodes {
		c.Connect(peersOf{nodes, i, loseAnswers})
	}
	// Announcements may still be on their way.
	t.Cleanup(func() { time.Sleep(time.Minute) })
	return nodes
}

func setting(s *Snapshot, key string) int {
	if value := s.Settings.Get(key); value != nil {
		n, _ := strconv.Atoi(*value)
		return n
	}
	return 0
}

// increment is an edit by the actor "key".
func increment(c *Catalog, key string) error {
	return c.Update(WithActor(context.Background(), &Actor{Path: key}), func(tx *Tx) error {
		put(tx, &tx.Settings, key, strconv.Itoa(setting(tx.Snapshot, key)+1))
		return nil
	})
}

func atOnce(t *testing.T, count int, do func(i int) error) {
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() {
			if err := do(i); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}

func synced(t *testing.T, c *Catalog) *Snapshot {
	s, err := c.Sync(t.Context())
	must(t, err)
	return s
}

func allActions(t *testing.T, c *Catalog) (all []Action) {
	for before := uint64(0); ; {
		actions, next, err := c.Actions(t.Context(), "", before, 700)
		must(t, err)
		all = append(all, actions...)
		if next == 0 {
			return all
		}
		before = next
	}
}

func TestEditsThatDoNotClashShareAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := cluster(t, new(memory.Store), 30, false)
		atOnce(t, 100, func(i int) error { return increment(nodes[i%30], fmt.Sprint("key", i)) })
		s := synced(t, nodes[7])
		if s.Settings.Len() != 100 || s.Number > 4 || len(allActions(t, nodes[7])) != 100 {
			t.Errorf("%d edits in %d changes", s.Settings.Len(), s.Number)
		}
	})
}

func TestEditsThatClashEachHappenOnce(t *testing.T) {
	for _, loseAnswers := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			nodes := cluster(t, new(memory.Store), 20, loseAnswers)
			atOnce(t, 20, func(i int) error { return increment(nodes[i], "shared") })
			if got := setting(synced(t, nodes[0]), "shared"); got != 20 {
				t.Errorf("with the home's answers lost %t, it counted to %d", loseAnswers, got)
			}
		})
	}
}

func TestAnEditClashesWithARowThatItLookedForAndDidNotFind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := cluster(t, new(memory.Store), 10, false)
		atOnce(t, 10, func(i int) error {
			return nodes[i].Update(t.Context(), func(tx *Tx) error {
				for range tx.Settings.Prefix("winner/") {
					return nil
				}
				put(tx, &tx.Settings, fmt.Sprint("winner/", i), "")
				return nil
			})
		})
		if winners := synced(t, nodes[0]).Settings.Len(); winners != 1 {
			t.Errorf("there are %d winners", winners)
		}
	})
}

func TestANodeCatchesUpInAFewRoundTrips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(memory.Store)
		writer := openOn(t, s)
		for range 250 {
			must(t, increment(writer, "n"))
		}
		began := time.Now()
		late := openOn(t, &farStore{Store: s})
		if trips := time.Since(began) / roundTrip; trips > 20 || setting(late.Snapshot(), "n") != 250 {
			t.Errorf("%d round trips, to reach %d", trips, late.Snapshot().Number)
		}
	})
}

// fill makes changes on a node that keeps the log compact.
func fill(t *testing.T, c *Catalog, count int) {
	for range count {
		must(t, increment(c, "n"))
		must(t, c.compact(t.Context()))
	}
}

func TestTheLogIsBoundedAndItsHistoryWhole(t *testing.T) {
	changes := *changeCount
	s := new(memory.Store)
	writer := openOn(t, s)
	reader := openOn(t, s)
	sleeper := openOn(t, s)
	fill(t, writer, changes)
	keys, _ := store.List(t.Context(), s, logFolder)
	if len(keys) > 2*segmentLength+2*minCheckpointEvery {
		t.Errorf("the log has %d changes", len(keys))
	}
	must(t, increment(sleeper, "n"))
	whole, err := Load(t.Context(), s, true)
	must(t, err)
	for who, snapshot := range map[string]*Snapshot{"the writer": synced(t, writer), "a reader that slept": synced(t, reader), "a replay": whole} {
		if got := setting(snapshot, "n"); got != changes+1 {
			t.Errorf("%s has %d", who, got)
		}
	}
	actions := allActions(t, reader)
	for i, action := range actions {
		if action.Number != uint64(changes+1-i) || action.Path != "n" {
			t.Fatalf("entry %d of the audit log is %+v", i, action)
		}
	}
	if len(actions) != changes+1 {
		t.Errorf("the audit log has %d entries", len(actions))
	}
}

func TestANodeThatSleepsInTheMiddleOfAWriteLosesNobodys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const changes = 3 * segmentLength
		s := new(memory.Store)
		writer := openOn(t, s)
		reader := openOn(t, s)
		way := &farStore{Store: s}
		sleeper := openOn(t, way)
		way.beforeWrite = func() { fill(t, writer, changes) }
		must(t, increment(sleeper, "n"))
		if _, _, err := s.Get(t.Context(), changeKey(1)); err != nil {
			t.Fatalf("the sleeper wrote nothing into the gap, so this tests nothing: %v", err)
		}
		// The reader finds what was written there, and must not believe it.
		for _, c := range []*Catalog{writer, sleeper, reader} {
			if got := setting(synced(t, c), "n"); got != changes+1 {
				t.Errorf("it counted to %d", got)
			}
		}
		if actions := allActions(t, reader); len(actions) != changes+1 {
			t.Errorf("the audit log has %d entries", len(actions))
		}
	})
}

func TestWhatOnlyALaterReleaseKnowsIsKept(t *testing.T) {
	s := new(memory.Store)
	c := openOn(t, s)
	must(t, store.Create(t.Context(), s, changeKey(1), []byte(`{"format":2,"id":"x","edits":[{"id":"y","ops":[
		{"table":"accounts","key":"id","value":{"id":"id","plan":"gold","quota":{"workers":1,"gpus":2}}},
		{"table":"pipelines","key":"one","value":{"steps":3}}]}]}`)))
	must(t, c.Update(t.Context(), func(tx *Tx) error {
		_, err := tx.EditAccount("id", func(a *Account) { a.Quota.Workers = 5 })
		return err
	}))
	must(t, c.writeCheckpoint(t.Context(), c.Snapshot()))
	var rows string
	for o := range openOn(t, s).Snapshot().dump() {
		rows += fmt.Sprintln(o.Table, o.Key, string(o.Value))
	}
	for _, want := range []string{`"plan":"gold"`, `"gpus":2`, `"workers":5`, `pipelines one {"steps":3}`} {
		if !strings.Contains(rows, want) {
			t.Errorf("%s is missing from:\n%s", want, rows)
		}
	}
}

func FuzzKeepUnknown(f *testing.F) {
	f.Add(`{"versions":[{"id":"a","later":1},{"id":"b"}],"more":true}`, `{"versions":[{"id":"c"},{"id":"a"}]}`)
	f.Add(`{"format":1,"versions":null}`, `{}`)
	f.Fuzz(func(t *testing.T, stored, edited string) {
		encode := func(text []byte) []byte {
			var h History
			if json.Unmarshal(text, &h) != nil {
				t.Skip()
			}
			encoded, _ := json.Marshal(h)
			return encoded
		}
		changed := encode([]byte(edited))
		merged := keepUnknown([]byte(stored), encode([]byte(stored)), changed)
		if !json.Valid(merged) || string(encode(merged)) != string(changed) {
			t.Errorf("%s became %s", changed, merged)
		}
	})
}
