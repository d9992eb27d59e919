package launcher

import (
	"fmt"
	"path"
	"regexp"
	"strconv"

	"github.com/go-sourcemap/sourcemap"

	"github.com/hearth-workers/hearth/internal/catalog"
)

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
