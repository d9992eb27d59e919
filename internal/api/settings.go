package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// fieldSet is a JSON object being read. A field is taken out when it is
// honoured, so what is left at the end would have been dropped in silence.
type fieldSet map[string]json.RawMessage

func (f fieldSet) take(name string, into any) error {
	raw, ok := f[name]
	if delete(f, name); !ok {
		return nil
	}
	return parseJSON(raw, name, into)
}

// skip takes out fields that ask nothing of the platform.
func (f fieldSet) skip(names ...string) {
	for _, name := range names {
		delete(f, name)
	}
}

// refuseRest fails by name on a field that is left, unless it turns something off.
func (f fieldSet) refuseRest(prefix string) error {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		var value any
		if json.Unmarshal(f[name], &value) != nil || !isOff(value) {
			return unsupported(prefix + name)
		}
	}
	return nil
}

func isOff(value any) bool {
	switch v := value.(type) {
	case []any:
		return len(v) == 0
	case map[string]any:
		return len(v) == 0 || v["enabled"] == false || v["mode"] == "off"
	}
	return value == nil || value == false || value == ""
}

// settings belong to a Worker, not to a version. A nil field was not given.
type settings struct {
	logRate *float64
	tags    *[]string
}

const (
	maxTags      = 64
	maxTagLength = 1024
)

func takeSettings(fields fieldSet) (s settings, err error) {
	var observability, logs fieldSet
	if err := errors.Join(fields.take("tags", &s.tags), fields.take("observability", &observability)); err != nil {
		return s, err
	}
	if s.tags != nil && (len(*s.tags) > maxTags || slices.ContainsFunc(*s.tags, func(tag string) bool { return len(tag) > maxTagLength })) {
		return s, invalid("a Worker may have %d tags of %d bytes each", maxTags, maxTagLength)
	}
	if observability == nil {
		return s, nil
	}
	// What logs says overrides what observability says.
	enabled, rate := false, 1.0
	if err := cmp.Or(
		observability.take("enabled", &enabled), observability.take("head_sampling_rate", &rate), observability.take("logs", &logs),
		logs.take("enabled", &enabled), logs.take("head_sampling_rate", &rate),
	); err != nil {
		return s, err
	}
	// The node's log and its access log are the operator's to keep.
	logs.skip("invocation_logs", "persist")
	if rate < 0 || rate > 1 {
		return s, invalid("observability.head_sampling_rate is %g; use 0 to 1", rate)
	}
	if !enabled {
		rate = 0
	}
	s.logRate = &rate
	return s, cmp.Or(observability.refuseRest("observability."), logs.refuseRest("observability.logs."))
}

func (s settings) apply(w *catalog.Worker) {
	if s.logRate != nil {
		w.LogRate = *s.logRate
	}
	if s.tags != nil {
		w.Tags = *s.tags
	}
}
