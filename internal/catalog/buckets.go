package catalog

import (
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog/route"
)

const (
	// bucketHostSetting, followed by a custom domain or by a PublicLabel, has the resourceKey of the bucket that answers there.
	bucketHostSetting = "bucket-host/"
	maxBucketDomains  = 100
)

// Bucket is an R2 bucket's settings. Its rules have the names of Cloudflare's API.
type Bucket struct {
	// Public makes its objects readable at its PublicLabel, below the cluster's host for R2.
	Public    bool            `json:"public,omitempty"`
	Domains   []BucketDomain  `json:"domains,omitempty"`
	CORS      []CORSRule      `json:"cors,omitempty"`
	Lifecycle []LifecycleRule `json:"lifecycle,omitempty"`
}

// BucketDomain is a hostname at which anyone can read a bucket's objects.
type BucketDomain struct {
	Host    string `json:"host"`
	Enabled bool   `json:"enabled"`
}

// CORSRule lets pages of other origins use a bucket.
type CORSRule struct {
	ID      string `json:"id,omitempty"`
	Allowed struct {
		Origins []string `json:"origins"`
		Methods []string `json:"methods"`
		Headers []string `json:"headers,omitempty"`
	} `json:"allowed"`
	Exposed []string `json:"exposeHeaders,omitempty"`
	MaxAge  float64  `json:"maxAgeSeconds,omitempty"`
}

// LifecycleRule deletes old objects, or aborts old multipart uploads.
type LifecycleRule struct {
	ID         string `json:"id"`
	Enabled    bool   `json:"enabled"`
	Conditions struct {
		Prefix string `json:"prefix"`
	} `json:"conditions"`
	Expire *Transition `json:"deleteObjectsTransition,omitempty"`
	Abort  *Transition `json:"abortMultipartUploadsTransition,omitempty"`
}

// Transition says when a rule acts.
type Transition struct {
	Condition struct {
		// Type is "Age", with MaxAge in seconds, or "Date".
		Type   string    `json:"type"`
		MaxAge float64   `json:"maxAge,omitempty"`
		Date   time.Time `json:"date,omitzero"`
	} `json:"condition"`
}

// IsDue reports whether the rule acts now, on what was written at a time.
func (t *Transition) IsDue(written, now time.Time) bool {
	if t.Condition.Type == "Date" {
		return !now.Before(t.Condition.Date)
	}
	return now.Sub(written).Seconds() >= t.Condition.MaxAge
}

// PublicLabel is the first part of a public bucket's hostname.
func (r *Resource) PublicLabel() string { return "pub-" + r.ID }

// bucketHosts are the names under which a bucket is in the settings.
func (r *Resource) bucketHosts() (hosts []string) {
	for _, domain := range r.Bucket.Domains {
		hosts = append(hosts, domain.Host)
	}
	if r.Bucket.Public {
		hosts = append(hosts, r.PublicLabel())
	}
	return hosts
}

func (s *Snapshot) bucketNamed(name string) *Resource {
	if key := s.setting(bucketHostSetting + name); key != "" {
		return s.Resources.Get(key)
	}
	return nil
}

// BucketAt returns the bucket that anyone can read at a hostname, or nil. r2Host is the cluster's for R2.
func (s *Snapshot) BucketAt(host, r2Host string) *Resource {
	if route.Within(host, r2Host) {
		label, parent, _ := strings.Cut(host, ".")
		if r := s.bucketNamed(label); r != nil && label == r.PublicLabel() && parent == r2Host {
			return r
		}
		return nil
	}
	r := s.bucketNamed(host)
	if r == nil || !slices.Contains(r.Bucket.Domains, BucketDomain{Host: host, Enabled: true}) {
		return nil
	}
	return r
}

func (tx *Tx) dropBucketHosts(r *Resource) {
	for _, host := range r.bucketHosts() {
		remove(tx, &tx.Settings, bucketHostSetting+host)
	}
}

// EditBucket changes a bucket's settings, and claims the zones of its domains.
func (tx *Tx) EditBucket(account, id string, edit func(*Bucket) error) error {
	old := tx.Resource(account, KindR2, id)
	if old == nil {
		return fail(ErrNotFound, "the bucket has been deleted")
	}
	r := *old
	r.Bucket.Domains = slices.Clone(r.Bucket.Domains)
	if err := edit(&r.Bucket); err != nil {
		return err
	}
	if err := Between("the number of the bucket's domains", len(r.Bucket.Domains), 0, maxBucketDomains); err != nil {
		return err
	}
	for _, domain := range r.Bucket.Domains {
		if err := tx.claimHost(account, domain.Host, ""); err != nil {
			return err
		}
	}
	tx.dropBucketHosts(old)
	for _, host := range r.bucketHosts() {
		if other := tx.bucketNamed(host); other != nil {
			return fail(ErrTaken, "%s is a custom domain of the bucket %q. Remove it there first", host, other.Name)
		}
		put(tx, &tx.Settings, bucketHostSetting+host, resourceKey(account, KindR2, id))
	}
	return tx.PutResource(&r)
}

// checkNoBucketIn fails if a bucket has a domain in a zone.
func (tx *Tx) checkNoBucketIn(zone *Zone) error {
	for r := range tx.Owned(zone.Account, KindR2, "") {
		for _, domain := range r.Bucket.Domains {
			if route.Within(domain.Host, zone.Name) && tx.ZoneOf(domain.Host).ID == zone.ID {
				return fail(ErrTaken, "the bucket %q still has the domain %s. Remove that first", r.Name, domain.Host)
			}
		}
	}
	return nil
}
