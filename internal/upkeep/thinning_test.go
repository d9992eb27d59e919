package upkeep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
)

// overQuota is an account with a quota of 1,000 bytes, and a database.
type overQuota struct {
	fixture
	quotas *Quotas
	folder string
	asked  int
}

func newOverQuota(f fixture) *overQuota {
	account := f.Snapshot().FirstAccount()
	database := &catalog.Resource{Account: account, Kind: catalog.KindD1, ID: catalog.NewID(), Name: "db"}
	f.Edit(func(tx *catalog.Tx) error {
		_, err := tx.EditAccount(account, func(a *catalog.Account) { a.Quota.Storage = 1000 })
		return errors.Join(err, tx.PutResource(database))
	})
	o := &overQuota{fixture: f, folder: layout.DatabaseFolder(account, database.ID)}
	o.quotas = &Quotas{Store: f.Store, Catalog: f.Catalog.Catalog, SizeOf: func(context.Context, *catalog.Resource) (int64, error) {
		o.asked++
		return 1 << 20, nil
	}}
	leader, _ := json.Marshal(layout.Leader{Epoch: 1, From: 1})
	f.put(o.folder+layout.LeaderFile, leader)
	return o
}

func (o *overQuota) chunkKey(id string) string { return o.account + layout.Chunk{ID: id}.Key() }

// putSnapshot stores one whose chunks have 1,000 bytes each.
func (o *overQuota) putSnapshot(frame uint32, chunks ...string) {
	time.Sleep(time.Second)
	var record layout.Record
	for _, id := range chunks {
		data := []byte(strings.Repeat("x", 1000))
		o.put(o.chunkKey(id), data)
		record.Chunks = append(record.Chunks, layout.NewChunk(id, data))
	}
	o.put(o.folder+layout.LogFile{Position: layout.Position{Session: 1, Frame: frame}, Snapshot: true}.Name(), record.Encode())
}

func (o *overQuota) measure() int64 {
	o.t.Helper()
	counted, err := o.quotas.Measure(o.t.Context(), o.Snapshot().Accounts.Get(o.Snapshot().FirstAccount()))
	if err != nil {
		o.t.Fatal(err)
	}
	return counted.Bytes
}

func TestAThinnedSnapshotsOwnChunksGoAfterSomeMinutes(t *testing.T) {
	withStore(t, func(_ *testing.T, f fixture) {
		o := newOverQuota(f)
		o.putSnapshot(1, "first", "passed-on", "lasting")
		o.putSnapshot(2, "second", "passed-on", "lasting")
		underWay := f.putChunk("of-a-write-under-way", "")
		o.measure()
		time.Sleep(thinnedLife - time.Minute)
		o.putSnapshot(3, "third", "lasting")
		o.measure()
		f.expectStored(true, o.chunkKey("first"))

		time.Sleep(2 * time.Minute)
		o.putSnapshot(4, "fourth", "lasting")
		o.measure()
		f.expectStored(false, o.chunkKey("first"))
		f.expectStored(true, o.chunkKey("second"), o.chunkKey("passed-on"))

		time.Sleep(2 * thinnedLife)
		f.put(f.account+"groups/any", nil)
		o.measure()
		f.expectStored(false, o.chunkKey("second"), o.chunkKey("passed-on"), o.chunkKey("third"))
		f.expectStored(true, o.chunkKey("fourth"), o.chunkKey("lasting"), underWay)
	})
}

func TestAFullDatabaseIsAskedItsSizeOnlyAfterAWrite(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		o := newOverQuota(f)
		var asked []int
		measure := func() {
			o.measure()
			asked = append(asked, o.asked)
		}
		o.putSnapshot(1, "a", "b")
		measure()
		measure()
		f.put(o.folder+layout.LogFile{Position: layout.Position{Session: 1, Frame: 2}}.Name(), make([]byte, 100))
		measure()
		// This write is thinned away before the database is asked, and only its snapshot tells of it.
		f.put(o.folder+layout.LogFile{Position: layout.Position{Session: 1, Frame: 3}}.Name(), make([]byte, 100))
		o.putSnapshot(3, "a", "b")
		measure()
		if fmt.Sprint(asked) != "[1 1 2 3]" {
			t.Errorf("it had been asked %v times", asked)
		}
	})
}

func TestADamagedRecordStopsNoMeasurement(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		o := newOverQuota(f)
		o.putSnapshot(1, "a", "b")
		f.put(f.account+"files/damaged", []byte("no record"))
		counts, err := StoredByMeter(t.Context(), f.Store, f.Snapshot())
		if counted := o.measure(); counted < 2000 || err != nil || len(counts) == 0 {
			t.Errorf("%d bytes count, and the usage is %v: %v", counted, counts, err)
		}
	})
}
