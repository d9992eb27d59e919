package catalog

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/store"
)

const (
	minCheckpointEvery = 256
	// usualPackedRow is about how many bytes of a checkpoint a row takes.
	usualPackedRow = 100
	// compactPause is the least time between two looks at whether a checkpoint is overdue. Each change calls for one.
	compactPause = time.Second
)

// checkpointEvery spaces checkpoints by the catalog's size, so that their cost for each change stays level.
func checkpointEvery(rows int) uint64 { return max(minCheckpointEvery, uint64(rows/64)) }

// keepCompact writes a checkpoint whenever one is overdue, and then trims the log, until ctx ends.
func (c *Catalog) keepCompact(ctx context.Context) {
	for {
		select {
		case <-c.overdue:
		case <-ctx.Done():
			return
		}
		err := c.compact(ctx)
		if err != nil && ctx.Err() == nil {
			c.log.Warn("cannot write a checkpoint or trim the log; nodes will start more slowly", "error", err)
		}
		select {
		case <-time.After(compactPause):
		case <-ctx.Done():
		}
	}
}

func (c *Catalog) compact(ctx context.Context) error {
	s := c.Snapshot()
	every := checkpointEvery(s.size())
	// The home does it. Should that fail to, so does any other.
	if peers := c.peers.Load(); peers != nil && !(*peers).IsHome() {
		every *= 4
	}
	if s.Number < c.checkpointed.Load()+every {
		return nil
	}
	keys, err := store.List(ctx, c.store, checkpointFolder)
	if err != nil {
		return err
	}
	var last uint64
	if len(keys) > 0 {
		last, _ = strconv.ParseUint(strings.TrimSuffix(path.Base(keys[len(keys)-1]), ".jsonl.gz"), 10, 64)
		c.checkpointed.Store(last)
	}
	if s.Number < last+every {
		return nil
	}
	if err := c.writeCheckpoint(ctx, s); err != nil {
		return err
	}
	// Both checkpoints that are kept stay at or above the floor.
	return c.trim(ctx, last)
}

// A checkpoint is gzipped JSON lines: this head, then an op for each row.
type checkpointHead struct {
	Format int    `json:"format"`
	Number uint64 `json:"number"`
}

func checkpointKey(number uint64) string {
	return fmt.Sprintf("%s%016d.jsonl.gz", checkpointFolder, number)
}

func (s *Snapshot) checkpoint(format int) ([]byte, error) {
	var packed bytes.Buffer
	// A buffer that doubles would at last take three times the room.
	packed.Grow(s.size() * usualPackedRow)
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	lines := json.NewEncoder(zip)
	err := lines.Encode(checkpointHead{Format: format, Number: s.Number})
	for o := range s.dump() {
		err = errors.Join(err, lines.Encode(o))
	}
	err = errors.Join(err, zip.Close())
	return packed.Bytes(), err
}

func (c *Catalog) writeCheckpoint(ctx context.Context, s *Snapshot) error {
	packed, err := s.checkpoint(Format)
	if err == nil {
		err = store.Create(ctx, c.store, checkpointKey(s.Number), packed)
	}
	if err != nil && !errors.Is(err, store.ErrConflict) {
		return err
	}
	c.checkpointed.Store(s.Number)
	keys, err := store.List(ctx, c.store, checkpointFolder)
	for _, old := range keys[:max(len(keys)-2, 0)] {
		err = errors.Join(err, c.store.Delete(ctx, old))
	}
	return err
}

// readCheckpoint returns the newest checkpoint that is whole. The log and its archive have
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
				c.checkpointed.Store(s.Number)
				return s, nil
			}
		}
		c.log.Warn("skipping a checkpoint", "key", key, "error", err)
	}
	return NewSnapshot(), nil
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
	s := NewSnapshot()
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
