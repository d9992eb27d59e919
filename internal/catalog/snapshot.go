package catalog

import (
	"bytes"
	"context"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"
)

// Snapshot is the catalog after one change. Nothing that it returns may be changed.
type Snapshot struct {
	// Number is that of the last change applied.
	Number uint64

	Accounts      Table[Account]     // by ID
	Subdomains    Table[string]      // account IDs, by subdomain
	Tokens        Table[StoredToken] // by verifierOf the signing key
	Workers       Table[Worker]      // by WorkerKey
	Namespaces    Table[Namespace]   // by account ID, "/" and ID
	Resources     Table[Resource]    // by resourceKey
	ResourceNames Table[string]      // IDs, by nameKey
	Zones         Table[Zone]        // by zoneKey of the name
	ZoneNames     Table[string]      // by zone ID
	Sites         Table[Site]        // by hostname, or by the end of one for patterns that begin with *
	Hostnames     Table[Hostname]    // by Hostname.Key
	ProvedNames   Table[string]      // keys of Hostnames, by name: the last of each name to be proved
	Certificates  Table[Certificate] // by subject
	Paces         Table[time.Time]   // see orders.go
	Purges        Table[Purge]       // by purgeKey
	Rooms         Table[Room]        // by zone ID, "/" and ID
	RingStates    Table[Rings]       // one row
	Settings      Table[string]      // the cluster's own

	// scheduled has the keys of the Workers that may have schedules. It is not stored, and a Tx does not change it.
	scheduled Table[struct{}]
	// earlierTokens is the table of store formats 1 and 2, which has each token under its signing key.
	earlierTokens Table[Token]
	// unknown has the rows of tables that only a later release knows, by the table's name, a space and the key.
	unknown Table[json.RawMessage]
}

// table is a Table of any type.
type table interface {
	open(name string)
	noteReadsIn(readSet)
	apply(op) error
	dump() iter.Seq[op]
	Len() int
}

// tables lists the tables by their stored names.
func (s *Snapshot) tables() map[string]table {
	return map[string]table{
		"accounts": &s.Accounts, "subdomains": &s.Subdomains, "api_tokens": &s.Tokens, "workers": &s.Workers,
		"zones": &s.Zones, "zone_names": &s.ZoneNames, "sites": &s.Sites, "settings": &s.Settings,
		"purges": &s.Purges, "rings": &s.RingStates, "namespaces": &s.Namespaces,
		"resources": &s.Resources, "resource_names": &s.ResourceNames, "rooms": &s.Rooms,
		"hostnames": &s.Hostnames, "proved_names": &s.ProvedNames, "certificates": &s.Certificates, "paces": &s.Paces,
		earlierTokensTable: &s.earlierTokens,
	}
}

// NewSnapshot returns that of an empty catalog.
func NewSnapshot() *Snapshot {
	s := new(Snapshot)
	s.Workers.isLean = true
	s.Sites.isLean = true
	return s.clone()
}

// clone takes constant time: the two snapshots share rows until one is changed.
func (s *Snapshot) clone() *Snapshot {
	next := *s
	for name, t := range next.tables() {
		t.open(name)
	}
	next.unknown.open("")
	next.scheduled.open("")
	return &next
}

func (s *Snapshot) size() (rows int) {
	for _, t := range s.tables() {
		rows += t.Len()
	}
	return rows
}

func (s *Snapshot) apply(o op) error {
	t, ok := s.tables()[o.Table]
	if !ok {
		return s.unknown.apply(op{Key: o.Table + " " + o.Key, Value: o.Value})
	}
	if o.Table == s.Workers.name && bytes.Contains(o.Value, []byte(`"schedules"`)) {
		s.scheduled.set(o.Key, new(struct{}))
	} else if o.Table == s.Workers.name {
		s.scheduled.delete(o.Key)
	}
	return t.apply(o)
}

// Scheduled yields the Workers that have schedules, without a look at the others. It is not for a Tx.
func (s *Snapshot) Scheduled() iter.Seq[*Worker] {
	return func(yield func(*Worker) bool) {
		for key := range s.scheduled.Keys("") {
			if w := s.Workers.Get(key); len(w.Schedules) > 0 && !yield(w) {
				return
			}
		}
	}
}

// dump yields an op for each row.
func (s *Snapshot) dump() iter.Seq[op] {
	return func(yield func(op) bool) {
		tables := s.tables()
		for _, name := range slices.Sorted(maps.Keys(tables)) {
			for o := range tables[name].dump() {
				if !yield(o) {
					return
				}
			}
		}
		for o := range s.unknown.dump() {
			o.Table, o.Key, _ = strings.Cut(o.Key, " ")
			if !yield(o) {
				return
			}
		}
	}
}

// Tx is a change being made. Its snapshot shows its own writes. Others may be committed before it.
type Tx struct {
	*Snapshot
	ctx     context.Context
	catalog *Catalog
	now     time.Time
	ops     []op
	reads   readSet
	// audit is nil for a change that is nobody's.
	audit *auditNotes
	// Proofs are those that the caller has found in DNS.
	Proofs []Proof
}

// record keeps only the last of several writes in a row to one key.
func (tx *Tx) record(o op) {
	if last := len(tx.ops) - 1; last >= 0 && tx.ops[last].Table == o.Table && tx.ops[last].Key == o.Key {
		tx.ops = tx.ops[:last]
	}
	tx.ops = append(tx.ops, o)
}

func put[T any](tx *Tx, t *Table[T], key string, value T) {
	t.reads.add(read{Table: t.name, Key: key})
	noteChange(tx, t, key, &value)
	o := t.op(key, &value)
	old, _ := t.rows.Get(row[T]{key: key})
	hasUnknown := old.hasUnknown()
	if hasUnknown {
		o.Value = keepUnknown(old.stored(nil), t.op(key, old.value()).Value, o.Value)
	}
	t.insert(o, &value, hasUnknown)
	tx.record(o)
}

func remove[T any](tx *Tx, t *Table[T], key string) {
	t.reads.add(read{Table: t.name, Key: key})
	noteChange(tx, t, key, nil)
	if t.delete(key) {
		tx.record(op{Table: t.name, Key: key})
	}
}
