package launcher

import (
	"fmt"
	"path"
	"regexp"
	"strconv"
	"time"

	"github.com/go-sourcemap/sourcemap"

	"github.com/hearth-workers/hearth/internal/catalog"
)

var position = regexp.MustCompile(`([^\s()]+):(\d+):(\d+)`)

const (
	// mapPatience is how long an instance's output waits for a map, once. An instance whose output is not read stalls.
	mapPatience = time.Second
	// retryMapAfter spaces the reads of a map that the store did not give.
	retryMapAfter = 10 * time.Second
)

// mapRead is one try to read a map. Its other fields are set before done is closed.
type mapRead struct {
	done     chan struct{}
	consumer *sourcemap.Consumer
	failed   time.Time
}

func (l *Launcher) beginMapRead(m catalog.Module) *mapRead {
	read := &mapRead{done: make(chan struct{})}
	go func() {
		defer close(read.done)
		data, err := l.config.Catalog.ReadBlob(l.life, m.Blob)
		if err != nil {
			read.failed = time.Now()
			return
		}
		read.consumer, _ = sourcemap.Parse("", data)
	}()
	return read
}

// consumerOf returns a map, or nil while that is not at hand. reads has the instance's earlier tries.
func (l *Launcher) consumerOf(m catalog.Module, reads map[string]*mapRead) *sourcemap.Consumer {
	read := reads[m.Name]
	if read == nil {
		read = l.beginMapRead(m)
		reads[m.Name] = read
		select {
		case <-read.done:
		case <-time.After(mapPatience):
		}
	}
	select {
	case <-read.done:
	default:
		return nil
	}
	if !read.failed.IsZero() && time.Since(read.failed) > retryMapAfter {
		reads[m.Name] = l.beginMapRead(m)
	}
	return read.consumer
}

// sourceMapper rewrites places in a bundle as places in its source. It reads a
// map when a place in that file is first logged.
func (l *Launcher) sourceMapper(maps []catalog.Module) func(string) string {
	if len(maps) == 0 {
		return func(text string) string { return text }
	}
	reads := map[string]*mapRead{}
	return func(text string) string {
		return position.ReplaceAllStringFunc(text, func(place string) string {
			parts := position.FindStringSubmatch(place)
			for _, m := range maps {
				if path.Base(m.Name) != path.Base(parts[1])+".map" {
					continue
				}
				consumer := l.consumerOf(m, reads)
				line, _ := strconv.Atoi(parts[2])
				column, _ := strconv.Atoi(parts[3])
				if source, line, column, ok := lookUp(consumer, line, column-1); ok {
					return fmt.Sprintf("%s:%d:%d", source, line, column+1)
				}
			}
			return place
		})
	}
}

// lookUp survives a map that is missing, or whose indexes are out of range.
func lookUp(consumer *sourcemap.Consumer, bundleLine, bundleColumn int) (source string, line, column int, ok bool) {
	defer func() { _ = recover() }()
	source, _, line, column, ok = consumer.Source(bundleLine, bundleColumn)
	return source, line, column, ok
}
