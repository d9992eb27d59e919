package catalog

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/store"
)

// The log is trimmed from its start. Its changes up to the floor are in the archive, which is the
// audit log, and may be absent from the log itself.
//
// A node that slept through a trim would take a freed number for the log's end, and write there. So
// whoever has written or read a change then reads the floor, and trusts the change only if it is above that.

const (
	floorKey      = "catalog/floor.json"
	archiveFolder = "catalog/archive/"
	// segmentLength is how many changes one file of the archive has. The floor is a multiple of it.
	segmentLength = 1000
)

type floorRecord struct {
	Format int    `json:"format"`
	Number uint64 `json:"number"`
}

// readFloor also returns the condition for raising it.
func (c *Catalog) readFloor(ctx context.Context) (uint64, store.Condition, error) {
	data, tag, err := c.store.Get(ctx, floorKey)
	if errors.Is(err, store.ErrNotFound) {
		return 0, store.Nothing, nil
	}
	var floor floorRecord
	if err == nil {
		err = decode("the store's "+floorKey, data, &floor)
	}
	return floor.Number, store.Condition(tag), err
}

// segmentKey is that of the file that has a change. It is gzipped JSON lines, a change in each.
func segmentKey(number uint64) string {
	return fmt.Sprintf("%s%016d.jsonl.gz", archiveFolder, (number-1)/segmentLength*segmentLength+1)
}

// readArchive returns the changes from first to the end of its segment.
func (c *Catalog) readArchive(ctx context.Context, first uint64) ([]*change, error) {
	key := segmentKey(first)
	packed, _, err := c.store.Get(ctx, key)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", key, err)
	}
	changes, err := parseSegment(packed)
	if err != nil {
		return nil, fmt.Errorf("the store's %s cannot be read: %w", key, err)
	}
	return changes[(first-1)%segmentLength:], nil
}

func parseSegment(packed []byte) ([]*change, error) {
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	lines := json.NewDecoder(zip)
	changes := make([]*change, segmentLength)
	for i := range changes {
		changes[i] = new(change)
		if err := lines.Decode(&changes[i].stored); err != nil {
			return nil, err
		}
		if err := decode("a change", changes[i].stored, changes[i]); err != nil {
			return nil, err
		}
	}
	// The checksum is at the end.
	_, err = io.Copy(io.Discard, zip)
	return changes, err
}

// readPast returns changes that this node has applied: first, up to count that follow it, but none of a later segment.
func (c *Catalog) readPast(ctx context.Context, first, count uint64) ([]*change, error) {
	count = min(count, segmentLength-(first-1)%segmentLength)
	changes, readErr := c.readLog(ctx, first, count)
	floor, _, err := c.readFloor(ctx)
	switch {
	case err != nil:
		return nil, err
	case floor >= first:
		changes, err = c.readArchive(ctx, first)
		return changes[:min(uint64(len(changes)), count)], err
	case readErr == nil && uint64(len(changes)) < count:
		return nil, fmt.Errorf("%s is missing", changeKey(first+uint64(len(changes))))
	}
	return changes, readErr
}

// trim raises the floor by whole segments, at most to a checkpoint. Several nodes may do it at once.
func (c *Catalog) trim(ctx context.Context, checkpoint uint64) error {
	for {
		floor, unchanged, err := c.readFloor(ctx)
		if err != nil {
			return err
		}
		// Deleting stays a segment behind the floor, for readers that read the two side by side.
		if err := c.deleteThrough(ctx, floor-min(floor, segmentLength)); err != nil {
			return err
		}
		if floor+segmentLength > checkpoint {
			return nil
		}
		if err := c.archive(ctx, floor+1); err != nil {
			return err
		}
		data, _ := json.Marshal(floorRecord{Format: floorFormat, Number: floor + segmentLength})
		if _, err := c.store.Write(ctx, floorKey, data, unchanged); errors.Is(err, store.ErrConflict) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (c *Catalog) archive(ctx context.Context, first uint64) error {
	changes, err := c.readPast(ctx, first, segmentLength)
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	lines := json.NewEncoder(zip)
	for _, next := range changes {
		err = errors.Join(err, lines.Encode(next.stored))
	}
	if err = errors.Join(err, zip.Close()); err != nil {
		return err
	}
	if err := store.Create(ctx, c.store, segmentKey(first), packed.Bytes()); !errors.Is(err, store.ErrConflict) {
		return err
	}
	return nil
}

// deleteThrough deletes the log's changes up to one, and with them any that were written into the gap.
func (c *Catalog) deleteThrough(ctx context.Context, last uint64) error {
	if last == 0 {
		return nil
	}
	var deletes errgroup.Group
	deletes.SetLimit(readAtOnce / 4)
	for entry, err := range store.All(ctx, c.store, logFolder) {
		number := numberOfChange(entry.Key)
		if err != nil || number > last {
			return errors.Join(err, deletes.Wait())
		}
		if number > 0 {
			deletes.Go(func() error { return c.store.Delete(ctx, entry.Key) })
		}
	}
	return deletes.Wait()
}
