package catalog

import (
	"strings"
	"time"
)

// Purge voids an account's cached responses that were asked for before a
// change. Since it is in the catalog, it reaches a node that was down, and a
// response that was still on its way.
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
	// PurgeZone takes a domain, and covers every name below it.
	PurgeZone = "zone"
	purgeAll  = "all"
)

// MaxCacheAge is the longest that a response is kept, so a purge can be forgotten after it.
const MaxCacheAge = 30 * 24 * time.Hour

// MaxPurgePrefix bounds a prefix, since a URL is looked up by each of its own.
const MaxPurgePrefix = 1024

// maxPurges is how many an account may have on record. Past it they become one purge of everything.
const maxPurges = 100_000

func purgeKey(account, kind, value string) string { return account + "/" + kind + "/" + value }

// Purge records purges of one kind.
func (tx *Tx) Purge(account, kind string, values ...string) {
	// The edit may get a later number. A response that was asked for in between is newer than
	// the call to purge, since Update catches up with the log before it begins.
	purge := Purge{Number: tx.Number + 1, Time: tx.now}
	for _, value := range values {
		put(tx, &tx.Purges, purgeKey(account, kind, value), purge)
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
		put(tx, &tx.Purges, purgeKey(account, purgeAll, ""), purge)
	}
}

// Purged reports whether a response that was asked for at a change has been purged since.
func (s *Snapshot) Purged(since uint64, account, host, url string, tags []string) bool {
	if since >= s.Number || s.Purges.Len() == 0 {
		return false
	}
	by := func(kind, value string) bool {
		p := s.Purges.Get(purgeKey(account, kind, value))
		return p != nil && p.Number > since
	}
	purged := by(purgeAll, "") || by(PurgeURL, url) || by(PurgeHost, host)
	for domain := host; domain != ""; _, domain, _ = strings.Cut(domain, ".") {
		purged = purged || by(PurgeZone, domain)
	}
	for _, tag := range tags {
		purged = purged || by(PurgeTag, tag)
	}
	if purged || !s.hasPrefixPurges(account, host) {
		return purged
	}
	for end := len(host) + 1; end <= min(len(url), MaxPurgePrefix); end++ {
		purged = purged || by(PurgePrefix, url[:end])
	}
	return purged
}

func (s *Snapshot) hasPrefixPurges(account, host string) bool {
	for range s.Purges.Prefix(purgeKey(account, PurgePrefix, host+"/")) {
		return true
	}
	return false
}
