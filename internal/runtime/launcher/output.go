package launcher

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

// logger returns what takes an instance's output. It passes each line to its trace or to those
// who tail the Worker, and a sample of the lines to the node's log, at a bounded rate.
func (l *Launcher) logger(m *catalog.Manifest, caller *invocation.Caller) func(workerd.Log) {
	// Only these parts of the manifest are kept, since the whole of it holds the bundle.
	key := m.Worker
	version := m.Version
	mapPlaces := l.sourceMapper(m.SourceMaps)

	began := time.Now()
	rate := admission.Bucket{Every: 10 * time.Millisecond, Burst: 1000}
	dropped := 0
	return func(entry workerd.Log) {
		if entry.Console && !l.takeConsoleLine(caller, entry) {
			return
		}
		if !rate.Take(time.Since(began)) {
			dropped++
			return
		}
		attributes := []any{"worker", key, "version", version, "severity", entry.Level, "text", mapPlaces(entry.Message)}
		if dropped > 0 {
			attributes = append(attributes, "dropped_before", dropped)
			dropped = 0
		}
		l.config.Log.Info("Worker output", attributes...)
	}
}

// takeConsoleLine reports whether a line of the Worker's own output also goes to the node's log.
func (l *Launcher) takeConsoleLine(caller *invocation.Caller, entry workerd.Log) bool {
	switch caller.TakeLine(entry.Message) {
	case invocation.ControlLine:
		return false
	case invocation.UntracedLine:
		l.config.Calls.Logged(caller, entry.Level, entry.Message)
	}
	w := l.config.Catalog.Snapshot().Workers.Get(string(caller.Worker))
	return w != nil && rand.Float64() < w.LogRate
}

var position = regexp.MustCompile(`([^\s()]+):(\d+):(\d+)`)

// sourceMapper rewrites places in a bundle as places in its source. It reads a
// map when a place in that file is first logged.
func (l *Launcher) sourceMapper(maps []catalog.Module) func(string) string {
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
					data, _ := l.config.Catalog.ReadBlob(l.life, m.Blob)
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
