package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// Format is that of the store. Package migrate brings an earlier one up to it.
	Format = 3
	// documentFormat is that of manifests and histories, and floorFormat that of the log's floor.
	documentFormat = 1
	floorFormat    = 2
)

const (
	clusterRecordKey = "cluster.json"
	logFolder        = "catalog/log/"
	checkpointFolder = "catalog/checkpoints/"
)

func changeKey(number uint64) string {
	return fmt.Sprintf("%s%012d/%04d.json", logFolder, number/10_000, number%10_000)
}

// numberOfChange undoes changeKey. It returns 0 for any other key.
func numberOfChange(key string) uint64 {
	number, _ := strconv.ParseUint(strings.NewReplacer(logFolder, "", "/", "", ".json", "").Replace(key), 10, 64)
	return number
}

// change is an entry of the log. In format 1 it is itself one edit. From format 2 on it has an ID, and Edits.
type change struct {
	Format int `json:"format"`
	edit
	Edits []edit `json:"edits,omitempty"`
	// stored is the change as it was read from the store.
	stored json.RawMessage
}

// edit is what one Update did.
type edit struct {
	ID   string    `json:"id"`
	Time time.Time `json:"time,omitzero"`
	// By is an Actor. It stays encoded, so that a home keeps fields that only a later release knows.
	By  json.RawMessage `json:"by,omitempty"`
	Ops []op            `json:"ops,omitempty"`
}

func (c *change) edits() []edit {
	if c.Format == 1 {
		return []edit{c.edit}
	}
	return c.Edits
}

// summary is the change with only its edits' IDs, and the keys that they wrote.
func (c *change) summary() *change {
	short := &change{Format: Format}
	for _, e := range c.edits() {
		ops := slices.Clone(e.Ops)
		for i := range ops {
			ops[i].Value = nil
		}
		short.Edits = append(short.Edits, edit{ID: e.ID, Ops: ops})
	}
	return short
}

// op sets a row of a table, or deletes it if there is no value.
type op struct {
	Table string          `json:"table"`
	Key   string          `json:"key"`
	Value json.RawMessage `json:"value,omitempty"`
}

var errLater = errors.New("written by a later release")

// decode reads a stored document, unless a later release wrote it.
func decode(what string, data []byte, into any) error {
	var head struct {
		Format int `json:"format"`
	}
	err := json.Unmarshal(data, &head)
	if err == nil && head.Format > Format {
		return fail(errLater, "%s has format %d, and this release of Hearth reads up to %d. Upgrade this node", what, head.Format, Format)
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
	next := &change{stored: data}
	return next, decode("the store's "+changeKey(number), data, next)
}

// readLog returns the changes from first on, up to count of them, until one is absent or cannot be read.
func (c *Catalog) readLog(ctx context.Context, first, count uint64) ([]*change, error) {
	changes := make([]*change, count)
	failures := make([]error, count)
	var reads errgroup.Group
	reads.SetLimit(readAtOnce)
	for i := range count {
		reads.Go(func() error {
			changes[i], failures[i] = c.readChange(ctx, first+i)
			return nil
		})
	}
	_ = reads.Wait()
	for i, err := range failures {
		if errors.Is(err, store.ErrNotFound) {
			return changes[:i], nil
		}
		if err != nil {
			return changes[:i], err
		}
	}
	return changes, nil
}

type clusterRecord struct {
	Format int    `json:"format"`
	Key    string `json:"key_fingerprint"`
	// Migrating is set while the store is between an earlier format and Format.
	Migrating bool `json:"migrating,omitempty"`
}

func (r clusterRecord) isCurrent() bool { return r.Format == Format && !r.Migrating }

func (r clusterRecord) encode() []byte {
	data, _ := json.Marshal(r)
	return data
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
func claim(ctx context.Context, s store.Store, key clusterkey.Key) (record clusterRecord, _ error) {
	if err := checkWhole(ctx, s); err != nil {
		return record, fmt.Errorf("opening the store: %w", err)
	}
	data, _, err := s.Get(ctx, clusterRecordKey)
	if errors.Is(err, store.ErrNotFound) {
		data = clusterRecord{Format: Format, Key: key.Fingerprint()}.encode()
		if err = store.Create(ctx, s, clusterRecordKey, data); errors.Is(err, store.ErrConflict) {
			return claim(ctx, s, key)
		}
	}
	if err != nil {
		return record, fmt.Errorf("opening the store: %w", err)
	}
	if err := decode("the store's "+clusterRecordKey, data, &record); err != nil {
		return record, err
	}
	return record, useKey(key, record.Key)
}

// useKey makes the key with a fingerprint the current one.
func useKey(key clusterkey.Key, fingerprint string) error {
	if !key.Has(fingerprint) {
		return fmt.Errorf(
			"%w: the store belongs to a cluster whose key has the fingerprint %s, and this node's has %s",
			ErrWrongKey, fingerprint, key.Fingerprint())
	}
	key.Use(fingerprint)
	return nil
}

// editClusterRecord does nothing to a store that has none.
func editClusterRecord(ctx context.Context, s store.Store, edit func(*clusterRecord)) error {
	_, err := store.Rewrite(ctx, s, clusterRecordKey, func(data []byte) ([]byte, error) {
		var record clusterRecord
		err := decode("the store's "+clusterRecordKey, data, &record)
		edit(&record)
		return record.encode(), err
	})
	return err
}

// nameCurrentKey must not be called while the store still needs another.
func (c *Catalog) nameCurrentKey(ctx context.Context) error {
	return editClusterRecord(ctx, c.store, func(r *clusterRecord) { r.Key = c.key.Fingerprint() })
}
