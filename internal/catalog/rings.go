package catalog

import (
	"cmp"
	"slices"

	"github.com/hearth-workers/hearth/ring"
)

// Rings is how the cluster gives keys their homes, and the migration to another way, if there is one.
type Rings struct {
	Current RingVersion  `json:"current"`
	Next    *RingVersion `json:"next,omitempty"`
	// Percent of the keys use Next, in the Datacenters; none listed means all.
	Percent     float64  `json:"percent,omitempty"`
	Datacenters []string `json:"datacenters,omitempty"`
	// Made is the highest version so far.
	Made int `json:"made"`
}

// RingVersion is one way.
type RingVersion struct {
	Version int         `json:"version"`
	Scheme  ring.Scheme `json:"scheme"`
}

const ringsKey = "rings"

// firstRings must stay as it is: stores that never migrated rely on it.
var firstRings = &Rings{Current: RingVersion{1, ring.Rendezvous}, Made: 1}

// Rings returns the same pointer until they change.
func (s *Snapshot) Rings() *Rings { return cmp.Or(s.RingStates.Get(ringsKey), firstRings) }

// PercentIn is the share of keys that use Next in a data center.
func (r Rings) PercentIn(datacenter string) float64 {
	if r.Next == nil || len(r.Datacenters) > 0 && !slices.Contains(r.Datacenters, datacenter) {
		return 0
	}
	return r.Percent
}

// Migration starts a migration or turns its dials. What is not given stays as it is.
type Migration struct {
	Scheme      ring.Scheme `json:"scheme,omitempty"`
	Percent     *float64    `json:"percent,omitempty"`
	Datacenters *[]string   `json:"datacenters,omitempty"`
}

// With returns the rings after a Migration.
func (r Rings) With(m Migration) (Rings, error) {
	switch {
	case m.Percent != nil && !(*m.Percent >= 0 && *m.Percent <= 100):
		return r, fail(ErrInvalid, "the percentage is %g; use 0 to 100", *m.Percent)
	case r.Next != nil && m.Scheme != "" && m.Scheme != r.Next.Scheme:
		return r, fail(ErrTaken, "a migration to %s is under way. End it first with: hearth ring finish", r.Next.Scheme)
	case r.Next == nil && m.Scheme == "":
		return r, fail(ErrInvalid, "no migration is under way. Start one with: hearth ring migrate --scheme NAME")
	case r.Next == nil && m.Scheme == r.Current.Scheme:
		return r, fail(ErrInvalid, "the ring already uses %s", m.Scheme)
	case r.Next == nil:
		if _, err := ring.New(m.Scheme, nil); err != nil {
			return r, fail(ErrInvalid, "%v", err)
		}
		r.Made++
		r.Next = &RingVersion{r.Made, m.Scheme}
	}
	r.Percent = *cmp.Or(m.Percent, &r.Percent)
	r.Datacenters = *cmp.Or(m.Datacenters, &r.Datacenters)
	return r, nil
}

// Finished returns the rings with the one that has no keys left dropped.
func (r Rings) Finished() (Rings, error) {
	switch {
	case r.Next == nil:
		return r, fail(ErrInvalid, "no migration is under way")
	case r.Percent == 0:
		return Rings{Current: r.Current, Made: r.Made}, nil
	case r.Percent == 100 && len(r.Datacenters) == 0:
		return Rings{Current: *r.Next, Made: r.Made}, nil
	}
	return r, fail(ErrInvalid,
		"both rings have keys. First run `hearth ring migrate --percent 100 --datacenters all`, or `hearth ring rollback`")
}

// SetRings replaces the rings.
func (tx *Tx) SetRings(r Rings) { put(tx, &tx.RingStates, ringsKey, r) }
