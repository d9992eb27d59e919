package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
)

// Export is the catalog as of one change, in the form that a store has it.
type Export struct {
	Snapshot *Snapshot
	// Fingerprint is that of the cluster key.
	Fingerprint string
	// Values has what was read or made, by key. Checkpoint is the key of the one that has the Snapshot.
	Values     map[string][]byte
	Checkpoint string
	// Archive is the files of that. They are yet to be read, and nothing deletes them.
	Archive []store.Entry
}

// ExportFrom reads the catalog of a store that may be in use.
func ExportFrom(ctx context.Context, s store.Store) (*Export, error) {
	c := newCatalog(s, slog.New(slog.DiscardHandler))
	// Both of these are read first, so that the snapshot is not older.
	floor, _, floorErr := c.readFloor(ctx)
	var record clusterRecord
	text, _, _ := s.Get(ctx, clusterRecordKey)
	snapshot, err := Load(ctx, s, false)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(floorErr, decode("the store's "+clusterRecordKey, text, &record)); err != nil {
		return nil, err
	}
	if current := snapshot.setting(keySetting); current != "" && current != record.Key {
		return nil, errors.New("its key is being rotated, so a backup would need both. Wait for that, or run hearth key rotate again")
	}
	e := &Export{Snapshot: snapshot, Fingerprint: record.Key, Values: map[string][]byte{clusterRecordKey: text}}

	for next := floor + 1; next <= snapshot.Number; {
		changes, err := c.readPast(ctx, next, snapshot.Number-next+1)
		if err != nil {
			return nil, err
		}
		for _, made := range changes {
			e.Values[changeKey(next)] = made.stored
			next++
		}
	}
	if floor > 0 {
		e.Values[floorKey], _ = json.Marshal(floorRecord{Format: floorFormat, Number: floor})
	}
	for entry, err := range store.All(ctx, s, archiveFolder) {
		if err != nil {
			return nil, err
		}
		if floor > 0 && entry.Key <= segmentKey(floor) {
			e.Archive = append(e.Archive, entry)
		}
	}
	e.Checkpoint = checkpointKey(snapshot.Number)
	e.Values[e.Checkpoint], err = snapshot.checkpoint(record.Format)
	return e, err
}

// ParseCheckpoint reads an Export's.
func ParseCheckpoint(packed []byte) (*Snapshot, error) { return parseCheckpoint(packed) }

// ResendRestoredQueues is ResendQueues for all accounts of a store that has just been made from an Export. A backup
// copies objects after the catalog, so a queue's object may have later settings. It needs no cluster key.
func ResendRestoredQueues(ctx context.Context, s store.Store) error {
	var record clusterRecord
	text, _, err := s.Get(ctx, clusterRecordKey)
	if err == nil {
		err = decode("the store's "+clusterRecordKey, text, &record)
	}
	// A store of an earlier format has them sent by its migration.
	if err != nil || !record.isCurrent() {
		return err
	}
	c, err := load(ctx, s, nil, clusterkey.Key{}, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	for account := range c.Snapshot().Accounts.Prefix("") {
		if err := c.ResendQueues(ctx, account); err != nil {
			return err
		}
	}
	return nil
}
