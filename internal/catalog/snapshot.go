package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/btree"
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
func NewSnapshot() *Snapshot { return new(Snapshot).clone() }

// clone takes constant time: the two snapshots share rows until one is changed.
func (s *Snapshot) clone() *Snapshot {
	next := *s
	for name, t := range next.tables() {
		t.open(name)
	}
	next.unknown.open("")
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
	return t.apply(o)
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

// Table is a sorted map of rows.
type Table[T any] struct {
	name string
	rows *btree.BTreeG[row[T]]
	// reads is set in a Tx.
	reads readSet
}

type row[T any] struct {
	key   string
	value *T
	// stored is the row as it was read, if that has fields that T lacks.
	stored json.RawMessage
}

func (t *Table[T]) open(name string) {
	t.name = name
	if t.rows != nil {
		t.rows = t.rows.Clone()
	} else {
		t.rows = btree.NewG(16, func(a, b row[T]) bool { return a.key < b.key })
	}
}

func (t *Table[T]) noteReadsIn(reads readSet) { t.reads = reads }

// Get returns the row, or nil.
func (t *Table[T]) Get(key string) *T {
	t.reads.add(read{Table: t.name, Key: key})
	found, _ := t.rows.Get(row[T]{key: key})
	return found.value
}

// Len is the number of rows.
func (t *Table[T]) Len() int {
	t.reads.add(read{Table: t.name, Prefix: true})
	return t.rows.Len()
}

// Prefix yields the rows whose keys begin with prefix, in order.
func (t *Table[T]) Prefix(prefix string) iter.Seq2[string, *T] {
	t.reads.add(read{Table: t.name, Key: prefix, Prefix: true})
	return func(yield func(string, *T) bool) {
		t.rows.AscendGreaterOrEqual(row[T]{key: prefix}, func(r row[T]) bool {
			return strings.HasPrefix(r.key, prefix) && yield(r.key, r.value)
		})
	}
}

func (t *Table[T]) apply(o op) error {
	if o.Value == nil {
		t.rows.Delete(row[T]{key: o.Key})
		return nil
	}
	value := new(T)
	stored, err := decodeKnown(o.Value, value)
	if err != nil {
		return fmt.Errorf("%s %q: %w", t.name, o.Key, err)
	}
	t.rows.ReplaceOrInsert(row[T]{o.Key, value, stored})
	return nil
}

func (t *Table[T]) op(key string, value *T) op {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err) // Rows are plain data.
	}
	return op{Table: t.name, Key: key, Value: encoded}
}

func (t *Table[T]) dump() iter.Seq[op] {
	return func(yield func(op) bool) {
		t.rows.Ascend(func(r row[T]) bool {
			if r.stored != nil {
				return yield(op{Table: t.name, Key: r.key, Value: r.stored})
			}
			return yield(t.op(r.key, r.value))
		})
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
	next := row[T]{key: key, value: &value}
	o := t.op(key, &value)
	if old, _ := t.rows.Get(next); old.stored != nil {
		o.Value = keepUnknown(old.stored, t.op(key, old.value).Value, o.Value)
		next.stored = o.Value
	}
	t.rows.ReplaceOrInsert(next)
	tx.record(o)
}

func remove[T any](tx *Tx, t *Table[T], key string) {
	t.reads.add(read{Table: t.name, Key: key})
	if _, ok := t.rows.Delete(row[T]{key: key}); ok {
		tx.record(op{Table: t.name, Key: key})
	}
}
