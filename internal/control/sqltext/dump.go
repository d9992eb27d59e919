package sqltext

import (
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
)

// A dump from SQLite's shell has statements that workerd refuses. It brackets itself with a transaction,
// writes to SQLite's own tables, and makes a full-text index by filling the shadow tables behind that.

// Dump is a file of statements, as it is being read.
type Dump struct {
	// KeysOff is set once the file has turned foreign keys off.
	KeysOff bool
	// KeysOnAgain is set if it has turned them on after that.
	KeysOnAgain bool
	// Changes is set once it has had a statement that does more than add, and so could make a foreign key act.
	Changes bool

	// shadows has the full-text index that each shadow table belongs to, by its name in lower case.
	shadows map[string]*textIndex
	// atEnd has the statements that wait for all rows.
	atEnd         []Statement
	virtualTables int
}

// textIndex is an FTS5 table.
type textIndex struct {
	name    string
	columns []string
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
		if len(o) == 0 || !strings.EqualFold(o[0], word) {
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
	if table, ok := o.isAny("CREATE TABLE IF NOT EXISTS", "CREATE TABLE"); ok && (d.shadows[table] != nil || isInternal(table)) {
		return "", nil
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
	switch index := d.shadows[table]; {
	case table == "sqlite_schema" || table == "sqlite_master":
		// This is how the shell makes a virtual table. The last value is the statement for that.
		literals := findLiterals(s.SQL)
		if len(literals) == 0 || literals[len(literals)-1].value.Text == nil {
			return s.SQL, nil
		}
		s.SQL = *literals[len(literals)-1].value.Text
		return s.SQL, d.noteVirtualTable(s)
	case index != nil:
		return index.fromShadow(s.SQL, table[strings.LastIndexByte(table, '_'):]), nil
	case isInternal(table) && table != "sqlite_sequence":
		return "", nil
	}
	return s.SQL, nil
}

// noteVirtualTable reads CREATE VIRTUAL TABLE name USING module(argument, …).
func (d *Dump) noteVirtualTable(s Statement) error {
	const maxIndexes, maxWords = 1000, 2000
	d.virtualTables++
	if d.virtualTables > maxIndexes || len(s.SQL) > maxLength {
		return &LineError{s.Line, fmt.Sprintf("a file may make %d virtual tables, each in %d bytes", maxIndexes, maxLength)}
	}
	found, _ := words(s.SQL, maxWords)
	using := slices.IndexFunc(found, func(word string) bool { return strings.EqualFold(word, "USING") })
	if using < 1 || using+3 >= len(found) || !strings.EqualFold(found[using+1], "fts5") {
		return nil
	}
	index := &textIndex{name: quoteName(unquote(found[using-1]))}
	arguments := found[using+2:]
	for i := 1; i+1 < len(arguments); i++ {
		switch {
		case arguments[i-1] != "(" && arguments[i-1] != ",":
		case arguments[i+1] != "=":
			index.columns = append(index.columns, quoteName(unquote(arguments[i])))
		case !strings.EqualFold(arguments[i], "content") || i+2 == len(arguments):
		case unquote(arguments[i+2]) == "":
			return &LineError{s.Line, fmt.Sprintf(
				"the full-text index %s keeps no text, so it cannot be made again. Drop it before the dump, and fill it afterwards", index.name)}
		default:
			d.atEnd = append(d.atEnd, Statement{SQL: fmt.Sprintf("INSERT INTO %s (%[1]s) VALUES('rebuild')", index.name), Line: s.Line})
		}
	}
	if d.shadows == nil {
		d.shadows = map[string]*textIndex{}
	}
	for _, suffix := range []string{"_data", "_idx", "_content", "_docsize", "_config"} {
		d.shadows[strings.ToLower(unquote(index.name))+suffix] = index
	}
	return nil
}

// fromShadow turns INSERT INTO shadow VALUES(…) into what gives the index the same text or setting.
func (t *textIndex) fromShadow(insert, suffix string) string {
	found, ends := words(insert, 6)
	if len(found) < 6 {
		return ""
	}
	values := insert[ends[2]:]
	switch {
	case suffix == "_content":
		return fmt.Sprintf("INSERT INTO %s (rowid, %s)%s", t.name, strings.Join(t.columns, ", "), values)
	case suffix == "_config" && found[5] != "'version'":
		return fmt.Sprintf("INSERT INTO %s (%[1]s, rank)%s", t.name, values)
	}
	return ""
}
