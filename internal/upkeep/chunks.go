package upkeep

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// To know which chunks are in use, every record of an account must have been read. So that each
// is read only once, a collection leaves an index of what it found, for the next.

const (
	indexFolder = "chunk-index/"
	indexFormat = 1
	// settledAfter is how old a record must be to go into the index. Stores date a write to the
	// second, or by its start, so a younger one could yet be replaced by one that is listed alike.
	settledAfter = time.Hour
)

// chunkIndex has the IDs of the chunks that each record names, by the record's fingerprint. It is stored as gzipped JSON.
type chunkIndex struct {
	Format  int                 `json:"format"`
	Records map[string][]string `json:"records"`
}

// fingerprint changes when an entry is written.
func fingerprint(e store.Entry) string {
	sum := sha256.Sum256(fmt.Append(nil, e.Key, " ", e.Size, " ", e.Modified.UnixNano()))
	return base64.RawURLEncoding.EncodeToString(sum[:16])
}

func indexKey(account string) string { return indexFolder + account + ".json.gz" }

// readIndex returns an empty one in place of any that it cannot read, which only costs time.
func (c *collector) readIndex(ctx context.Context, account string) (index chunkIndex) {
	packed, _, _ := c.Get(ctx, indexKey(account))
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return chunkIndex{}
	}
	text, err := io.ReadAll(zip)
	if err != nil || json.Unmarshal(text, &index) != nil || index.Format != indexFormat {
		return chunkIndex{}
	}
	return index
}

func (c *collector) writeIndex(ctx context.Context, account string, index chunkIndex) error {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(zip).Encode(index), zip.Close()); err != nil {
		return err
	}
	return store.Put(ctx, c, indexKey(account), packed.Bytes())
}

// collectChunks deletes those of an account's old chunks that no record names.
func (c *collector) collectChunks(ctx context.Context, account string, old []store.Entry, now time.Time) error {
	if len(old) == 0 {
		return nil
	}
	named := map[string]bool{}
	if err := c.markAccount(ctx, account, now, func(_ store.Entry, chunk string) { named[chunk] = true }); err != nil {
		return err
	}
	return c.delete(ctx, slices.DeleteFunc(old, func(e store.Entry) bool { return named[path.Base(e.Key)] }))
}

// markAccount calls named for each chunk of each of an account's records, one call at a time.
func (c *collector) markAccount(ctx context.Context, account string, now time.Time, named func(record store.Entry, chunk string)) error {
	// Any longer, and a retired record that it needs could be gone before it is read.
	ctx, cancel := context.WithTimeout(ctx, retiredLife/2)
	defer cancel()
	known := c.readIndex(ctx, account)
	next := chunkIndex{Format: indexFormat, Records: map[string][]string{}}
	mark := func(ctx context.Context, e store.Entry) (err error) {
		id := fingerprint(e)
		chunks, found := known.Records[id]
		if !found {
			if chunks, err = c.readChunks(ctx, e.Key); err != nil {
				return err
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, chunk := range chunks {
			named(e, chunk)
		}
		if now.Sub(e.Modified) > settledAfter {
			next.Records[id] = chunks
		}
		return nil
	}
	// A completion moves chunks from an upload to a record, so uploads are read first. An object's
	// snapshot takes chunks over from one that is then retired, so those are read last.
	for _, area := range []string{"uploads/", "files/", "objects/", "retired/"} {
		records, err := list(ctx, c, stateKey{account: account}.folder()+area, mayBeRecord)
		if err == nil {
			err = each(ctx, records, "Reading records", c.progress, mark)
		}
		if err != nil {
			return err
		}
	}
	return c.writeIndex(ctx, account, next)
}

var errDamagedRecord = errors.New("is damaged")

// readChunks returns the IDs of the chunks that the record at key names.
func (c *collector) readChunks(ctx context.Context, key string) ([]string, error) {
	chunks := []string{}
	value, _, err := c.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return chunks, nil
	}
	if err != nil {
		return nil, err
	}
	record, err := layout.ParseRecord(value)
	if err != nil || record == nil && parseStateKey(key).area == "files" {
		return nil, fmt.Errorf("no chunk of its account is collected while %s %w. Run: hearth store check", key, errDamagedRecord)
	}
	if record != nil {
		for _, chunk := range record.Chunks {
			chunks = append(chunks, chunk.ID)
		}
	}
	return chunks, nil
}
