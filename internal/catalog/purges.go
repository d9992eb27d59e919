package catalog

import (
	"strings"
	"time"
)

// Purge voids a zone's cached responses that were asked for before a change. Since it is in the
// catalog, it reaches a node that was down, and a response that was still on its way.
//
// A response notes which purges selected it when it was asked for, and is void once those are
// others. Comparing numbers would not do: a store that is restored gives them out again.
type Purge struct {
	Number uint64    `json:"number"`
	Time   time.Time `json:"time"`
}

// What a purge selects by.
const (
	// PurgeURL takes a URL without its scheme.
	PurgeURL  = "url"
	PurgeTag  = "tag"
	PurgeHost = "host"
	// PurgePrefix takes the start of a URL without its scheme, from its hostname to at least the first slash.
	PurgePrefix = "prefix"
	// PurgeZone takes the empty value, and covers all that the zone has cached.
	PurgeZone = "zone"
)

// MaxCacheAge is the longest that a response is kept, so a purge can be forgotten after it.
const MaxCacheAge = 30 * 24 * time.Hour

// MaxPurgePrefix bounds a prefix, since a URL is looked up by each of its own.
const MaxPurgePrefix = 1024

// maxPurges is how many an account may have on record. Past it they become one purge of everything.
const maxPurges = 100_000

func purgeKey(account, zoneID, kind, value string) string {
	return account + "/" + zoneID + "/" + kind + "/" + value
}

// accountPurgeKey is that of the purge which covers all of an account's zones.
func accountPurgeKey(account string) string { return account + "/all/" }

// Purge records purges of one kind.
func (tx *Tx) Purge(zone *Zone, kind string, values ...string) {
	account := zone.Account
	purge := Purge{Number: tx.Number + 1, Time: tx.now}
	for _, value := range values {
		put(tx, &tx.Purges, purgeKey(account, zone.ID, kind, value), purge)
	}
	// Asking the table for its length would make every two purges conflict.
	if purge.Number%64 != 0 && tx.Purges.rows.Len() < maxPurges {
		return
	}
	var all, old []string
	for key, p := range tx.Purges.Prefix(account + "/") {
		all = append(all, key)
		if tx.now.Sub(p.Time) > MaxCacheAge+24*time.Hour {
			old = append(old, key)
		}
	}
	overflow := len(all)-len(old) > maxPurges
	if overflow {
		old = all
	}
	for _, key := range old {
		remove(tx, &tx.Purges, key)
	}
	if overflow {
		put(tx, &tx.Purges, accountPurgeKey(account), purge)
	}
}

// Purgeable is what purges select a cached response by.
type Purgeable struct {
	Account string `json:"account"`
	// Zone is an ID, or empty for a response that belongs to none.
	Zone string `json:"zone,omitempty"`
	// URLs have no scheme and no port. A response that a Worker gave a key has that as a second one.
	URLs []string `json:"urls"`
	Tags []string `json:"tags,omitempty"`
}

// PurgeSum is a checksum of the purges that select a response. It changes with each further one.
func (s *Snapshot) PurgeSum(response *Purgeable) (sum uint64) {
	if s.Purges.Len() == 0 {
		return 0
	}
	consider := func(p *Purge) {
		if p != nil {
			sum += p.Number + uint64(p.Time.UnixNano())
		}
	}
	key := func(kind, value string) string { return purgeKey(response.Account, response.Zone, kind, value) }
	consider(s.Purges.Get(accountPurgeKey(response.Account)))
	consider(s.Purges.Get(key(PurgeZone, "")))
	for _, tag := range response.Tags {
		consider(s.Purges.Get(key(PurgeTag, tag)))
	}
	for _, url := range response.URLs {
		host, _, _ := strings.Cut(url, "/")
		consider(s.Purges.Get(key(PurgeURL, url)))
		consider(s.Purges.Get(key(PurgeHost, host)))
		if !s.hasPurges(key(PurgePrefix, host+"/")) {
			continue
		}
		for end := len(host) + 1; end <= min(len(url), MaxPurgePrefix); end++ {
			consider(s.Purges.Get(key(PurgePrefix, url[:end])))
		}
	}
	return sum
}

func (s *Snapshot) hasPurges(keyPrefix string) bool {
	for range s.Purges.Keys(keyPrefix) {
		return true
	}
	return false
}
