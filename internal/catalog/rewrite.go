package catalog

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/hearth-workers/hearth/internal/store"
)

// rewriteHistory edits every line of the log, its archive and its checkpoints, and reports whether that
// changed any. A line is a change, an op, or a checkpoint's head. It is for taking a secret out of the past.
func (c *Catalog) rewriteHistory(ctx context.Context, editLine func([]byte) []byte) (found bool, _ error) {
	// Changes move from the log to the archive, so that is read later.
	for _, folder := range []string{logFolder, archiveFolder, checkpointFolder} {
		keys, err := store.List(ctx, c.store, folder)
		if err != nil {
			return false, err
		}
		changed, err := inParallel(keys, func(key string) (bool, error) {
			return store.Rewrite(ctx, c.store, key, func(value []byte) ([]byte, error) {
				if strings.HasSuffix(key, ".gz") {
					return editPacked(value, editLine)
				}
				return editLine(value), nil
			})
		})
		if err != nil {
			return false, err
		}
		found = found || changed
	}
	return found, nil
}

// opsIn returns those of such a line.
func opsIn(line []byte) []op {
	var c change
	var alone op
	if json.Unmarshal(line, &c) != nil || json.Unmarshal(line, &alone) != nil {
		return nil
	}
	ops := []op{alone}
	for _, e := range c.edits() {
		ops = append(ops, e.Ops...)
	}
	return ops
}

func editPacked(packed []byte, editLine func([]byte) []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(reader)
	if err != nil {
		return nil, err
	}
	var next []byte
	for line := range bytes.Lines(text) {
		next = append(next, editLine(line)...)
	}
	if bytes.Equal(next, text) {
		return packed, nil
	}
	var out bytes.Buffer
	zip := gzip.NewWriter(&out)
	_, err = zip.Write(next)
	err = errors.Join(err, zip.Close())
	return out.Bytes(), err
}
