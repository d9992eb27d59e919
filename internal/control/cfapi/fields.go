package cfapi

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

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

// skip takes out fields that ask nothing of the platform.
func (f fieldSet) skip(names ...string) {
	for _, name := range names {
		delete(f, name)
	}
}

// configNames has the fields that wrangler's config calls something else.
var configNames = map[string]string{"cache_options": "cache.enabled"}

// refuseRest fails by name on a field that is left, unless it turns something off.
func (f fieldSet) refuseRest(prefix string) error {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		var value any
		if json.Unmarshal(f[name], &value) != nil || !isOff(value) {
			return apierror.Unsupported(cmp.Or(configNames[prefix+name], prefix+name))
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
