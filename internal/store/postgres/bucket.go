package postgres

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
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
	// bucketKey has the bucketRecord. No key of a store begins with a dot, and listings leave this one out.
	bucketKey = ".bucket"
	// markerName is that of an empty object, by which a folder is known after it has been moved.
	markerName = "hearth"
)

// bucketRecord is how the table names its bucket.
type bucketRecord struct {
	URL string `json:"url"`
	// Folder is random, so that two stores which are given one bucket leave each other's objects alone.
	Folder string `json:"folder"`
}

type bucket struct {
	store.Store
	folder string
}

func (r bucketRecord) open(ctx context.Context) (*bucket, error) {
	opened, err := s3.Open(ctx, r.URL)
	return &bucket{Store: opened, folder: r.Folder + "/"}, err
}

// openBucket opens the bucket that the table names. If url is set, it first makes the table name that one.
func (s *Store) openBucket(ctx context.Context, url string) error {
	if url != "" && !strings.HasPrefix(strings.ToLower(url), "s3://") {
		return errors.New("--bucket takes s3://bucket/prefix")
	}
	var record bucketRecord
	stored, tag, err := s.Get(ctx, bucketKey)
	only := store.Condition(tag)
	switch isAbsent := errors.Is(err, store.ErrNotFound); {
	case isAbsent && url == "":
		return nil
	case isAbsent:
		record.Folder = rand.Text()
		only = store.Nothing
	case err != nil:
		return err
	case json.Unmarshal(stored, &record) != nil:
		return fmt.Errorf("the row %s is damaged", bucketKey)
	}
	if url != "" && url != record.URL {
		record.URL = url
		err := s.recordBucket(ctx, record, only)
		if errors.Is(err, store.ErrConflict) {
			return s.openBucket(ctx, url)
		}
		if err != nil {
			return err
		}
	}
	opened, err := record.open(ctx)
	if err == nil {
		s.bucket.Store(opened)
	}
	return err
}

// recordBucket marks the folder of a store's first bucket. A later bucket must have that folder already.
func (s *Store) recordBucket(ctx context.Context, record bucketRecord, only store.Condition) error {
	b, err := record.open(ctx)
	if err == nil && only == store.Nothing {
		err = store.Put(ctx, b, b.folder+markerName, nil)
	}
	if err == nil {
		err = b.check(ctx)
	}
	if err != nil {
		return fmt.Errorf("--bucket: %w", err)
	}
	encoded, _ := json.Marshal(record)
	_, err = s.Write(ctx, bucketKey, encoded, only)
	return err
}

func (b *bucket) check(ctx context.Context) error {
	_, _, err := b.Get(ctx, b.folder+markerName)
	if errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("the bucket lacks the folder %s, which has this store's large values. "+
			"Check AWS_ENDPOINT_URL. To change buckets, stop the nodes and copy that folder first", b.folder)
	}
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
	return pgtype.Text{String: name, Valid: true}, store.Put(ctx, b, b.folder+name, value)
}

func (s *Store) readObject(ctx context.Context, name string) ([]byte, error) {
	// Another node may have given the store its bucket since this one started.
	if s.bucket.Load() == nil {
		if err := s.openBucket(ctx, ""); err != nil {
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
			if name := strings.TrimPrefix(e.Key, b.folder); name != markerName && e.Modified.Before(before) {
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
