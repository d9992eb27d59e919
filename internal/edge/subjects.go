package edge

import (
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
)

// Subjects says which names get a certificate from the CA.
type Subjects struct {
	*Edge
	// Listed are the hostnames and wildcards that the operator has named.
	Listed []string
	// Wildcards is set if the node can answer DNS challenges.
	Wildcards bool
}

// Of returns the hostname or the wildcard whose certificate a host is to have, and the account that
// the order counts for. The subject is empty if the host may have none.
func (s Subjects) Of(host string) (subject, account string) {
	snapshot := s.Catalog.Snapshot()
	hostname := snapshot.ActiveHostname(host)
	if hostname != nil && hostname.Uploaded != nil {
		return "", ""
	}
	if s.Wildcards {
		_, parent, _ := strings.Cut(host, ".")
		if account := s.ownerOfWildcard(snapshot, parent); account != "" {
			return "*." + parent, account
		}
	}
	switch {
	case host == s.Domain || host == s.R2Host || slices.Contains(s.Listed, host):
		return host, snapshot.FirstAccount()
	case hostname != nil:
		return host, hostname.Account
	}
	// A wildcard route does not count, or a stranger could have a certificate ordered for each name below it.
	if w := s.find(snapshot, host, func(p route.Pattern) bool { return p.Host == host }); w != nil {
		return host, w.Key.Account()
	}
	if bucket := s.publicBucket(snapshot, host); bucket != nil {
		return host, bucket.Account
	}
	if zone := s.originZone(snapshot, host); zone != nil && strings.TrimPrefix(host, "www.") == zone.Name {
		return host, zone.Account
	}
	return "", ""
}

// ownerOfWildcard returns the account for which the names just below a parent have a wildcard certificate, or "".
func (s Subjects) ownerOfWildcard(snapshot *catalog.Snapshot, parent string) (account string) {
	switch {
	case parent == s.Domain || slices.Contains(s.Listed, "*."+parent):
		return snapshot.FirstAccount()
	case !route.Within(parent, s.Domain):
		return ""
	case parent == s.R2Host || snapshot.Sites.Get("."+parent) != nil:
		return snapshot.FirstAccount()
	}
	// An account that has deployed nothing needs no order.
	if id := snapshot.Subdomains.Get(strings.TrimSuffix(parent, "."+s.Domain)); id != nil {
		for range snapshot.Workers.Keys(*id + "/") {
			return *id
		}
	}
	return ""
}

// Ahead lists the wildcards to order before any visitor asks, as their challenges are slow.
func (s Subjects) Ahead() []string {
	if !s.Wildcards {
		return nil
	}
	wildcards := slices.DeleteFunc(slices.Clone(s.Listed), func(subject string) bool { return !strings.HasPrefix(subject, "*.") })
	snapshot := s.Catalog.Snapshot()
	for name, id := range snapshot.Subdomains.Prefix("") {
		if *id != snapshot.FirstAccount() {
			wildcards = append(wildcards, "*."+name+"."+s.Domain)
		}
	}
	return append(wildcards, "*."+s.Domain)
}
