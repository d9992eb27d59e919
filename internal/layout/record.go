package layout

import (
	"bytes"
	"crypto/md5"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/zeebo/xxh3"
)

// The store holds small values with no metadata. So a file, and any value that is large, is
// kept as a record that names chunks.
const (
	recordMagic = "hearth-record 1\n"
	// MaxRecord is more than the record of the largest Durable Object takes.
	MaxRecord = 1 << 20
)

// Record describes a value. Its bytes are either Inline or in Chunks.
type Record struct {
	Size     int64             `json:"size"`
	ETag     string            `json:"etag"`
	Modified time.Time         `json:"modified"`
	Headers  map[string]string `json:"headers,omitempty"`
	Inline   []byte            `json:"inline,omitempty"`
	Chunks   []Chunk           `json:"chunks,omitempty"`
	// WasAt is the key that a retired record of a large KV value had.
	WasAt string `json:"was_at,omitempty"`
	// Upload is set in the first record of a multipart upload, from store format 2 on.
	Upload *Upload `json:"upload,omitempty"`
	// Deleted is set in a tombstone, which has nothing else. It is random, so that no two have one tag.
	Deleted string `json:"deleted,omitempty"`
}

// A tombstone takes the place of a deleted R2 object in a store on S3. The first write of an object
// has the condition that its key is absent. A try of that write which was given up can land late,
// and would bring the object back if the key were absent again.

// Tombstone returns a new one, as it is stored.
func Tombstone() []byte { return []byte(recordMagic + `{"deleted":"` + rand.Text()[:16] + `"}`) }

// TombstoneSize tells tombstones apart in a listing of files, as every other record is longer.
const TombstoneSize = int64(len(recordMagic) + len(`{"deleted":""}`) + 16)

// Upload names a multipart upload. Key is the store's for the value that it will make.
type Upload struct {
	Key string `json:"key"`
	ID  string `json:"id"`
	// Only must hold when the upload is completed.
	Only Condition `json:"only,omitzero"`
}

// ChunkSize is about the most that a chunk has.
const ChunkSize = 4 << 20

// Chunk is a part of a value, in its account's folder "chunks/". It never changes.
type Chunk struct {
	ID   string `json:"id"`
	Size int64  `json:"size"`
	Sum  uint64 `json:"xxh3"`
	// Plain is set in a snapshot: it is a hash of what the chunk inflates to. Such a chunk may
	// be in several snapshots of its object.
	Plain string `json:"plain,omitempty"`
}

// NewChunk describes the bytes as a chunk.
func NewChunk(id string, data []byte) Chunk {
	return Chunk{ID: id, Size: int64(len(data)), Sum: xxh3.Hash(data)}
}

// Key is the chunk's place below its account's folder.
func (c Chunk) Key() string { return "chunks/" + c.ID[:min(2, len(c.ID))] + "/" + c.ID }

// Matches reports whether the bytes are the chunk's.
func (c Chunk) Matches(data []byte) bool {
	return int64(len(data)) == c.Size && xxh3.Hash(data) == c.Sum
}

// IsRecord reports whether a stored value would be read as a record.
func IsRecord(value []byte) bool { return bytes.HasPrefix(value, []byte(recordMagic)) }

// ParseRecord returns nil for a value that is stored as it is.
func ParseRecord(value []byte) (*Record, error) {
	if !IsRecord(value) {
		return nil, nil
	}
	r := new(Record)
	return r, json.Unmarshal(value[len(recordMagic):], r)
}

// Encode returns the record as it is stored.
func (r *Record) Encode() []byte {
	text, _ := json.Marshal(r)
	return append([]byte(recordMagic), text...)
}

// Valid reports whether the record's parts add up to its size, and its inline bytes match its ETag.
func (r *Record) Valid() bool {
	size := int64(len(r.Inline))
	for _, c := range r.Chunks {
		size += c.Size
	}
	return size == r.Size && (r.Inline == nil || r.ETag == fmt.Sprintf(`"%x"`, md5.Sum(r.Inline)))
}

// SharesChunks reports whether other records may name some of its chunks.
func (r *Record) SharesChunks() bool {
	return slices.ContainsFunc(r.Chunks, func(c Chunk) bool { return c.Plain != "" })
}
