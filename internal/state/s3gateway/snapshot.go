package s3gateway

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

// workerd writes a whole snapshot of an object each time that a new instance opens it, even to
// read one row. A snapshot is gzip, in which one changed byte changes all that follow. So the gateway
// inflates it, cuts it into pieces, and deflates each by itself. A piece that the object's last snapshot
// also has is not stored again. The chunks, one after another, are still a gzip file.

const (
	// minShared is the size up to which a snapshot is stored as it is.
	minShared = 1 << 20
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

	errBaseGone = errors.New("a snapshot was deleted while another that shares its chunks was being written")
)

// base is the snapshot whose chunks a new one may share.
type base struct {
	key, tag string
	record   *layout.Record
}

func (b *Bucket) findBase(ctx context.Context, folder string) (base, error) {
	none := base{record: new(layout.Record)}
	newest, err := b.store.Scan(ctx, folder, "", 1)
	if err != nil || len(newest) == 0 || newest[0].Size > layout.MaxRecord {
		return none, err
	}
	record, tag, err := b.read(ctx, newest[0].Key)
	if errors.Is(err, store.ErrNotFound) {
		return none, nil
	}
	return base{key: newest[0].Key, tag: tag, record: record}, err
}

func (b *Bucket) putSnapshot(w http.ResponseWriter, r *http.Request, key, folder string) error {
	ctx := r.Context()
	from, err := b.findBase(ctx, folder)
	if err != nil {
		return err
	}
	record, err := b.storePieces(ctx, r.Body, from.record)
	fresh := record.ChunksNotIn(from.record)
	if err == nil && len(fresh) < len(record.Chunks) {
		// A snapshot's chunks outlast it by deleteChunksAfter. So if it is still there, they are safe for long enough.
		var tag string
		if _, tag, err = b.store.Get(ctx, from.key); errors.Is(err, store.ErrNotFound) || err == nil && tag != from.tag {
			err = errBaseGone
		}
	}
	if err != nil {
		b.discard(fresh)
		return err
	}
	committing, cancel := context.WithTimeout(ctx, commitSharedLimit)
	defer cancel()
	if err := b.commit(committing, key, record, condition(r)); err != nil {
		return err
	}
	w.Header().Set("ETag", record.ETag)
	return nil
}

// storePieces returns a record that nothing names yet. After an error, that has the chunks which may have been stored.
func (b *Bucket) storePieces(ctx context.Context, body io.Reader, earlier *layout.Record) (*layout.Record, error) {
	record := &layout.Record{Modified: time.Now().UTC(), ETag: `"` + catalog.NewID() + `"`}
	plain, err := gzip.NewReader(body)
	if err != nil {
		return record, refuse(http.StatusBadRequest, "InvalidArgument")
	}
	known := map[string]layout.Chunk{}
	for _, chunk := range earlier.Chunks {
		known[chunk.Plain] = chunk
	}

	writes := b.beginWrites(ctx)
	var chunks []*layout.Chunk
	add := func(fill func(*layout.Chunk) error) {
		chunk := new(layout.Chunk)
		chunks = append(chunks, chunk)
		writes.do(func() error { return fill(chunk) })
	}
	var checksum, size uint32 // gzip keeps the size's low bits.
	for length, ended := firstPiece, false; !ended && writes.ctx.Err() == nil; length = chunkSize {
		piece, err := readPiece(plain, length)
		ended = len(piece) < length
		checksum = crc32.Update(checksum, crc32.IEEETable, piece)
		size += uint32(len(piece))
		switch {
		case err != nil:
			writes.fail(refuse(http.StatusBadRequest, "IncompleteBody"))
		case len(chunks) == maxPieces:
			writes.fail(refuse(http.StatusBadRequest, "EntityTooLarge"))
		case len(chunks) == 0:
			add(func(c *layout.Chunk) error { return b.storePiece(writes.ctx, c, deflate(gzipHeader, piece)) })
		default:
			add(func(c *layout.Chunk) error { return b.shareOrStore(writes.ctx, c, piece, known) })
		}
	}
	trailer := binary.LittleEndian.AppendUint32(bytes.Clone(finalBlock), checksum)
	trailer = binary.LittleEndian.AppendUint32(trailer, size)
	add(func(c *layout.Chunk) error { return b.storePiece(writes.ctx, c, trailer) })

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

func (b *Bucket) shareOrStore(ctx context.Context, chunk *layout.Chunk, piece []byte, known map[string]layout.Chunk) error {
	sum := sha256.Sum256(piece)
	hash := hex.EncodeToString(sum[:16])
	if same, found := known[hash]; found {
		*chunk = same
		return nil
	}
	err := b.storePiece(ctx, chunk, deflate(nil, piece))
	chunk.Plain = hash
	return err
}

func (b *Bucket) storePiece(ctx context.Context, chunk *layout.Chunk, data []byte) error {
	*chunk = layout.NewChunk(catalog.NewID(), data)
	err := store.Put(ctx, b.store, b.group.AccountPrefix+chunk.Key(), data)
	if err == nil {
		// The object's next instance is likely to be on this node.
		b.gateway.config.Chunks.Keep(b.group.AccountPrefix, *chunk, data)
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
