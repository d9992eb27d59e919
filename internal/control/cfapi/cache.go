package cfapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
)

const (
	maxPurged      = 1000
	maxPurgedBytes = 16 << 10
)

func (a *API) routeCache() {
	a.route("POST "+zonePath+"/purge_cache", withZone(a.purge))
	a.route("GET "+own+"/zones", func(c *call) (any, error) { return rows(&c.snapshot.Zones), nil })
	a.route("PUT "+own+"/zones/{name}", a.putZone)
	a.route("DELETE "+own+"/zones/{name}", func(c *call) (any, error) {
		name, _ := route.ParseHost(c.PathValue("name"))
		return nil, a.update(c, func(tx *catalog.Tx) error {
			if zone := tx.ZoneOf(name); zone != nil && zone.Name == name {
				return tx.DeleteZone(zone)
			}
			return problem(http.StatusNotFound, codeNotFound, "there is no zone %.253q. List them with: hearth zone list", c.PathValue("name"))
		})
	})
}

// purgedFile is a URL, alone or with headers. Every variant of it is purged either way.
type purgedFile struct{ URL string }

func (f *purgedFile) UnmarshalJSON(data []byte) error {
	if strings.HasPrefix(string(data), "{") {
		return json.Unmarshal(data, (*struct{ URL string })(f))
	}
	return json.Unmarshal(data, &f.URL)
}

func (a *API) purge(c *call, zone *catalog.Zone) (any, error) {
	var fields fieldSet
	var everything bool
	var files []purgedFile
	var tags, hosts []string
	if err := cmp.Or(c.read(&fields), fields.take("purge_everything", &everything), fields.take("files", &files), fields.take("tags", &tags), fields.take("hosts", &hosts)); err != nil {
		return nil, err
	}
	purges := map[string][]string{}
	if everything {
		purges[catalog.PurgeZone] = []string{zone.Name}
	}
	for _, file := range files {
		_, bare := cache.Identify(strings.TrimSpace(file.URL))
		purges[catalog.PurgeURL] = append(purges[catalog.PurgeURL], bare)
	}
	for kind, values := range map[string][]string{catalog.PurgeTag: tags, catalog.PurgeHost: hosts} {
		for _, value := range values {
			purges[kind] = append(purges[kind], strings.ToLower(strings.TrimSpace(value)))
		}
	}
	if len(purges) == 0 || fields.refuseRest("") != nil {
		return nil, invalid("give purge_everything, files, tags or hosts; Hearth purges by nothing else")
	}
	for _, values := range purges {
		if len(values) > maxPurged || slices.ContainsFunc(values, func(v string) bool { return len(v) > maxPurgedBytes }) {
			return nil, invalid("one call may purge %d URLs, tags or hosts, of %d bytes each", maxPurged, maxPurgedBytes)
		}
	}
	return object{"id": zone.ID}, a.update(c, func(tx *catalog.Tx) error {
		for kind, values := range purges {
			tx.Purge(zone.Account, kind, values...)
		}
		return nil
	})
}

// ZoneSettings is what the operator gives a zone. Only the operator may name an origin, since it may be private.
type ZoneSettings struct {
	// Account is a name or an ID. Empty means the zone's own, or else the first.
	Account  string   `json:"account"`
	Origin   string   `json:"origin"`
	Features []string `json:"features"`
}

func (a *API) putZone(c *call) (any, error) {
	var body ZoneSettings
	if err := c.read(&body); err != nil {
		return nil, err
	}
	name, err := route.ParseHost(c.PathValue("name"))
	if err == nil {
		body.Features, err = peer.ParseFeatures(body.Features)
	}
	if err != nil {
		return nil, invalid("%v", err)
	}
	if body.Origin != "" {
		u, err := url.Parse(body.Origin)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/")+u.RawQuery != "" {
			return nil, invalid("origin %.300q: give a scheme, a host and perhaps a port, as in http://app.internal:8080", body.Origin)
		}
		body.Origin = u.Scheme + "://" + u.Host
	}
	if zone := c.snapshot.ZoneOf(name); zone != nil {
		body.Account = cmp.Or(body.Account, zone.Account)
	}
	owner, err := c.snapshot.FindAccount(cmp.Or(body.Account, c.snapshot.FirstAccount()))
	if err == nil {
		err = a.checkNotReserved(c, owner.ID, name)
	}
	if err != nil {
		return nil, err
	}
	var zone catalog.Zone
	err = a.update(c, func(tx *catalog.Tx) (err error) {
		zone, err = tx.SetZone(owner.ID, name, body.Origin, body.Features)
		return err
	})
	return zone, err
}
