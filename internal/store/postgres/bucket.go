package postgres

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/retry"
	"github.com/hearth-workers/hearth/internal/store/s3"
)

// A large value is put in the bucket under a new name, and then its row is written with that name. So an object
// never changes, the row alone decides which write has won, and the bucket needs no conditional writes.

const (
	// maxInTable is the most bytes that a value has in the table, if there is a bucket.
	maxInTable = 256 << 10
	// bucketKey has the bucketRecord.
	bucketKey = ".bucket"
	// A marker is an empty object, by which a folder is known. Its name is this, and the record's Moves.
	markerPrefix = "hearth-"
)

// bucketRecord is how the table names its bucket.
type bucketRecord struct {
	URL string `json:"url"`
	// Folder is random, so that two stores which are given one bucket leave each other's objects alone.
	Folder string `json:"folder"`
	// Moves counts the changes of URL. A bucket that the folder was moved from lacks the marker for the last.
	Moves int `json:"moves"`
}

type bucket struct {
	store.Store
	url, folder, marker string
	// isChecked is set once the marker has been found.
	isChecked atomic.Bool
}

func (r bucketRecord) open(ctx context.Context) (*bucket, error) {
	opened, err := s3.Open(ctx, r.URL)
	return &bucket{Store: opened, url: r.URL, folder: r.Folder + "/", marker: fmt.Sprint(r.Folder, "/", markerPrefix, r.Moves)}, err
}

// readBucketRecord also returns the condition for replacing the record, which is store.Nothing if there is none.
func (s *Store) readBucketRecord(ctx context.Context) (record bucketRecord, unchanged store.Condition, _ error) {
	stored, tag, err := s.Get(ctx, bucketKey)
	if errors.Is(err, store.ErrNotFound) {
		return record, store.Nothing, nil
	}
	if err == nil && json.Unmarshal(stored, &record) != nil {
		err = fmt.Errorf("the row %s is damaged", bucketKey)
	}
	return record, store.Condition(tag), err
}

// openBucket opens the bucket that the table names, if any.
func (s *Store) openBucket(ctx context.Context) error {
	record, unchanged, err := s.readBucketRecord(ctx)
	if err != nil || unchanged == store.Nothing {
		return err
	}
	opened, err := record.open(ctx)
	if err == nil {
		s.bucket.Store(opened)
	}
	return err
}

// UseBucket makes the table name s3://bucket/prefix. If it has named another, this one must have a copy of that one's folder.
func (s *Store) UseBucket(ctx context.Context, url string) error {
	if !strings.HasPrefix(strings.ToLower(url), "s3://") {
		return errors.New("it takes s3://bucket/prefix")
	}
	if opened := s.bucket.Load(); opened != nil && opened.url == url {
		return nil
	}
	for {
		record, unchanged, err := s.readBucketRecord(ctx)
		if err == nil && record.URL != url {
			record.URL = url
			err = s.recordBucket(ctx, record, unchanged)
		}
		if err == nil {
			return s.openBucket(ctx)
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func (s *Store) recordBucket(ctx context.Context, record bucketRecord, only store.Condition) error {
	if only == store.Nothing {
		record.Folder = rand.Text()
	} else {
		copied, err := record.open(ctx)
		if err == nil {
			err = copied.check(ctx)
		}
		if err != nil {
			return err
		}
		record.Moves++
	}
	b, err := record.open(ctx)
	if err == nil {
		err = store.Put(ctx, b, b.marker, nil)
	}
	if err == nil {
		encoded, _ := json.Marshal(record)
		_, err = s.Write(ctx, bucketKey, encoded, only)
	}
	return err
}

func (b *bucket) check(ctx context.Context) error {
	_, _, err := b.Get(ctx, b.marker)
	if errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("the bucket lacks %s, so it has no current copy of this store's large values. "+
			"Check AWS_ENDPOINT_URL. To change buckets, stop the nodes and copy that folder first", b.marker)
	}
	b.isChecked.Store(err == nil)
	return err
}

// CheckBucket fails unless the store's bucket can be read, if it has one.
func (s *Store) CheckBucket(ctx context.Context) (hasBucket bool, _ error) {
	b := s.bucket.Load()
	if b == nil {
		return false, nil
	}
	return true, b.check(ctx)
}

// writeObject puts a value in the bucket, if it belongs there.
func (s *Store) writeObject(ctx context.Context, name string, value []byte) (object pgtype.Text, _ error) {
	b := s.bucket.Load()
	if b == nil || len(value) <= maxInTable {
		return object, nil
	}
	// A node with the wrong endpoint could find a bucket of the same name, which no other node reads.
	if !b.isChecked.Load() {
		if err := b.check(ctx); err != nil {
			return object, err
		}
	}
	return pgtype.Text{String: name, Valid: true}, store.Put(ctx, b, b.folder+name, value)
}

func (s *Store) readObject(ctx context.Context, name string) ([]byte, error) {
	// Another node may have given the store its bucket since this one started.
	if s.bucket.Load() == nil {
		if err := s.openBucket(ctx); err != nil {
			return nil, err
		}
	}
	b := s.bucket.Load()
	if b == nil {
		return nil, fmt.Errorf("%w: the table has no row %s to name its bucket", store.ErrLost, bucketKey)
	}
	value, _, err := b.Get(ctx, b.folder+name)
	return value, err
}

// deleteObject is for one that no row names. If it fails, DeleteLeftovers finds the object.
func (s *Store) deleteObject(ctx context.Context, object pgtype.Text) {
	if b := s.bucket.Load(); b != nil && object.Valid {
		_ = b.Delete(ctx, b.folder+object.String)
	}
}

// DeleteLeftovers implements store.Backend. Those are the objects of writes that failed, and of values that were replaced.
func (s *Store) DeleteLeftovers(ctx context.Context, before time.Time) error {
	const page = 1000
	b := s.bucket.Load()
	for after := ""; b != nil; {
		entries, err := b.Scan(ctx, b.folder, after, page)
		if err != nil {
			return err
		}
		var old []string
		for _, e := range entries {
			after = e.Key
			if name := strings.TrimPrefix(e.Key, b.folder); !strings.HasPrefix(name, markerPrefix) && e.Modified.Before(before) {
				old = append(old, name)
			}
		}
		if err := s.deleteUnnamed(ctx, b, old); err != nil || len(entries) < page {
			return err
		}
	}
	return nil
}

// deleteUnnamed deletes those of the objects that no row names.
func (s *Store) deleteUnnamed(ctx context.Context, b *bucket, names []string) error {
	fields := func(name *pgtype.Text) []any { return []any{name} }
	unnamed, err := read(ctx, s.connections, retry.ListPatience, fields, s.table.unnamed, names)
	for _, name := range unnamed {
		if err == nil && name.Valid {
			err = b.Delete(ctx, b.folder+name.String)
		}
	}
	return err
}
