package catalog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"strings"
	"sync/atomic"
	"weak"

	"github.com/google/btree"
	"github.com/klauspost/compress/s2"
)

// Table is a sorted map of rows.
type Table[T any] struct {
	name string
	rows *btree.BTreeG[row[T]]
	// isLean is for a table with very many rows, of which a node uses few. Each is kept as compressed JSON, and decoded
	// only while it is in use. That takes less memory, and the collector has almost nothing to follow.
	// To go through such a table is fifty times slower, except by Keys and Mentioning.
	isLean bool
	// reads is set in a Tx.
	reads readSet
}

type row[T any] struct {
	key string
	// content is nil in a row that only stands for its key.
	*content[T]
}

// content is shared by all snapshots that have the row.
type content[T any] struct {
	// packed is the row's JSON, compressed. It is set in a lean table, or if the row has fields that T lacks.
	packed string
	// A committed row of a lean table has inUse in the place of kept. So it is the same pointer for as long as anything holds it.
	kept  *T
	inUse atomic.Pointer[weak.Pointer[T]]
}

// dictionary has what most rows of the lean tables share. Rows are packed only in memory, so it may change.
var dictionary = s2.MakeDict([]byte(`{"routes":[{"pattern":"www.example.com/*","worker":"","id":""}]}{"domain":"`+
	`{"key":"","tag":"","created":"2027-01-01T00:00:00Z","modified":"Z","meter":"","live":[{"version":"","manifest":"`+
	`","percent":100}],"history":"","subdomain":true,"previews":true,"routes":["","domains":["","tags":["`+
	`"uses":[{"worker":"","kind":"","resource":"`), nil)

// stored returns the row's JSON, in the buffer if that has room.
func (c *content[T]) stored(buffer []byte) json.RawMessage {
	text, err := dictionary.Decode(buffer, []byte(c.packed))
	if err != nil {
		panic(err) // insert has packed it.
	}
	return text
}

// value takes nil, and then returns nil.
func (c *content[T]) value() *T {
	if c == nil {
		return nil
	}
	for c.kept == nil {
		last := c.inUse.Load()
		if last != nil {
			if value := last.Value(); value != nil {
				return value
			}
		}
		value := new(T)
		if err := json.Unmarshal(c.stored(nil), value); err != nil {
			panic(err) // It has been decoded before.
		}
		if c.inUse.CompareAndSwap(last, new(weak.Make(value))) {
			return value
		}
	}
	return c.kept
}

// hasUnknown reports whether the row has fields that T lacks. It takes nil.
func (c *content[T]) hasUnknown() bool {
	if c == nil || c.packed == "" {
		return false
	}
	unknown, _ := decodeKnown(c.stored(nil), new(T))
	return unknown != nil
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
	return found.value()
}

// Len is the number of rows.
func (t *Table[T]) Len() int {
	t.reads.add(read{Table: t.name, Prefix: true})
	return t.rows.Len()
}

func (t *Table[T]) withPrefix(prefix string) iter.Seq[row[T]] {
	t.reads.add(read{Table: t.name, Key: prefix, Prefix: true})
	return func(yield func(row[T]) bool) {
		t.rows.AscendGreaterOrEqual(row[T]{key: prefix}, func(r row[T]) bool {
			return strings.HasPrefix(r.key, prefix) && yield(r)
		})
	}
}

// Keys yields the keys that begin with prefix, in order.
func (t *Table[T]) Keys(prefix string) iter.Seq[string] {
	rows := t.withPrefix(prefix)
	return func(yield func(string) bool) {
		rows(func(r row[T]) bool { return yield(r.key) })
	}
}

// Prefix yields the rows whose keys begin with prefix, in order.
func (t *Table[T]) Prefix(prefix string) iter.Seq2[string, *T] { return t.yielding(prefix, nil) }

// Mentioning is Prefix for a caller who wants only the rows that have a text as a field's name or as a
// value. It may yield others too, and spares a lean table the decoding of most.
func (t *Table[T]) Mentioning(prefix, text string) iter.Seq2[string, *T] {
	quoted, _ := json.Marshal(text)
	return t.yielding(prefix, quoted)
}

func (t *Table[T]) yielding(prefix string, partOfJSON []byte) iter.Seq2[string, *T] {
	rows := t.withPrefix(prefix)
	return func(yield func(string, *T) bool) {
		var text []byte
		rows(func(r row[T]) bool {
			if t.isLean && partOfJSON != nil {
				if text = r.stored(text); !bytes.Contains(text, partOfJSON) {
					return true
				}
			}
			return yield(r.key, r.value())
		})
	}
}

func (t *Table[T]) apply(o op) error {
	if o.Value == nil {
		t.delete(o.Key)
		return nil
	}
	value := new(T)
	unknown, err := decodeKnown(o.Value, value)
	if err != nil {
		return fmt.Errorf("%s %q: %w", t.name, o.Key, err)
	}
	if t.isLean {
		value = nil
	}
	t.insert(o, value, unknown != nil)
	return nil
}

// insert takes an op, and what its JSON decodes to, or nil if that is not to be kept.
func (t *Table[T]) insert(o op, kept *T, hasUnknown bool) {
	r := row[T]{key: o.Key, content: &content[T]{kept: kept}}
	if t.isLean || hasUnknown {
		// One allocation serves both.
		both := o.Key + string(dictionary.Encode(nil, o.Value)) //nolint:staticcheck // S2's successor exports no type for a dictionary, which short rows need.
		r.key = both[:len(o.Key)]
		r.packed = both[len(o.Key):]
	}
	t.rows.ReplaceOrInsert(r)
}

// set replaces a row outside a Tx, in a snapshot that nothing else has yet.
func (t *Table[T]) set(key string, value *T) { t.insert(t.op(key, value), value, false) }

// delete reports whether the table had the row.
func (t *Table[T]) delete(key string) bool {
	_, had := t.rows.Delete(row[T]{key: key})
	return had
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
			if r.packed != "" {
				return yield(op{Table: t.name, Key: r.key, Value: r.stored(nil)})
			}
			return yield(t.op(r.key, r.kept))
		})
	}
}
