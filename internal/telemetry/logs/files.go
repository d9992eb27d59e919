package logs

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// A file is gzipped JSON lines, at
//
//	logs/1/<account>/<stream>/<hour>/<minutes and seconds>-<workers>-<random>.jsonl.gz
//
// The time is when it was made, in UTC, so no record in it is later. <workers> is a set of
// bits, one for each Worker that it has, by which a search skips most files of other Workers.
const (
	// Root is the store's folder. Its number is the format's.
	Root       = "logs/1/"
	timeLayout = "2006-01-02T15/0405.000"
)

// stream keeps errors apart from the other records, so that they are quick to find and the last to be deleted.
type stream string

const (
	errorStream stream = "errors/"
	otherStream stream = "others/"
)

func streamOf(r *Record) stream {
	if r.IsError() {
		return errorStream
	}
	return otherStream
}

func (s stream) folder(account string) string { return Root + account + "/" + string(s) }

func workerBit(worker catalog.WorkerKey) uint64 { return 1 << (hash(string(worker)) >> 32 % 64) }

// stamp is how the names begin of the files that are made at a time.
func stamp(t time.Time) string { return t.UTC().Format(timeLayout) }

var zips = sync.Pool{New: func() any {
	zip, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
	return zip
}}

// NewFile sorts records, which must be of one account and all errors or none, and packs them.
func NewFile(records []*Record, made time.Time) (key string, _ []byte) {
	var packed bytes.Buffer
	zip := zips.Get().(*gzip.Writer)
	defer zips.Put(zip)
	zip.Reset(&packed)
	lines := json.NewEncoder(zip)
	lines.SetEscapeHTML(false)
	var workers uint64
	slices.SortFunc(records, func(a, b *Record) int { return a.Time.Compare(b.Time) })
	for _, r := range records {
		r.Time = r.Time.UTC()
		_ = lines.Encode(r)
		workers |= workerBit(r.Worker)
	}
	_ = zip.Close()
	folder := streamOf(records[0]).folder(records[0].Worker.Account())
	return fmt.Sprintf("%s%s-%x-%s.jsonl.gz", folder, stamp(made), workers, rand.Text()[:10]), packed.Bytes()
}

// file is one in the store. Its name is its key below its stream's folder.
type file struct {
	key, name string
	size      int64
}

func (f file) made() time.Time {
	made, _ := time.Parse(timeLayout, f.name[:min(len(f.name), len(timeLayout))])
	return made
}

func (f file) mayHave(worker catalog.WorkerKey) bool {
	parts := strings.Split(path.Base(f.name), "-")
	if len(parts) != 3 {
		return false
	}
	workers, _ := strconv.ParseUint(parts[1], 16, 64)
	return workers&workerBit(worker) != 0
}
