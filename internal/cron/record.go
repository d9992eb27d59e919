package cron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cron/ticks"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const recordFormat = 1

// storedRecord is a Worker's record in the store.
type storedRecord struct {
	Format int `json:"format"`
	// Serial counts the writes. No value then recurs, and a write that was delayed cannot land on a later one.
	Serial uint64 `json:"serial"`
	ticks.Record
	// unchanged is the condition for the next write.
	unchanged store.Condition
}

// readRecord returns an empty record if the store has none.
func readRecord(ctx context.Context, s store.Store, key string) (*storedRecord, error) {
	value, tag, err := s.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return &storedRecord{Format: recordFormat, unchanged: store.Nothing}, nil
	}
	if err != nil {
		return nil, err
	}
	r := &storedRecord{unchanged: store.Condition(tag)}
	if json.Unmarshal(value, r) != nil || r.Format != recordFormat {
		return nil, fmt.Errorf("the store's %s is damaged, or from a later release. Upgrade this node, or delete the file", key)
	}
	return r, nil
}

func (r *storedRecord) write(ctx context.Context, s store.Store, key string) error {
	r.Serial++
	value, _ := json.Marshal(r)
	_, err := s.Write(ctx, key, value, r.unchanged)
	return err
}

// Read returns what the store has of a Worker's ticks.
func Read(ctx context.Context, s store.Store, w *catalog.Worker) (*ticks.Record, error) {
	r, err := readRecord(ctx, s, layout.TicksKey(w))
	if err != nil {
		return nil, err
	}
	return &r.Record, nil
}
