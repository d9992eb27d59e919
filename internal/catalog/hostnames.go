package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/publicsuffix"
)

const (
	// DefaultHostnames bounds the custom hostnames of an account that has no quota for them.
	DefaultHostnames = 500_000
	// ProofTime is how long a hostname's proof is looked for, and its first certificate ordered, after it was last asked for.
	ProofTime = 7 * 24 * time.Hour
)

// Hostname is a custom hostname: a name of someone else's that a zone serves. Any number of zones
// may ask for one name, so that none can keep it from the others. The last to prove it serves it.
type Hostname struct {
	Name    string    `json:"name"`
	Account string    `json:"account"`
	Zone    string    `json:"zone"`
	Created time.Time `json:"created"`
	// Asked is when it was last edited, or zero if it never was.
	Asked time.Time `json:"asked,omitzero"`
	// Proved stays set when another zone takes the name.
	Proved bool `json:"proved,omitempty"`
	// Losses counts the times that it was edited after another zone had taken the name.
	Losses int `json:"losses,omitempty"`
	// Problem is why the last look found no proof.
	Problem string `json:"problem,omitempty"`
	HostnameSettings
}

// HostnameSettings are what a hostname's account sets.
type HostnameSettings struct {
	// Metadata is a JSON object, for request.cf.hostMetadata.
	Metadata json.RawMessage `json:"metadata,omitempty"`
	// Origin takes the place of the zone's fallback origin.
	Origin string      `json:"origin,omitempty"`
	TLS    HostnameTLS `json:"tls,omitzero"`
	// Uploaded, if it is set, is shown in place of a certificate from the CA.
	Uploaded *UploadedCertificate `json:"uploaded,omitempty"`
}

// HostnameTLS has the values of Cloudflare's API. An empty one is the default.
type HostnameTLS struct {
	MinVersion string `json:"min_tls_version,omitempty"`
	HTTP2      string `json:"http2,omitempty"`
	TLS13      string `json:"tls_1_3,omitempty"`
	// Method, BundleMethod and Authority are kept to be shown again.
	Method       string `json:"method,omitempty"`
	BundleMethod string `json:"bundle_method,omitempty"`
	Authority    string `json:"authority,omitempty"`
}

// UploadedCertificate describes certificates that are in the store, sealed, with their keys.
type UploadedCertificate struct {
	ID string    `json:"id"`
	At time.Time `json:"at"`
	Issued
}

// HostnameID is the ID that a name has in a zone.
func HostnameID(zoneID, name string) string { return StableID("hostname", zoneID, name) }

func hostnameKey(account, zoneID, id string) string { return account + "/" + zoneID + "/" + id }

// ID is unique in the cluster.
func (h *Hostname) ID() string { return HostnameID(h.Zone, h.Name) }

// Key is the hostname's in Snapshot.Hostnames.
func (h *Hostname) Key() string { return hostnameKey(h.Account, h.Zone, h.ID()) }

// LastAsked is when the hostname was made, or last edited.
func (h *Hostname) LastAsked() time.Time { return cmp.Or(h.Asked, h.Created) }

// Proof is the TXT record that proves the name. If the name is deleted and added again, or has moved to another
// zone, it needs another: a record that its owner has forgotten in DNS must not take it back.
func (h *Hostname) Proof() Proof {
	return Proof{Name: "_cf-custom-hostname." + h.Name, Value: StableID("hostname-proof", h.ID(), h.Created.Format(time.RFC3339Nano), strconv.Itoa(h.Losses))}
}

// ProofPath is where the name's present server can show the Proof's value instead.
func (h *Hostname) ProofPath() string { return "/.well-known/cf-custom-hostname-challenge/" + h.ID() }

// OriginIn returns the name in the zone that answers for the hostname when no route does, or "". It takes nil.
func (h *Hostname) OriginIn(zone *Zone) string {
	if h == nil {
		return ""
	}
	return cmp.Or(h.Origin, zone.Fallback.Name)
}

// Hostname returns a zone's custom hostname by its ID, or nil.
func (s *Snapshot) Hostname(zone *Zone, id string) *Hostname {
	return s.Hostnames.Get(hostnameKey(zone.Account, zone.ID, id))
}

// HostnamesOf yields a zone's custom hostnames, in the order of their IDs.
func (s *Snapshot) HostnamesOf(zone *Zone) iter.Seq[*Hostname] {
	return func(yield func(*Hostname) bool) {
		for _, h := range s.Hostnames.Prefix(hostnameKey(zone.Account, zone.ID, "")) {
			if !yield(h) {
				return
			}
		}
	}
}

func (s *Snapshot) lastProved(name string) *Hostname {
	if key := s.ProvedNames.Get(name); key != nil {
		return s.Hostnames.Get(*key)
	}
	return nil
}

