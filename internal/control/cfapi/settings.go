package cfapi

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
	tails   *[]string
}

const (
	maxTags        = 64
	maxTagLength   = 1024
	maxTailWorkers = 16
)

func takeSettings(fields fieldSet) (s settings, err error) {
	var observability, logs fieldSet
	if err := errors.Join(fields.take("tags", &s.tags), fields.take("observability", &observability)); err != nil {
		return s, err
	}
	if s.tags != nil {
		err = checkTags(*s.tags)
	}
	if err = cmp.Or(err, s.takeTails(fields)); err != nil {
		return s, err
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

func checkTags(tags []string) error {
	if len(tags) > maxTags || slices.ContainsFunc(tags, func(tag string) bool { return len(tag) > maxTagLength }) {
		return invalid("a Worker may have %d tags of %d bytes each", maxTags, maxTagLength)
	}
	return nil
}

func (s *settings) takeTails(fields fieldSet) error {
	_, given := fields["tail_consumers"]
	var consumers []fieldSet
	if err := fields.take("tail_consumers", &consumers); err != nil || !given {
		return err
	}
	if len(consumers) > maxTailWorkers {
		return invalid("a Worker may have %d tail_consumers", maxTailWorkers)
	}
	names := make([]string, len(consumers))
	for i, consumer := range consumers {
		if err := cmp.Or(takeService(consumer, &names[i]), consumer.refuseRest("tail_consumers.")); err != nil {
			return err
		}
	}
	slices.Sort(names)
	s.tails = new(slices.Compact(names))
	return nil
}

func (s settings) check(c *call) error {
	if s.tails == nil {
		return nil
	}
	for _, name := range *s.tails {
		if catalog.KeyOf(c.token.Account, name) == c.key() {
			return rejected("a Worker cannot be its own tail consumer")
		}
		if err := c.needWorker(name, "tail_consumers"); err != nil {
			return err
		}
	}
	return nil
}

func (s settings) apply(w *catalog.Worker) {
	if s.tails != nil {
		w.Tails = *s.tails
	}
	if s.logRate != nil {
		w.LogRate = *s.logRate
	}
	if s.tags != nil {
		w.Tags = *s.tags
	}
}
