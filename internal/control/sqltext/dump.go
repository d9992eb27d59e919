package sqltext

import (
	"io"
	"iter"
	"slices"
	"strings"
)

// A dump from SQLite's shell has statements that workerd refuses. It brackets itself with a transaction,
// writes to SQLite's own tables, and fills a virtual table by way of the shadow tables behind that. So does one from Python.

// Dump is a file of statements, as it is being read.
type Dump struct {
	// KeysOff is set once the file has turned foreign keys off.
	KeysOff bool
	// KeysOnAgain is set if it has turned them on after that.
	KeysOnAgain bool
	// Changes is set once it has had a statement that does more than add, and so could make a foreign key act.
	Changes bool

	// virtual has the virtual tables that the file has made, by their names and their shadow tables', in lower case.
	virtual       map[string]*virtualTable
	virtualTables int
	// atEnd has the statements that wait for all rows.
	atEnd []Statement
}

// Statements yields what workerd must run to do as the file says. It ends at an error.
func (d *Dump) Statements(file io.Reader) iter.Seq2[Statement, error] {
	return func(yield func(Statement, error) bool) {
		for s, err := range scan(file) {
			if err == nil {
				s.SQL, err = d.translate(s)
			}
			if err != nil {
				yield(s, err)
				return
			}
			s.fit()
			if s.SQL != "" && !yield(s, nil) {
				return
			}
		}
		for _, s := range d.atEnd {
			if !yield(s, nil) {
				return
			}
		}
	}
}

// opening is a statement's first tokens.
type opening []string

// is reports whether it begins with these words, and returns the name that follows them, in lower case.
func (o opening) is(phrase string) (name string, ok bool) {
	for word := range strings.SplitSeq(phrase, " ") {
		if len(o) == 0 || !strings.EqualFold(unquote(o[0]), word) {
			return "", false
		}
		o = o[1:]
	}
	if len(o) > 0 {
		name = strings.ToLower(unquote(o[0]))
	}
	return name, true
}

func (o opening) isAny(phrases ...string) (name string, ok bool) {
	for _, phrase := range phrases {
		if name, ok = o.is(phrase); ok {
			break
		}
	}
	return name, ok
}

// translate returns the text to run in a statement's place, which may be none.
func (d *Dump) translate(s Statement) (string, error) {
	first, _ := words(s.SQL, 6)
	o := opening(first)
	if table, ok := o.is("INSERT INTO"); ok {
		return d.translateInsert(s, table)
	}
	if table, ok := o.isAny("CREATE TABLE IF NOT EXISTS", "CREATE TABLE"); ok {
		if v := d.virtual[table]; v != nil && v.key != table {
			return d.createShadow(s, v, strings.TrimPrefix(table, v.key))
		}
		if isInternal(table) {
			return "", nil
		}
	}
	if _, ok := o.is("CREATE VIRTUAL TABLE"); ok {
		return s.SQL, d.noteVirtualTable(s)
	}
	if value, ok := o.is("PRAGMA foreign_keys ="); ok {
		isOff := slices.Contains([]string{"off", "0", "false", "no"}, value)
		d.KeysOnAgain = d.KeysOnAgain || d.KeysOff && !isOff
		d.KeysOff = d.KeysOff || isOff
		return "", nil
	}
	if _, ok := o.isAny("BEGIN", "COMMIT", "END", "PRAGMA writable_schema", "ANALYZE sqlite_schema", "ANALYZE sqlite_master"); ok {
		return "", nil
	}
	if _, adds := o.isAny("CREATE", "PRAGMA", "SELECT", "ANALYZE", "DELETE FROM sqlite_sequence"); !adds {
		d.Changes = true
	}
	return s.SQL, nil
}

// isInternal reports whether a table is SQLite's or workerd's own.
func isInternal(table string) bool {
	return strings.HasPrefix(table, "sqlite_") || strings.HasPrefix(table, "_cf_")
}

func (d *Dump) translateInsert(s Statement, table string) (string, error) {
	switch v := d.virtual[table]; {
	case table == "sqlite_schema" || table == "sqlite_master":
		// This is how the shell makes a virtual table. The last value is the statement for that.
		literals := findLiterals(s.SQL)
		if len(literals) == 0 || literals[len(literals)-1].value.Text == nil {
			return s.SQL, nil
		}
		s.SQL = *literals[len(literals)-1].value.Text
		return s.SQL, d.noteVirtualTable(s)
	case v != nil:
		return v.insert(s, strings.TrimPrefix(table, v.key))
	case isInternal(table) && table != "sqlite_sequence":
		return "", nil
	}
	return s.SQL, nil
}
