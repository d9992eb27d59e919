package cfapi

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// fieldSet is a JSON object being read. A field is taken out when it is
// honoured, so what is left at the end would have been dropped in silence.
type fieldSet map[string]json.RawMessage

func (f fieldSet) take(name string, into any) error {
	raw, ok := f[name]
	delete(f, name)
	if !ok {
		return nil
	}
	return rest.ParseJSON(raw, name, into)
}

// takeChoice reads a field that has one of a few values, or is absent.
func (f fieldSet) takeChoice(name string, into *string, choices ...string) error {
	if err := f.take(name, into); err != nil || *into == "" || slices.Contains(choices, *into) {
		return err
	}
	return apierror.Invalid("%s is %.100q; Hearth takes %s", name, *into, strings.Join(choices, " or "))
}

// skip takes out fields that ask nothing of the platform.
func (f fieldSet) skip(names ...string) {
	for _, name := range names {
		delete(f, name)
	}
}

// decodeOnly reads a body into a struct, and refuses a field that is not among the known ones.
func (c *call) decodeOnly(into any, known ...string) error {
	var body json.RawMessage
	if err := c.Decode(&body); err != nil {
		return err
	}
	return parseOnly(body, "", into, known...)
}

// parseOnly is decodeOnly for a part of a body, which may be absent. prefix comes before a field's name in errors.
func parseOnly(part json.RawMessage, prefix string, into any, known ...string) error {
	if part == nil {
		return nil
	}
	what := cmp.Or(strings.TrimSuffix(prefix, "."), "the request's body")
	var fields fieldSet
	if err := cmp.Or(rest.ParseJSON(part, what, into), rest.ParseJSON(part, what, &fields)); err != nil {
		return err
	}
	fields.skip(known...)
	return fields.refuseRest(prefix)
}

// configNames has the fields that wrangler's config calls something else.
var configNames = map[string]string{"cache_options": "cache.enabled"}

// refuseRest fails by name on a field that is left, unless it turns something off.
func (f fieldSet) refuseRest(prefix string) error {
	if name, isLeft := f.firstLeft(); isLeft {
		return apierror.Unsupported(cmp.Or(configNames[prefix+name], prefix+name))
	}
	return nil
}

// refuseUnknown is refuseRest for a body that does not come from wrangler's config.
func (f fieldSet) refuseUnknown(prefix string) error {
	if name, isLeft := f.firstLeft(); isLeft {
		return apierror.Invalid("Hearth does not support %.100q. Leave it out", prefix+name)
	}
	return nil
}

func (f fieldSet) firstLeft() (name string, isLeft bool) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		var value any
		if json.Unmarshal(f[name], &value) != nil || !isOff(value) {
			return name, true
		}
	}
	return "", false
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
