package sqltext

import (
	"fmt"
	"slices"
	"strings"
)

// workerd lets nobody write to a shadow table, so a virtual table is filled anew from what a dump has of those.
// Python writes the virtual table's own rows too, before its shadow tables. SQLite's shell does not.

// The modules that workerd has, but for rtree_i32, which is a kind of rtree.
const (
	fullText   = "fts5"
	vocabulary = "fts5vocab"
	spatial    = "rtree"
)

var shadowSuffixes = map[string][]string{
	fullText: {"_data", "_idx", "_content", "_docsize", "_config"},
	spatial:  {"_node", "_rowid", "_parent"},
}

// virtualTable is one that the file makes.
type virtualTable struct {
	// name is quoted, and key is in lower case.
	name, key string
	module    string
	// columns are quoted. An R-tree's auxiliary ones are not among them.
	columns []string
	// mayExist is set for IF NOT EXISTS, and hasRows once the file has inserted into the table itself.
	mayExist, hasRows bool

	// content is a full-text index's option of that name, or nil if the index has its text in itself.
	content *string

	hasIntegers bool
	auxiliaries int
}

// noteVirtualTable reads CREATE VIRTUAL TABLE name USING module(argument, …).
func (d *Dump) noteVirtualTable(s Statement) error {
	const maxTables = 1000
	d.virtualTables++
	if d.virtualTables > maxTables || len(s.SQL) > maxLength {
		return &LineError{s.Line, fmt.Sprintf("a file may make %d virtual tables, each in %d bytes", maxTables, maxLength)}
	}
	found, _ := words(s.SQL, maxLength)
	using := slices.IndexFunc(found, func(word string) bool { return strings.EqualFold(word, "USING") })
	if using < 1 || using+3 >= len(found) {
		return nil
	}
	name := unquote(found[using-1])
	v := &virtualTable{name: quoteName(name), key: strings.ToLower(name)}
	v.module, v.hasIntegers = strings.CutSuffix(strings.ToLower(unquote(found[using+1])), "_i32")
	_, v.mayExist = opening(found).is("CREATE VIRTUAL TABLE IF NOT EXISTS")
	v.readArguments(found[using+2:])

	if d.virtual == nil {
		d.virtual = map[string]*virtualTable{}
	}
	d.virtual[v.key] = v
	for _, suffix := range shadowSuffixes[v.module] {
		// An index that has its text in another table has no such shadow.
		if suffix != "_content" || v.content == nil || *v.content == "" {
			d.virtual[v.key+suffix] = v
		}
	}
	return nil
}

// readArguments takes the tokens from the opening bracket on.
func (v *virtualTable) readArguments(tokens []string) {
	depth := 0
	for i := 1; i+1 < len(tokens); i++ {
		switch tokens[i-1] {
		case "(":
			depth++
		case ")":
			depth--
		}
		switch {
		case depth != 1 || tokens[i-1] != "(" && tokens[i-1] != ",":
		case tokens[i] == "+":
			v.auxiliaries++
		case tokens[i+1] != "=":
			v.columns = append(v.columns, quoteName(unquote(tokens[i])))
		case strings.EqualFold(tokens[i], "content") && i+2 < len(tokens):
			v.content = new(unquote(tokens[i+2]))
		}
	}
}

// createShadow returns what to run in place of the CREATE of a shadow table. That shows the file to be a dump.
func (d *Dump) createShadow(s Statement, v *virtualTable, suffix string) (string, error) {
	atEnd := func(sql string) { d.atEnd = append(d.atEnd, Statement{SQL: sql, Line: s.Line}) }
	switch {
	case v.module == spatial && !v.hasRows:
		return v.stage(suffix, atEnd), nil
	case suffix == "_data" && v.content != nil && *v.content != "":
		atEnd(fmt.Sprintf("INSERT INTO %s (%[1]s) VALUES('rebuild')", v.name))
	case suffix == "_content" && v.hasRows && v.content == nil:
		// Python leaves out the rowids, by which apps join the index to a table. The shadow table has them.
		if v.mayExist {
			return "", &LineError{s.Line, fmt.Sprintf("%s may have rows already. Drop it, and make it without IF NOT EXISTS", v.name)}
		}
		return "DELETE FROM " + v.name, nil
	}
	return "", nil
}

// insert returns what to run in place of an INSERT into the table, or into its shadow table with that suffix.
func (v *virtualTable) insert(s Statement, suffix string) (string, error) {
	switch {
	case v.module == vocabulary:
		// Its rows are a view of an index.
		return "", nil
	case suffix == "":
		v.hasRows = true
		return s.SQL, nil
	}
	// INSERT INTO shadow VALUES ( first
	found, ends := words(s.SQL, 6)
	if len(found) < 6 {
		return "", nil
	}
	if !strings.EqualFold(found[3], "VALUES") {
		return "", &LineError{s.Line, fmt.Sprintf("this writes to a shadow table of %s, but not as SQLite's .dump does. Dump the database with that", v.name)}
	}
	values := s.SQL[ends[2]:]
	if v.module == spatial {
		return v.stageRow(s, suffix, values)
	}
	switch {
	case suffix == "_content" && v.content == nil:
		return fmt.Sprintf("INSERT INTO %s (rowid, %s)%s", v.name, strings.Join(v.columns, ", "), values), nil
	case suffix == "_config" && found[5] != "'version'":
		return fmt.Sprintf("INSERT INTO %s (%[1]s, rank)%s", v.name, values), nil
	// An index with no terms has only the rows 1 and 10.
	case suffix == "_data" && v.content != nil && *v.content == "" && found[5] != "1" && found[5] != "10":
		return "", &LineError{s.Line, fmt.Sprintf(
			"the full-text index %s keeps no text, so it cannot be made again. Empty it before the dump, and fill it afterwards", v.name)}
	}
	return "", nil
}
