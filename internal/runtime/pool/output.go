package pool

import (
	"fmt"
	"math/rand/v2"
	"path"
	"regexp"
	"strconv"
	"time"

	"github.com/go-sourcemap/sourcemap"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// logger passes an instance's output to the node's log, at a bounded rate.
func (p *Pool) logger(m *catalog.Manifest, caller *invocation.Caller) func(workerd.Log) {
	key, version, locate := m.Worker, m.Version, p.sourceMapper(m.SourceMaps)
	lines, dropped := admission.Bucket{Every: 10 * time.Millisecond, Burst: 1000}, 0
	return func(entry workerd.Log) {
		if entry.Console {
			if isNote, traced := caller.Note(entry.Message); isNote {
				return
			} else if !traced {
				p.Calls.Logged(caller, entry.Level, entry.Message)
			}
			if w := p.Catalog.Snapshot().Workers.Get(string(key)); w == nil || rand.Float64() >= w.LogRate {
				return
			}
		}
		if !lines.Take(p.now()) {
			dropped++
			return
		}
		attributes := []any{"worker", key, "version", version, "severity", entry.Level, "text", locate(entry.Message)}
		if dropped > 0 {
			attributes, dropped = append(attributes, "dropped_before", dropped), 0
		}
		p.Log.Info("Worker output", attributes...)
	}
}

var position = regexp.MustCompile(`([^\s()]+):(\d+):(\d+)`)

// sourceMapper rewrites places in a bundle as places in its source. It reads a
// map when a place in that file is first logged.
func (p *Pool) sourceMapper(maps []catalog.Module) func(string) string {
	if len(maps) == 0 {
		return func(text string) string { return text }
	}
	parsed := map[string]*sourcemap.Consumer{}
	return func(text string) string {
		return position.ReplaceAllStringFunc(text, func(place string) string {
			parts := position.FindStringSubmatch(place)
			for _, m := range maps {
				if path.Base(m.Name) != path.Base(parts[1])+".map" {
					continue
				}
				consumer, known := parsed[m.Name]
				if !known {
					data, _ := p.Catalog.ReadBlob(p.life, m.Blob)
					consumer, _ = sourcemap.Parse("", data)
					parsed[m.Name] = consumer
				}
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
