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

// The formats of the store. A new one is switched on by Upgrade, when every node reads it.
const (
	// Format is the newest that this release reads.
	Format = 2
	// FormatOfNodeLeases is the first in which stateful instances live by their nodes' leases.
	FormatOfNodeLeases = 2
	// FormatOfStorageGroups is the first in which an account has several storage Workers.
	FormatOfStorageGroups = 2
	// FormatOfSharedChunks is the first in which an object's snapshots have chunks in common.
	FormatOfSharedChunks = 2
	// FormatOfTenants is the first in which a token can be limited to Workers, and an account has a quota for logs.
	FormatOfTenants = 2
	// formatOfBatches is the first in which a change has several edits, and formatOfTrimming the first in which changes are deleted.
	formatOfBatches  = 2
	formatOfTrimming = 2

	// documentFormat is that of manifests and histories.
	documentFormat = 1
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
	// By is an Actor. It stays encoded, so that a home of an earlier release keeps all its fields.
	By  json.RawMessage `json:"by,omitempty"`
	Ops []op            `json:"ops,omitempty"`
}

func (c *change) edits() []edit {
	if c.Format < formatOfBatches {
		return []edit{c.edit}
	}
	return c.Edits
}

// summary is the change with only its edits' IDs, and the keys that they wrote.
func (c *change) summary() *change {
	short := &change{Format: formatOfBatches}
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

var errLater = errors.New("Upgrade this node")

// decode reads a stored document, unless a later release wrote it.
func decode(what string, data []byte, into any) error {
	var head struct {
		Format int `json:"format"`
	}
	err := json.Unmarshal(data, &head)
	if err == nil && head.Format > Format {
		return fmt.Errorf("%s has format %d, and this release of Hearth reads up to %d. %w", what, head.Format, Format,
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
		data, _ = json.Marshal(clusterRecord{Format: Format, Key: key.Fingerprint()})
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

// Upgrade switches the store to this release's format. Call it only when every node reads that.
// A node of an earlier release can then neither start, nor read or write past this change.
func (c *Catalog) Upgrade(ctx context.Context) error {
	for {
		s, err := c.Sync(ctx)
		if err != nil {
			return err
		}
		if s.Format == Format {
			return c.writeClusterRecord(ctx)
		}
		number := s.Number + 1
		first := edit{ID: NewID(), Time: time.Now().UTC()}
		first.Ops = []op{s.Settings.op(keptSetting, new(strconv.FormatUint(number, 10)))}
		won, err := c.write(ctx, number, &change{Format: Format, edit: edit{ID: NewID()}, Edits: []edit{first}})
		if err != nil {
			return err
		}
		if won {
			c.log.Info("every node has been upgraded, so the store has a new format", "format", Format)
		}
	}
}

// writeClusterRecord names the current key, so it must not be called while the store still needs another.
func (c *Catalog) writeClusterRecord(ctx context.Context) error {
	data, _ := json.Marshal(clusterRecord{Format: c.Snapshot().Format, Key: c.key.Fingerprint()})
	return store.Put(ctx, c.store, clusterRecordKey, data)
}
