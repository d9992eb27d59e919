package catalog

import (
	"fmt"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog/route"
)

// This file has how a zone comes to an account, and leaves it.

// Proof is a TXT record in DNS, by which an account shows that a domain is its own.
type Proof struct{ Name, Value string }

// UnprovedError refuses a zone. Once DNS has the record, the edit can be made again with it in Tx.Proofs.
type UnprovedError struct {
	Zone string
	Proof
}

func (e *UnprovedError) Error() string {
	return fmt.Sprintf("%s is not a zone of this account. Ask the operator for it, or prove that it is yours: "+
		"add to its DNS a TXT record with the name %s and the value %s, and try again", e.Zone, e.Name, e.Value)
}

func (e *UnprovedError) Unwrap() error { return ErrInvalid }

// ClaimZone gives an account a zone that it asks for. The first account is the operator's, and has any that is free.
// Another needs a proof, unless it has a zone above the name.
func (tx *Tx) ClaimZone(account, name string) (Zone, error) {
	zone, err := tx.ProposeZone(account, name)
	if err != nil || !zone.Created.IsZero() {
		return zone, err
	}
	// The value is no secret. It names the account, so that one account's record proves nothing for another.
	proof := Proof{Name: "_hearth-challenge." + name, Value: StableID("zone-proof", account, name)}
	if account != tx.FirstAccount() && tx.ZoneOf(name) == nil && !slices.Contains(tx.Proofs, proof) {
		return Zone{}, &UnprovedError{Zone: name, Proof: proof}
	}
	return tx.putZone(zone), nil
}

// SetZone is the operator's. It gives an account a zone, or replaces the settings of one that the account has.
func (tx *Tx) SetZone(account, name string, settings ZoneSettings) (Zone, error) {
	zone, err := tx.ProposeZone(account, name)
	if err != nil {
		return zone, err
	}
	zone.ZoneSettings = settings
	return tx.putZone(zone), nil
}

// EditZone changes what a zone's account may set.
func (tx *Tx) EditZone(id string, edit func(*Zone)) (Zone, error) {
	old := tx.ZoneByID(id)
	if old == nil {
		return Zone{}, fail(ErrNotFound, "the zone has been removed")
	}
	zone := *old
	edit(&zone)
	return tx.putZone(zone), nil
}

func (tx *Tx) putZone(zone Zone) Zone {
	if zone.Created.IsZero() {
		zone.Created = tx.now
		put(tx, &tx.ZoneNames, zone.ID, zone.Name)
	}
	put(tx, &tx.Zones, zoneKey(zone.Name), zone)
	return zone
}

// claimHost makes sure that the account owns the host, in the named zone if there is a name.
func (tx *Tx) claimHost(account, host, zoneName string) (err error) {
	if zoneName == "" {
		if tx.OwnZoneOf(account, host) != nil {
			return nil
		}
		zoneName = DefaultZoneName(host)
	} else if zoneName, err = route.ParseHost(zoneName); err != nil {
		return fail(ErrInvalid, "zone_name: %v", err)
	}
	if !route.Within(host, zoneName) {
		return fail(ErrInvalid, "%s is not in the zone %s. Correct the pattern or its zone_name, or first add the name as a custom hostname", host, zoneName)
	}
	_, err = tx.ClaimZone(account, zoneName)
	return err
}

// DeleteZone frees a zone that no route, custom domain, custom hostname or waiting room uses.
func (tx *Tx) DeleteZone(zone *Zone) error {
	for _, w := range tx.Workers.Prefix(zone.Account + "/") {
		hosts := slices.Clone(w.Domains)
		for _, p := range w.Routes {
			hosts = append(hosts, PatternHost(p))
		}
		if slices.ContainsFunc(hosts, func(host string) bool { return tx.ZoneOf(host).ID == zone.ID }) {
			return fail(ErrTaken, "Worker %q still has a route or a custom domain in %s. Remove that first", w.Key.Name(),
				zone.Name)
		}
	}
	for _, room := range tx.Rooms.Prefix(zone.ID + "/") {
		return fail(ErrTaken, "the waiting room %q is still in %s. Delete that first", room.Name, zone.Name)
	}
	for hostname := range tx.HostnamesOf(zone) {
		return fail(ErrTaken, "%s is still a custom hostname of %s. Delete that first", hostname.Name, zone.Name)
	}
	if err := tx.checkNoBucketIn(zone); err != nil {
		return err
	}
	tx.removeZone(zone)
	return nil
}

func (tx *Tx) removeZone(zone *Zone) {
	remove(tx, &tx.Zones, zoneKey(zone.Name))
	remove(tx, &tx.ZoneNames, zone.ID)
}

// ReclaimZone frees a zone and those below it, and removes their routes, custom domains and waiting rooms.
// Their custom hostnames stop at once, and are left to DropOrphanedHostnames, as one edit could not hold them all.
// It returns the zones as they were, each before those below it.
func (tx *Tx) ReclaimZone(zone *Zone) (freed []*Zone, _ error) {
	// The account would keep the hostnames through that zone.
	if above := tx.zoneAbove(zone); above != nil {
		return nil, fail(ErrTaken, "%s is within the zone %s of the same account. Name that one", zone.Name, above.Name)
	}
	if err := tx.dropHostsWithin(zone); err != nil {
		return nil, err
	}
	for _, below := range tx.Zones.Prefix(zoneKey(zone.Name)) {
		freed = append(freed, below)
	}
	for _, below := range freed {
		var rooms []*Room
		for _, room := range tx.Rooms.Prefix(below.ID + "/") {
			rooms = append(rooms, room)
		}
		for _, room := range rooms {
			tx.DeleteRoom(room)
		}
		tx.removeZone(below)
	}
	return freed, nil
}

// MoveZone gives a zone, and those below it, to another account. They keep only their settings.
// Their IDs change, so nothing that the earlier owner put in the cache is served again.
func (tx *Tx) MoveZone(zone *Zone, account string) error {
	if zone.Account == account {
		return nil
	}
	freed, err := tx.ReclaimZone(zone)
	if err != nil {
		return err
	}
	for _, moved := range freed {
		if _, err := tx.SetZone(account, moved.Name, moved.ZoneSettings); err != nil {
			return err
		}
	}
	return nil
}

// dropHostsWithin takes a zone's hostnames from its account's Workers and buckets.
func (tx *Tx) dropHostsWithin(zone *Zone) error {
	isWithin := func(c Claim) bool { return route.Within(PatternHost(c.Pattern), zone.Name) }
	var workers []*Worker
	for _, w := range tx.Workers.Prefix(zone.Account + "/") {
		if slices.ContainsFunc(w.routeClaims(), isWithin) || slices.ContainsFunc(w.domainClaims(), isWithin) {
			workers = append(workers, w)
		}
	}
	for _, w := range workers {
		if err := tx.SetRoutes(w.Key, slices.DeleteFunc(w.routeClaims(), isWithin)); err != nil {
			return err
		}
		if err := tx.SetDomains(w.Key, slices.DeleteFunc(w.domainClaims(), isWithin), false); err != nil {
			return err
		}
	}
	domainIsWithin := func(domain BucketDomain) bool { return route.Within(domain.Host, zone.Name) }
	for _, r := range slices.Collect(tx.Owned(zone.Account, KindR2, "")) {
		if !slices.ContainsFunc(r.Bucket.Domains, domainIsWithin) {
			continue
		}
		err := tx.EditBucket(zone.Account, r.ID, func(b *Bucket) error {
			b.Domains = slices.DeleteFunc(b.Domains, domainIsWithin)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
