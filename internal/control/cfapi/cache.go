package cfapi

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

const (
	maxPurged      = 1000
	maxPurgedBytes = 16 << 10
)

func (a *api) routeCache() {
	a.route("POST "+zonePath+"/purge_cache", rest.WriteZones, withZone(a.purge))
}

// purgedFile is a URL, alone or with headers. Every variant of it is purged either way.
type purgedFile struct{ URL string }

func (f *purgedFile) UnmarshalJSON(data []byte) error {
	if strings.HasPrefix(string(data), "{") {
		return json.Unmarshal(data, (*struct{ URL string })(f))
	}
	return json.Unmarshal(data, &f.URL)
}

func (a *api) purge(c *call, zone *catalog.Zone) (any, error) {
	var fields fieldSet
	var everything bool
	var files []purgedFile
	var tags, hosts, prefixes []string
	if err := cmp.Or(c.Decode(&fields), fields.take("purge_everything", &everything), fields.take("files", &files),
		fields.take("tags", &tags), fields.take("hosts", &hosts), fields.take("prefixes", &prefixes)); err != nil {
		return nil, err
	}
	purges := map[string][]string{}
	if everything {
		purges[catalog.PurgeZone] = []string{""}
	}
	for _, file := range files {
		purges[catalog.PurgeURL] = append(purges[catalog.PurgeURL], cache.BareURL(strings.TrimSpace(file.URL)))
	}
	for kind, values := range map[string][]string{catalog.PurgeTag: tags, catalog.PurgeHost: hosts} {
		for _, value := range values {
			purges[kind] = append(purges[kind], strings.ToLower(strings.TrimSpace(value)))
		}
	}
	for _, prefix := range prefixes {
		bare := cache.BareURL(strings.TrimSpace(prefix))
		if strings.HasPrefix(bare, "/") || len(bare) > catalog.MaxPurgePrefix {
			return nil, apierror.Invalid("prefix %.100q: give a hostname and the start of a path, as in example.com/images/, "+
				"in at most %d bytes", prefix, catalog.MaxPurgePrefix)
		}
		purges[catalog.PurgePrefix] = append(purges[catalog.PurgePrefix], bare)
	}
	if len(purges) == 0 || fields.refuseRest("") != nil {
		return nil, apierror.Invalid("give purge_everything, files, prefixes, tags or hosts; Hearth purges by nothing else")
	}
	for _, values := range purges {
		if len(values) > maxPurged || slices.ContainsFunc(values, func(v string) bool { return len(v) > maxPurgedBytes }) {
			return nil, apierror.Invalid("one call may purge %d URLs, prefixes, tags or hosts, of %d bytes each", maxPurged,
				maxPurgedBytes)
		}
	}
	return idView{zone.ID}, c.Update(func(tx *catalog.Tx) error {
		for kind, values := range purges {
			tx.Purge(zone, kind, values...)
		}
		return nil
	})
}
