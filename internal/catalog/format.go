package catalog

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
)

// format is the version of everything that this package stores.
const format = 1

// Format is the newest that this release reads.
const Format = format

const (
	clusterRecordKey = "cluster.json"
	checkpointFolder = "catalog/checkpoints/"
)

// Changes are never deleted: a node that is far behind would take the freed
// number for the end of the log, and write there.
func changeKey(number uint64) string {
	return fmt.Sprintf("catalog/log/%012d/%04d.json", number/10_000, number%10_000)
}

type change struct {
	Format int       `json:"format"`
	ID     string    `json:"id"`
	Time   time.Time `json:"time"`
	By     *Actor    `json:"by,omitempty"`
	Ops    []op      `json:"ops"`
}

// op sets a row of a table, or deletes it if there is no value.
type op struct {
	Table string          `json:"table"`
	Key   string          `json:"key"`
	Value json.RawMessage `json:"value,omitempty"`
}

var errLater = errors.New("Upgrade this node") //nolint:staticcheck // It is a sentence of a message.

// decode reads a stored document, unless a later release wrote it.
func decode(what string, data []byte, into any) error {
	var head struct {
		Format int `json:"format"`
	}
	err := json.Unmarshal(data, &head)
	if err == nil && head.Format > format {
		return fmt.Errorf("%s has format %d, and this release of Hearth reads up to %d. %w", what, head.Format, format,
			errLater)
	}
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged: %w", what, err)
	}
	return nil
}

func (c *Catalog) readChange(ctx context.Context, number uint64) (*change, error) {
	data, _, err := c.store.Get(ctx, changeKey(number))
	if err != nil {
		return nil, err
	}
	next := new(change)
	return next, decode("the store's "+changeKey(number), data, next)
}

type clusterRecord struct {
	Format int    `json:"format"`
	Key    string `json:"key_fingerprint"`
}

// ErrWrongKey means that the store belongs to a cluster with another key.
var ErrWrongKey = errors.New("wrong cluster key")

// CheckFormat refuses a store of a later release. It only reads.
func CheckFormat(ctx context.Context, s store.Store) error {
	data, _, err := s.Get(ctx, clusterRecordKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if err := decode("the store's "+clusterRecordKey, data, new(clusterRecord)); errors.Is(err, errLater) {
		return err
	}
	return nil
}

// claim marks a new store as this cluster's, or checks that an old one is.
func claim(ctx context.Context, s store.Store, key clusterkey.Key) error {
	if err := checkWhole(ctx, s); err != nil {
		return fmt.Errorf("opening the store: %w", err)
	}
	data, _, err := s.Get(ctx, clusterRecordKey)
	if errors.Is(err, store.ErrNotFound) {
		data, _ = json.Marshal(clusterRecord{Format: format, Key: key.Fingerprint()})
		if err = store.Create(ctx, s, clusterRecordKey, data); errors.Is(err, store.ErrConflict) {
			return claim(ctx, s, key)
		}
	}
	if err != nil {
		return fmt.Errorf("opening the store: %w", err)
	}
	var record clusterRecord
	if err := decode("the store's "+clusterRecordKey, data, &record); err != nil {
		return err
	}
	if record.Key != key.Fingerprint() {
		return fmt.Errorf("%w: the store belongs to a cluster whose key has the fingerprint %s, and this node's has %s",
			ErrWrongKey, record.Key, key.Fingerprint())
	}
	return nil
}

// checkpointDue spaces checkpoints by the catalog's size, so that their cost
// for each change stays level.
func checkpointDue(number uint64, rows int) bool {
	return number%(1<<max(8, bits.Len(uint(rows/64)))) == 0
}

// A checkpoint is gzipped JSON lines: this head, then an op for each row.
type checkpointHead struct {
	Format int    `json:"format"`
	Number uint64 `json:"number"`
}

func (c *Catalog) writeCheckpoint(ctx context.Context, s *Snapshot) error {
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	lines := json.NewEncoder(zip)
	err := lines.Encode(checkpointHead{Format: format, Number: s.Number})
	for _, t := range s.tables() {
		for o := range t.dump() {
			err = errors.Join(err, lines.Encode(o))
		}
	}
	if err = errors.Join(err, zip.Close()); err != nil {
		return err
	}
	err = store.Create(ctx, c.store, fmt.Sprintf("%s%016d.jsonl.gz", checkpointFolder, s.Number), packed.Bytes())
	if err != nil && !errors.Is(err, store.ErrConflict) {
		return err
	}
	keys, err := store.List(ctx, c.store, checkpointFolder)
	for _, old := range keys[:max(len(keys)-2, 0)] {
		err = errors.Join(err, c.store.Delete(ctx, old))
	}
	return err
}

// readCheckpoint returns the newest checkpoint that is whole. The log has
// everything, so a damaged one only costs time.
func (c *Catalog) readCheckpoint(ctx context.Context) (*Snapshot, error) {
	keys, err := store.List(ctx, c.store, checkpointFolder)
	if err != nil {
		return nil, fmt.Errorf("listing checkpoints: %w", err)
	}
	for _, key := range slices.Backward(keys) {
		packed, _, err := c.store.Get(ctx, key)
		if err == nil {
			var s *Snapshot
			if s, err = parseCheckpoint(packed); err == nil {
				return s, nil
			}
		}
		c.log.Warn("skipping a checkpoint", "key", key, "error", err)
	}
	return newSnapshot(), nil
}

func parseCheckpoint(packed []byte) (*Snapshot, error) {
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	lines := json.NewDecoder(zip)
	var first json.RawMessage
	var head checkpointHead
	if err := lines.Decode(&first); err != nil {
		return nil, err
	}
	if err := decode("the checkpoint", first, &head); err != nil {
		return nil, err
	}
	s := newSnapshot()
	s.Number = head.Number
	for {
		var o op
		if err := lines.Decode(&o); errors.Is(err, io.EOF) {
			return s, nil
		} else if err != nil {
			return nil, err
		}
		if err := s.apply(o); err != nil {
			return nil, err
		}
	}
}
