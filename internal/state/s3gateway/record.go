package s3gateway

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
)

// The store holds small values with no metadata. So a file, and any value that is
// large, is a record that names chunks. A multipart upload is joined by writing one.
const (
	recordMagic = "hearth-record 1\n"
	chunkSize   = 4 << 20
	maxInline   = 16 << 10
	// MaxRecord is more than the record of the largest Durable Object takes.
	MaxRecord = 1 << 20
	// retireAfter lets a read that began before an overwrite finish.
	retireAfter = 10 * time.Minute
)

// Record describes a value.
type Record struct {
	Size     int64             `json:"size"`
	ETag     string            `json:"etag"`
	Modified time.Time         `json:"modified"`
	Headers  map[string]string `json:"headers,omitempty"`
	Inline   []byte            `json:"inline,omitempty"`
	Chunks   []Chunk           `json:"chunks,omitempty"`
}

// Chunk is a part of a value, in its account's folder "chunks/". It never changes.
type Chunk struct {
	ID   string `json:"id"`
	Size int64  `json:"size"`
	Sum  uint64 `json:"xxh3"`
}

// Key is the chunk's place below its account's folder.
func (c Chunk) Key() string { return "chunks/" + c.ID[:min(2, len(c.ID))] + "/" + c.ID }

// Holds reports whether the bytes are the chunk's.
func (c Chunk) Holds(data []byte) bool { return int64(len(data)) == c.Size && xxh3.Hash(data) == c.Sum }

// ParseRecord returns nil for a value that is stored as it is.
func ParseRecord(value []byte) (*Record, error) {
	text, ok := bytes.CutPrefix(value, []byte(recordMagic))
	if !ok {
		return nil, nil
	}
	r := new(Record)
	return r, json.Unmarshal(text, r)
}

// Adds reports whether the record's parts come to its size, and what it holds itself is whole.
func (r *Record) Adds() bool {
	size := int64(len(r.Inline))
	for _, c := range r.Chunks {
		size += c.Size
	}
	return size == r.Size && (r.Inline == nil || r.ETag == fmt.Sprintf(`"%x"`, md5.Sum(r.Inline)))
}

func (r *Record) encode() []byte {
	text, _ := json.Marshal(r)
	return append([]byte(recordMagic), text...)
}

// read returns what a key holds, as a record, and the store's tag.
func (b *Bucket) read(ctx context.Context, key string) (*Record, string, error) {
	value, tag, err := b.store.Get(ctx, key)
	if err != nil {
		return nil, "", err
	}
	r, err := ParseRecord(value)
	if r == nil {
		r = &Record{Size: int64(len(value)), ETag: tag, Inline: value}
	}
	return r, tag, err
}

// spool stores a body's chunks, and returns a record that nothing names yet.
func (b *Bucket) spool(ctx context.Context, body io.Reader, size int64, inline bool) (*Record, error) {
	r, sum := &Record{Size: size, Modified: time.Now().UTC()}, md5.New()
	buffer := make([]byte, min(size, chunkSize))
	for left := size; left > 0; left -= chunkSize {
		data := buffer[:min(left, chunkSize)]
		_, err := io.ReadFull(io.TeeReader(body, sum), data)
		if err == nil && inline && size <= maxInline {
			r.Inline = data
		} else if err == nil {
			chunk := Chunk{catalog.NewID(), int64(len(data)), xxh3.Hash(data)}
			r.Chunks = append(r.Chunks, chunk)
			err = store.Put(ctx, b.store, b.account+chunk.Key(), data)
		}
		if err != nil {
			b.discard(r.Chunks, 0)
			return nil, err
		}
	}
	r.ETag = `"` + hex.EncodeToString(sum.Sum(nil)) + `"`
	return r, nil
}

// commit makes a key hold a record, if the condition on its ETag holds.
func (b *Bucket) commit(ctx context.Context, key string, r *Record, only store.Condition) error {
	for {
		old, tag, err := b.read(ctx, key)
		condition := store.Condition(tag)
		switch absent := errors.Is(err, store.ErrNotFound); {
		case err != nil && !absent:
			return err
		case absent && (only == store.Anything || only == store.Nothing):
			old, condition = new(Record), store.Nothing
		case !absent && old.Modified.Equal(r.Modified) && old.ETag == r.ETag:
			return nil // The store took a write that it was sent twice.
		case absent || only != store.Anything && string(only) != old.ETag:
			return store.ErrConflict
		}
		if _, err = b.store.Write(ctx, key, r.encode(), condition); err == nil {
			b.discard(old.unlike(r), retireAfter)
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// unlike returns the chunks that another record does not share.
func (r *Record) unlike(other *Record) (chunks []Chunk) {
	shared := map[string]bool{}
	for _, c := range other.Chunks {
		shared[c.ID] = true
	}
	for _, c := range r.Chunks {
		if !shared[c.ID] {
			chunks = append(chunks, c)
		}
	}
	return chunks
}

// discard deletes chunks that nothing names. Those that it misses are collected.
func (b *Bucket) discard(chunks []Chunk, after time.Duration) {
	if s, account := b.store, b.account; len(chunks) > 0 {
		time.AfterFunc(after, func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			for _, c := range chunks {
				_ = s.Delete(ctx, account+c.Key())
			}
		})
	}
}

// send writes the bytes of a record from one offset up to another.
func (b *Bucket) send(ctx context.Context, w io.Writer, r *Record, from, to int64) error {
	if r.Chunks == nil {
		_, err := w.Write(r.Inline[min(from, int64(len(r.Inline))):min(to, int64(len(r.Inline)))])
		return err
	}
	for _, c := range r.Chunks {
		if from < c.Size && to > 0 {
			data, _, err := b.store.Get(ctx, b.account+c.Key())
			if err == nil && !c.Holds(data) {
				err = fmt.Errorf("%s is damaged", b.account+c.Key())
			}
			if err == nil {
				_, err = w.Write(data[max(from, 0):min(to, c.Size)])
			}
			if err != nil {
				return err
			}
		}
		from, to = from-c.Size, to-c.Size
	}
	return nil
}