// ActiveHostname returns the custom hostname that is served under a name, or nil. A name in a zone
// of the cluster is that zone's, whoever had proved it before.
func (s *Snapshot) ActiveHostname(name string) *Hostname {
	h := s.lastProved(name)
	if h == nil {
		return nil
	}
	if zone := cmp.Or(s.ZoneOf(name), s.ZoneByID(h.Zone)); zone == nil || zone.ID != h.Zone {
		return nil
	}
	return h
}

// AddHostname gives a zone a custom hostname. A name within the zone itself needs no proof.
func (tx *Tx) AddHostname(zoneID, name string, settings HostnameSettings) (*Hostname, error) {
	zone := tx.ZoneByID(zoneID)
	if zone == nil {
		return nil, fail(ErrNotFound, "the zone has been removed")
	}
	if suffix, _ := publicsuffix.PublicSuffix(name); suffix == name || strings.Trim(suffix, "0123456789") == "" {
		return nil, fail(ErrInvalid, "%s cannot be a custom hostname. Give a domain or a name below one, as in shop.example.com", name)
	}
	if holder := tx.ZoneOf(name); holder != nil && holder.ID != zone.ID {
		return nil, fail(ErrTaken, "%s is in another zone of this cluster, which serves it. Give it a route there", name)
	}
	if tx.Hostname(zone, HostnameID(zone.ID, name)) != nil {
		return nil, fail(ErrTaken, "%s is already a custom hostname of %s", name, zone.Name)
	}
	if err := tx.checkHostnameQuota(zone.Account); err != nil {
		return nil, err
	}
	h := &Hostname{Name: name, Account: zone.Account, Zone: zone.ID, Created: tx.now, HostnameSettings: settings}
	tx.putHostname(h, tx.ZoneOf(name) != nil)
	return h, nil
}

// checkHostnameQuota notes no read of the table, or every two additions would conflict.
// So those that are made at one moment can pass the quota together.
func (tx *Tx) checkHostnameQuota(account string) error {
	limit := cmp.Or(tx.Accounts.Get(account).Quota.Hostnames, DefaultHostnames)
	unnoted := Table[Hostname]{rows: tx.Hostnames.rows}
	if unnoted.Len() < limit {
		return nil
	}
	count := 0
	for range unnoted.Keys(account) {
		count++
	}
	if count >= limit {
		return fail(ErrInvalid, "the account has its quota of %d custom hostnames. Delete one, or ask the operator for more", limit)
	}
	return nil
}

func (tx *Tx) putHostname(h *Hostname, isProvedNow bool) {
	if isProvedNow {
		h.Proved = true
		h.Problem = ""
		put(tx, &tx.ProvedNames, h.Name, h.Key())
	}
	put(tx, &tx.Hostnames, h.Key(), *h)
}

// EditHostname changes a hostname's settings. It also asks anew for a proof or a certificate that the hostname lacks.
func (tx *Tx) EditHostname(key string, edit func(*HostnameSettings)) (*Hostname, error) {
	old := tx.Hostnames.Get(key)
	if old == nil {
		return nil, fail(ErrNotFound, "the custom hostname has been deleted")
	}
	h := *old
	edit(&h.HostnameSettings)
	h.Asked = tx.now
	h.Proved = tx.ActiveHostname(h.Name) == old
	if h.Proved {
		tx.HastenOrder(h.Name)
	} else if old.Proved {
		h.Losses++
	}
	tx.putHostname(&h, false)
	return &h, nil
}

// DeleteHostname removes a custom hostname, if it is still there.
func (tx *Tx) DeleteHostname(h *Hostname) {
	if key := tx.ProvedNames.Get(h.Name); key != nil && *key == h.Key() {
		remove(tx, &tx.ProvedNames, h.Name)
	}
	remove(tx, &tx.Hostnames, h.Key())
}

// Finding is what a look for a hostname's proof found. Problem is empty if it found the proof.
type Finding struct {
	Hostname *Hostname
	Problem  string
}

// RecordFindings makes active the hostnames that are proved, and notes why the others are not.
func (c *Catalog) RecordFindings(ctx context.Context, findings []Finding) error {
	return updateEach(ctx, c, findings, func(tx *Tx, found Finding) error {
		current := tx.Hostnames.Get(found.Hostname.Key())
		if current == nil || current.Proved || current.Proof() != found.Hostname.Proof() {
			return nil
		}
		if found.Problem == "" || found.Problem != current.Problem {
			h := *current
			h.Problem = found.Problem
			tx.putHostname(&h, found.Problem == "")
		}
		return nil
	})
}

// DropOrphanedHostnames deletes those of the hostnames whose zones are gone.
func (c *Catalog) DropOrphanedHostnames(ctx context.Context, hostnames []*Hostname) error {
	return updateEach(ctx, c, hostnames, func(tx *Tx, h *Hostname) error {
		if tx.ZoneByID(h.Zone) == nil {
			tx.DeleteHostname(h)
		}
		return nil
	})
}
