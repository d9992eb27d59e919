package catalog

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/publicsuffix"

	"github.com/hearth-workers/hearth/internal/catalog/route"
)

// Zone is a domain that one account owns, with every name below it.
type Zone struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Account string    `json:"account"`
	Created time.Time `json:"created"`
	ZoneSettings
	// AlwaysHTTPS redirects its visitors from HTTP.
	AlwaysHTTPS bool `json:"always_https,omitempty"`
	// Fallback answers for the custom hostnames that no route takes.
	Fallback FallbackOrigin `json:"fallback,omitzero"`
}

// FallbackOrigin is a name in a zone. The Worker that has the name as its custom domain answers, or else the zone's origin.
type FallbackOrigin struct {
	Name     string    `json:"name"`
	Created  time.Time `json:"created"`
	Modified time.Time `json:"modified"`
}

// ZoneSettings are what the operator gives a zone.
type ZoneSettings struct {
	// Origin, a scheme and a host, gets the requests that no Worker's route takes.
	Origin string `json:"origin,omitempty"`
	// Features confine the zone's cached responses to the nodes that have them all.
	Features []string `json:"features,omitempty"`
	// CacheAll lets the cache keep responses whatever their paths. Otherwise it keeps only static files.
	CacheAll bool `json:"cache_all,omitempty"`
	// DefaultLifetime says how long the cache keeps a response that does not say so itself. Empty means not at all.
	DefaultLifetime string `json:"default_lifetime,omitempty"`
}

// Values of Zone.DefaultLifetime.
const (
	// LifetimeCloudflare goes by the file's extension and the status.
	LifetimeCloudflare = "cloudflare"
	// LifetimeHeuristic goes by Last-Modified.
	LifetimeHeuristic = "heuristic"
)

// zoneKey reverses the labels, so that a zone's key begins those of the zones below it.
func zoneKey(name string) string {
	var key strings.Builder
	key.Grow(len(name) + 1)
	for end := len(name); end >= 0; {
		start := strings.LastIndexByte(name[:end], '.') + 1
		key.WriteString(name[start:end])
		key.WriteByte('.')
		end = start - 1
	}
	return key.String()
}

// ZoneOf returns the nearest zone that holds the host, or nil.
func (s *Snapshot) ZoneOf(host string) *Zone {
	for key := zoneKey(host); key != ""; key = key[:strings.LastIndexByte(key[:len(key)-1], '.')+1] {
		if zone := s.Zones.Get(key); zone != nil {
			return zone
		}
	}
	return nil
}

// ZoneServing is ZoneOf, or else the zone that has the host as an active custom hostname.
func (s *Snapshot) ZoneServing(host string) *Zone {
	if zone := s.ZoneOf(host); zone != nil {
		return zone
	}
	if hostname := s.lastProved(host); hostname != nil {
		return s.ZoneByID(hostname.Zone)
	}
	return nil
}

// OriginOf returns the origin that has a host of a zone, or "". A custom hostname needs a fallback origin to reach that.
func (s *Snapshot) OriginOf(zone *Zone, host string) string {
	if zone.Origin != "" && !route.Within(host, zone.Name) && s.ActiveHostname(host).OriginIn(zone) == "" {
		return ""
	}
	return zone.Origin
}

// zoneAbove returns the nearest other zone that holds a zone, or nil.
func (s *Snapshot) zoneAbove(zone *Zone) *Zone {
	if _, parent, found := strings.Cut(zone.Name, "."); found {
		return s.ZoneOf(parent)
	}
	return nil
}

// OwnZoneOf is ZoneOf, but nil unless the zone is the account's.
func (s *Snapshot) OwnZoneOf(account, host string) *Zone {
	if zone := s.ZoneOf(host); zone != nil && zone.Account == account {
		return zone
	}
	return nil
}

// FirstZone returns the zone of a Worker's first route, or else of its first custom domain, or nil.
func (s *Snapshot) FirstZone(w *Worker) *Zone {
	switch {
	case w != nil && len(w.Routes) > 0:
		return s.ZoneOf(PatternHost(w.Routes[0]))
	case w != nil && len(w.Domains) > 0:
		return s.ZoneOf(w.Domains[0])
	}
	return nil
}

// ZoneOfFlow returns the zone in which a Worker runs: the account's zone that has the host by which
// the flow came in, or else the Worker's first. The host is empty if it is not known.
func (s *Snapshot) ZoneOfFlow(worker WorkerKey, host string) *Zone {
	if zone := s.ZoneServing(host); zone != nil && zone.Account == worker.Account() {
		return zone
	}
	return s.FirstZone(s.Workers.Get(string(worker)))
}

// RunsIn reports whether a Worker is deployed in a zone, or its flow came in by that. The host is as for ZoneOfFlow.
func (s *Snapshot) RunsIn(worker WorkerKey, host string, zone *Zone) bool {
	if zone == nil || zone.Account != worker.Account() {
		return false
	}
	inZone := func(host string) bool { return route.Within(host, zone.Name) && s.ZoneOf(host) == zone }
	w := s.Workers.Get(string(worker))
	return s.ZoneServing(host) == zone || w != nil && (slices.ContainsFunc(w.Domains, inZone) ||
		slices.ContainsFunc(w.Routes, func(p route.Pattern) bool { return inZone(PatternHost(p)) }))
}

// IsFurtherZone reports whether a request's Host is in another of a Worker's zones than its first.
func (s *Snapshot) IsFurtherZone(w *Worker, authority string) bool {
	if w == nil || len(w.Routes)+len(w.Domains) < 2 {
		return false
	}
	host, _ := route.SplitHost(authority)
	return s.ZoneOfFlow(w.Key, host) != s.FirstZone(w)
}

// ZoneByID returns the zone, or nil.
func (s *Snapshot) ZoneByID(id string) *Zone {
	if name := s.ZoneNames.Get(id); name != nil {
		return s.Zones.Get(zoneKey(*name))
	}
	return nil
}

// DefaultZoneName is the domain that a host's owner registered.
func DefaultZoneName(host string) string {
	name, _ := publicsuffix.EffectiveTLDPlusOne(host)
	return cmp.Or(name, host)
}

// ProposeZone returns the account's zone of that name as it is, or as it would
// be if claimed. It fails if another account has a zone above or below the name.
func (s *Snapshot) ProposeZone(account, name string) (Zone, error) {
	taken := fail(ErrTaken,
		"%s overlaps a zone of another account. Use a hostname that this account owns, or give a narrower zone_name", name)
	if above := s.ZoneOf(name); above != nil {
		if above.Account != account {
			return Zone{}, taken
		}
		if above.Name == name {
			return *above, nil
		}
	}
	for _, below := range s.Zones.Prefix(zoneKey(name)) {
		if below.Account != account {
			return Zone{}, taken
		}
	}
	if suffix, listed := publicsuffix.PublicSuffix(name); suffix == name && (listed || account != s.FirstAccount()) {
		return Zone{}, fail(ErrInvalid, "%s is a public suffix, which no account can own. Use a domain below it", name)
	}
	return Zone{ID: StableID(account, name), Name: name, Account: account}, nil
}

// CheckNotReserved fails for a host below the cluster's own domain, which only the first account may claim.
func (s *Snapshot) CheckNotReserved(account, host, clusterDomain string) error {
	if route.Within(host, clusterDomain) && account != s.FirstAccount() {
		return fail(ErrTaken, "%s is below the cluster's own domain. Use workers_dev, or a hostname that this account owns",
			host)
	}
	return nil
}
