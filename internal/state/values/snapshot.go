package values

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"net/http"
	"time"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// workerd writes a whole snapshot of an object each time that a new host opens it, even to
// read one row. A snapshot is gzip, in which one changed byte changes all that follow. So the node
// inflates it, cuts it into pieces, and deflates each by itself. A piece that the object's last snapshot
// also has is not stored again. The chunks, one after another, are still a gzip file.

const (
	// MinShared is the size up to which a snapshot is not worth that.
	MinShared = 1 << 20
	// firstPiece is short, as it has the snapshot's header, which always differs.
	firstPiece = 64 << 10
	// maxPieces keeps a record below layout.MaxRecord. It allows 27 GiB.
	maxPieces = 7000
)

var (
	// gzipHeader says: deflate, no name, no time.
	gzipHeader = []byte{0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff}
	// finalBlock is an empty stored block that ends a deflate stream.
	finalBlock = []byte{1, 0, 0, 0xff, 0xff}
)

// newestSnapshot returns the record of the first in a folder, or an empty one.
func (v *View) newestSnapshot(ctx context.Context, folder string) (*layout.Record, error) {
	newest, err := v.store.Scan(ctx, folder, "", 1)
	if err != nil || len(newest) == 0 || newest[0].Size > layout.MaxRecord {
		return new(layout.Record), err
	}
	record, _, err := v.Read(ctx, newest[0].Key)
	if errors.Is(err, store.ErrNotFound) {
		return new(layout.Record), nil
	}
	return record, err
}

// StoreSnapshot is Store for a snapshot of the object whose others are in a folder. Should the newest of
// those be deleted meanwhile, its retired record keeps the shared chunks for far longer than this may take.
func (v *View) StoreSnapshot(ctx context.Context, body io.Reader, folder string) (*layout.Record, error) {
	earlier, err := v.newestSnapshot(ctx, folder)
	if err != nil {
		return nil, err
	}
	record := &layout.Record{Modified: time.Now().UTC(), ETag: `"` + catalog.NewID() + `"`}
	plain, err := gzip.NewReader(body)
	if err != nil {
		return nil, Refusal(http.StatusBadRequest, "InvalidArgument", "A snapshot must be gzip.")
	}
	known := map[string]layout.Chunk{}
	for _, chunk := range earlier.Chunks {
		known[chunk.Plain] = chunk
	}

	writes := v.beginWrites(ctx)
	var chunks []*layout.Chunk
	add := func(fill func(*layout.Chunk) error) {
		chunk := new(layout.Chunk)
		chunks = append(chunks, chunk)
		writes.do(func() error { return fill(chunk) })
	}
	var checksum, size uint32 // gzip keeps the size's low bits.
	for length, ended := firstPiece, false; !ended && writes.ctx.Err() == nil; length = layout.ChunkSize {
		piece, err := readPiece(plain, length)
		ended = len(piece) < length
		checksum = crc32.Update(checksum, crc32.IEEETable, piece)
		size += uint32(len(piece))
		switch {
		case err != nil:
			writes.fail(ErrIncomplete)
		case len(chunks) == maxPieces:
			writes.fail(Refusal(http.StatusBadRequest, "EntityTooLarge", "The snapshot has over %d pieces.", maxPieces))
		case len(chunks) == 0:
			add(func(c *layout.Chunk) error { return v.storePiece(writes.ctx, c, deflate(gzipHeader, piece)) })
		default:
			add(func(c *layout.Chunk) error { return v.shareOrStore(writes.ctx, c, piece, known) })
		}
	}
	trailer := binary.LittleEndian.AppendUint32(bytes.Clone(finalBlock), checksum)
	trailer = binary.LittleEndian.AppendUint32(trailer, size)
	add(func(c *layout.Chunk) error { return v.storePiece(writes.ctx, c, trailer) })

	err = writes.wait()
	for _, chunk := range chunks {
		record.Chunks = append(record.Chunks, *chunk)
		record.Size += chunk.Size
	}
	return record, err
}

// readPiece returns less only at the end. io.ReadFull would not tell that from a body that is cut short.
func readPiece(from io.Reader, length int) ([]byte, error) {
	piece := bytes.NewBuffer(make([]byte, 0, length+bytes.MinRead))
	_, err := piece.ReadFrom(io.LimitReader(from, int64(length)))
	return piece.Bytes(), err
}

func (v *View) shareOrStore(ctx context.Context, chunk *layout.Chunk, piece []byte, known map[string]layout.Chunk) error {
	sum := sha256.Sum256(piece)
	hash := hex.EncodeToString(sum[:16])
	if same, found := known[hash]; found {
		*chunk = same
		return nil
	}
	err := v.storePiece(ctx, chunk, deflate(nil, piece))
	chunk.Plain = hash
	return err
}

func (v *View) storePiece(ctx context.Context, chunk *layout.Chunk, data []byte) error {
	*chunk = layout.NewChunk(catalog.NewID(), data)
	err := store.Put(ctx, v.store, v.accountPrefix+chunk.Key(), data)
	if err == nil {
		// The object's next host is likely to be on this node.
		v.copies.Keep(v.accountPrefix, *chunk, data)
	}
	return err
}

// deflate returns blocks that end on a byte, and refer to nothing before them, so that others can come before and after.
func deflate(prefix, piece []byte) []byte {
	out := bytes.NewBuffer(bytes.Clone(prefix))
	compressor, _ := flate.NewWriter(out, flate.BestSpeed)
	_, _ = compressor.Write(piece)
	_ = compressor.Flush()
	return out.Bytes()
}
