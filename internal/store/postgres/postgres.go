// Package postgres is a store in one table of a PostgreSQL database, with its large values in an S3 bucket if it has one.
//
// It keeps no state in a session, so it works through a pooler that shares connections by transaction.
//
//	postgres.go  the store's methods
//	table.go     the table, and the statements on it
//	connect.go   connections, and which failures are worth another try
//	commit.go    how writes that arrive together share a transaction
//	bucket.go    large values
//	server.go    what the server must be like
package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/retry"
)

// LongestKey is the most bytes that a key may have. An entry of PostgreSQL's index takes up to 2,704.
const LongestKey = 2600

// waitKey is written only in order to wait for a commit.
const waitKey = ".wait"

// Store implements store.Backend.
type Store struct {
	table       table
	connections *connections
	committer   *committer
	// bucket is nil while the store is not known to have one.
	bucket atomic.Pointer[bucket]
}

// Open connects to postgres://user@host/database. With create, it makes the table if there is none.
// No error has the URL's password.
func Open(ctx context.Context, url string, create bool) (_ *Store, err error) {
	connections, tableName, err := connect(url)
	if err != nil {
		return nil, err
	}
	s := &Store{table: newTable(tableName), connections: connections}
	s.committer = &committer{connections: connections, table: &s.table}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if err := s.checkServer(ctx, create); err != nil {
		return nil, err
	}
	return s, s.openBucket(ctx)
}

// Close ends the store's connections.
func (s *Store) Close() { s.connections.close() }

// A tag is new for each write, and so names the write as well as the value.
func quoted(tag string) string { return `"` + tag + `"` }

func unquoted(tag string) string { return strings.Trim(tag, `"`) }

// row is a key's, as Get reads it. If object is set, the value is in the bucket under that name.
type row struct {
	value       []byte
	tag, object pgtype.Text
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string) ([]byte, string, error) {
	var gone pgtype.Text
	for {
		r, err := s.readRow(ctx, key)
		switch {
		case err != nil:
			return nil, "", err
		case !r.tag.Valid:
			return nil, "", store.ErrNotFound
		case !r.object.Valid:
			return r.value, quoted(r.tag.String), nil
		case r.object == gone:
			return nil, "", fmt.Errorf("%w: the bucket lacks %s, which is that of %s", store.ErrLost, gone.String, key)
		}
		value, err := s.readObject(ctx, r.object.String)
		if !errors.Is(err, store.ErrNotFound) {
			return value, quoted(r.tag.String), err
		}
		// The key may have been deleted since its row was read.
		gone = r.object
	}
}

func (s *Store) readRow(ctx context.Context, key string) (row, error) {
	fields := func(r *row) []any { return []any{&r.value, &r.tag, &r.object} }
	rows, err := read(ctx, s.connections, retry.Patience, fields, s.table.get, []byte(key))
	if err != nil {
		return row{}, err
	}
	return rows[0], nil
}

// listed is a row as Scan reads it. Its key is nil if there are none.
type listed struct {
	key      []byte
	size     pgtype.Int8
	modified pgtype.Timestamptz
	tag      pgtype.Text
}

// Scan implements store.Store.
func (s *Store) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	return s.list(ctx, s.table.scan, prefix, after, limit)
}

// Skim implements store.Skimmer.
func (s *Store) Skim(ctx context.Context, prefix, after, delimiter string, limit int) ([]store.Entry, error) {
	return s.list(ctx, s.table.skim, prefix, after, limit, []byte(delimiter), len(prefix))
}

// list takes a statement whose first parameters are a range of keys and a limit.
func (s *Store) list(ctx context.Context, statement, prefix, after string, limit int, more ...any) (entries []store.Entry, _ error) {
	from := max(prefix, after+"\x00")
	// No key has this byte, which UTF-8 does not use.
	to := prefix + "\xff"
	fields := func(r *listed) []any { return []any{&r.key, &r.size, &r.modified, &r.tag} }
	rows, err := read(ctx, s.connections, retry.ListPatience, fields, statement, append([]any{[]byte(from), []byte(to), limit}, more...)...)
	for _, r := range rows {
		if r.key != nil {
			entries = append(entries, store.Entry{Key: string(r.key), Size: r.size.Int64, Modified: r.modified.Time, Tag: r.tag.String})
		}
	}
	return entries, err
}

// Write implements store.Store. A further try takes the write's own tag for a condition that holds. So a write whose
// answer was lost is committed again, and not merely found: the server may show it before a standby has it.
func (s *Store) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	if len(key) > LongestKey {
		return "", fmt.Errorf("a key has %d bytes; the limit is %d", len(key), LongestKey)
	}
	tag := rand.Text()
	object, err := s.writeObject(ctx, tag, value)
	if err != nil {
		return "", err
	}
	inRow := value
	if object.Valid {
		inRow = nil
	}
	c := change{key: key, size: len(inRow), sql: s.table.put, arguments: []any{[]byte(key), inRow, object, len(value), tag}}
	switch only {
	case store.Anything:
	case store.Nothing:
		c.sql = s.table.create
	default:
		c.sql = s.table.swap
		c.arguments = append(c.arguments, unquoted(string(only)))
	}
	next := store.FollowUpOf(ctx)
	if next != nil {
		c.thenRead = next.Key
	}
	done, err := s.apply(ctx, retry.Patience, c)
	if err == nil && done.isRepeat && object.Valid {
		// An earlier try's row may have been deleted, and the object with it.
		_, err = s.writeObject(ctx, tag, value)
	}
	if err == nil && done.read.tag.Valid {
		*next = store.FollowUp{Key: next.Key, IsRead: true, Value: done.read.value, Tag: quoted(done.read.tag.String)}
	}
	if err == nil {
		return quoted(tag), nil
	}
	if errors.Is(err, store.ErrConflict) && !errors.Is(err, store.ErrMaybeWritten) {
		s.deleteObject(ctx, object)
	}
	return "", err
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, key string) error {
	err := s.remove(ctx, change{key: key, sql: s.table.delete, arguments: []any{[]byte(key)}})
	if errors.Is(err, store.ErrConflict) {
		// The row may be gone by a delete that no standby has yet. A commit that writes anything waits for that too.
		return store.Put(ctx, s, waitKey, nil)
	}
	return err
}

// DeleteIf implements store.Backend.
func (s *Store) DeleteIf(ctx context.Context, key, tag string) error {
	return s.remove(ctx, change{key: key, sql: s.table.deleteIf, arguments: []any{[]byte(key), unquoted(tag)}})
}

func (s *Store) remove(ctx context.Context, c change) error {
	done, err := s.apply(ctx, retry.DeletePatience, c)
	if err == nil {
		s.deleteObject(ctx, done.object)
	}
	return err
}

// apply commits a change. One that met no row is a conflict.
func (s *Store) apply(ctx context.Context, patience time.Duration, c change) (last outcome, _ error) {
	unsure, err := retry.Do(ctx, patience, c.size, func(ctx context.Context, _ func()) (retry.Ending, error) {
		last = s.committer.commit(ctx, c)
		return last.ending, last.err
	})
	last.isRepeat = unsure
	switch {
	case err != nil || last.hasChanged:
		return last, err
	case unsure:
		return last, store.ErrMaybeWritten
	}
	return last, store.ErrConflict
}
