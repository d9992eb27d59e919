package objectlog

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// readAtOnce bounds the batches that are read together, each of which takes up to a chunk's memory.
const readAtOnce = 12

// Image is an object's state as two small values, which name chunks for the rest. Giving it to an object is quick.
type Image struct {
	// batch has the frames of all the batches after the snapshot. One of the two may be nil.
	snapshot, batch []byte
	// snapshotFrame and lastFrame are the frames that they reach.
	snapshotFrame, lastFrame uint32
	made                     time.Time
}

// ImageLife is how long an image can be installed. The chunks of a snapshot outlast the snapshot by longer.
const ImageLife = 5 * time.Minute

// Image makes one from the files of a state.
func (l Log) Image(ctx context.Context, files []File) (image Image, err error) {
	// Merging may take long, but fails once the files have been deleted.
	defer func() { image.made = time.Now() }()
	// Even an empty state has a batch, to show when it began.
	image.lastFrame = max(End(files).Frame, 1)
	if len(files) > 0 && files[0].Snapshot {
		image.snapshotFrame = files[0].Frame
		if image.snapshot, _, err = l.Store.Get(ctx, files[0].Key); err != nil {
			return image, err
		}
		if files = files[1:]; len(files) == 0 {
			return image, nil
		}
	}
	image.batch, err = l.merge(ctx, files)
	return image, err
}

// merge stores the frames of batches as one batch, and returns its record.
func (l Log) merge(ctx context.Context, batches []File) ([]byte, error) {
	chunks := &chunkWriter{ctx: ctx, log: l}
	buffer := bufio.NewWriterSize(chunks, layout.ChunkSize)
	zip, _ := gzip.NewWriterLevel(buffer, gzip.BestSpeed)
	for some := range slices.Chunk(batches, readAtOnce) {
		values := make([][]byte, len(some))
		var reads errgroup.Group
		for i, batch := range some {
			reads.Go(func() (err error) {
				values[i], _, err = l.Store.Get(ctx, batch.Key)
				return err
			})
		}
		if err := reads.Wait(); err != nil {
			return nil, err
		}
		for i, value := range values {
			if err := l.inflate(ctx, zip, value); err != nil {
				return nil, fmt.Errorf("reading %s: %w", some[i].Key, err)
			}
		}
	}
	if err := errors.Join(zip.Close(), buffer.Flush()); err != nil {
		return nil, err
	}
	chunks.record.ETag = `"` + catalog.NewID() + `"`
	chunks.record.Modified = time.Now().UTC()
	return chunks.record.Encode(), nil
}

// inflate writes the frames of a batch, which is stored as it is or as a record.
func (l Log) inflate(ctx context.Context, to io.Writer, value []byte) error {
	record, err := layout.ParseRecord(value)
	if err != nil {
		return err
	}
	packed := &chunkReader{ctx: ctx, log: l}
	packed.current.Reset(value)
	if record != nil {
		packed.current.Reset(record.Inline)
		packed.rest = record.Chunks
	}
	frames, err := gzip.NewReader(packed)
	if err == nil {
		_, err = io.Copy(to, frames)
	}
	return err
}

func (l Log) chunkKey(chunk layout.Chunk) string {
	return layout.AccountPrefix(layout.AccountOf(l.Folder)) + chunk.Key()
}

type chunkReader struct {
	ctx     context.Context
	log     Log
	current bytes.Reader
	rest    []layout.Chunk
}

func (r *chunkReader) Read(p []byte) (int, error) {
	if r.current.Len() == 0 && len(r.rest) > 0 {
		data, _, err := r.log.Store.Get(r.ctx, r.log.chunkKey(r.rest[0]))
		if err != nil {
			return 0, err
		}
		r.current.Reset(data)
		r.rest = r.rest[1:]
	}
	return r.current.Read(p)
}

// chunkWriter stores each write as a chunk.
type chunkWriter struct {
	ctx    context.Context
	log    Log
	record layout.Record
}

func (w *chunkWriter) Write(data []byte) (int, error) {
	chunk := layout.NewChunk(catalog.NewID(), data)
	// A try that the store gave up on may still be reading the bytes.
	if err := store.Put(w.ctx, w.log.Store, w.log.chunkKey(chunk), bytes.Clone(data)); err != nil {
		return 0, err
	}
	w.record.Chunks = append(w.record.Chunks, chunk)
	w.record.Size += chunk.Size
	return len(data), nil
}

// Claim is an epoch of an object. Until another is claimed, nothing can be written to the object.
type Claim struct {
	log       Log
	epoch     uint32
	unchanged store.Condition
}

// Claim takes the object as a host would, but leaves its leader's name, so that calls still go there.
// That instance must be holding them back, and must then reopen the object.
func (l Log) Claim(ctx context.Context) (Claim, error) {
	leader, unchanged, err := l.Leader(ctx)
	if err != nil {
		return Claim{}, err
	}
	leader.Epoch++
	tag, err := l.writeLeader(ctx, leader, unchanged)
	return Claim{log: l, epoch: leader.Epoch, unchanged: store.Condition(tag)}, err
}

func (l Log) writeLeader(ctx context.Context, leader layout.Leader, only store.Condition) (string, error) {
	value, _ := json.Marshal(leader)
	return l.Store.Write(ctx, l.Folder+layout.LeaderFile, value, only)
}

// Install makes an image the object's state, all at once, as a session of its own. The frames keep the
// number of the session that wrote them: workerd takes that from the files, and not from their names.
// After a plain store.ErrConflict the object is as it was.
func (c Claim) Install(ctx context.Context, image Image) (end layout.Position, err error) {
	if time.Since(image.made) > ImageLife {
		return end, fmt.Errorf("the state was read over %v ago, and may be gone. Try again", ImageLife)
	}
	var written []string
	write := func(frame uint32, isSnapshot bool, value []byte) {
		if err == nil && value != nil {
			end = layout.Position{Session: c.epoch, Frame: frame}
			key := c.log.Folder + layout.LogFile{Position: end, Snapshot: isSnapshot}.Name()
			written = append(written, key)
			err = store.Put(ctx, c.log.Store, key, value)
		}
	}
	write(image.snapshotFrame, true, image.snapshot)
	write(image.lastFrame, false, image.batch)
	if err == nil {
		_, err = c.log.writeLeader(ctx, layout.Leader{Epoch: c.epoch, From: c.epoch}, c.unchanged)
		if !errors.Is(err, store.ErrConflict) || errors.Is(err, store.ErrMaybeWritten) {
			return end, err
		}
	}
	// The history should not show a state that the object never had.
	for _, key := range written {
		_ = c.log.Store.Delete(ctx, key)
	}
	return layout.Position{}, err
}
