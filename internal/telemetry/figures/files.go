package figures

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// A file is gzipped JSON lines, one for each Worker, at
//
//	figures/1/<account>/<hour>.<minute>-<random>.jsonl.gz    a node's, for a minute
//	figures/1/<account>/<hour>.jsonl.gz                      all nodes', which takes the place of those
const (
	// Root is the store's folder. Its number is the format's.
	Root         = "figures/1/"
	hourLayout   = "2006-01-02T15"
	minuteLayout = hourLayout + ".04"
	suffix       = ".jsonl.gz"
)

func folderOf(account string) string { return Root + account + "/" }

func hourKey(account string, hour time.Time) string {
	return folderOf(account) + hour.UTC().Format(hourLayout) + suffix
}

// timeOf returns when the minute or the hour of a file begins. It is zero for any other key.
func timeOf(key string) (start time.Time, isHour bool) {
	name := strings.TrimSuffix(path.Base(key), suffix)
	if start, err := time.Parse(hourLayout, name); err == nil {
		return start, true
	}
	start, _ = time.Parse(minuteLayout, name[:min(len(name), len(minuteLayout))])
	return start, false
}

// ByWorker has figures for one time.
type ByWorker map[catalog.WorkerKey]*Figure

func (b ByWorker) of(worker catalog.WorkerKey) *Figure {
	if b[worker] == nil {
		b[worker] = new(Figure)
	}
	return b[worker]
}

// Add adds more figures to those of their Workers.
func (b ByWorker) Add(more ByWorker) {
	for worker, figure := range more {
		b.of(worker).Add(figure)
	}
}

type line struct {
	Worker catalog.WorkerKey `json:"worker"`
	*Figure
}

func (b ByWorker) pack() []byte {
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.StatelessCompression)
	var text bytes.Buffer
	for _, worker := range slices.Sorted(maps.Keys(b)) {
		_ = json.NewEncoder(&text).Encode(line{worker, b[worker]})
	}
	_, _ = zip.Write(text.Bytes())
	_ = zip.Close()
	return packed.Bytes()
}

// unpack reads the Workers that are wanted, or with nil all.
func unpack(key string, packed []byte, wanted map[catalog.WorkerKey]bool) (ByWorker, error) {
	var text []byte
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		text, err = io.ReadAll(zip)
	}
	found := ByWorker{}
	for one := range bytes.Lines(text) {
		// A Worker's key has nothing that JSON would escape.
		worker, _, _ := bytes.Cut(bytes.TrimPrefix(one, []byte(`{"worker":"`)), []byte(`"`))
		if err == nil && (wanted == nil || wanted[catalog.WorkerKey(worker)]) {
			err = json.Unmarshal(one, found.of(catalog.WorkerKey(worker)))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the store's %s is damaged, and can be deleted: %w", key, err)
	}
	return found, nil
}
