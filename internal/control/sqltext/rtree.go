package sqltext

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// An R-tree's boxes are in the blobs of its _node table: after four bytes, of which the last two count them,
// come cells of an ID and four bytes for each coordinate, all big-endian. Only its _rowid table says which
// cells are rows, and not the tree's own branches. A dump has the two in either order, so both
// wait in plain tables, and are joined at its end.

const (
	nodeHeadSize   = 4
	idSize         = 8
	coordinateSize = 4
)

func (v *virtualTable) staged(suffix string) string {
	return quoteName(v.key + suffix + " being imported")
}

// numbered returns ", <prefix>0, <prefix>1" and so on.
func numbered(prefix string, count int) string {
	var list strings.Builder
	for i := range count {
		fmt.Fprint(&list, ", ", prefix, i)
	}
	return list.String()
}

// stage returns the CREATE of the plain table for a shadow table, if that needs one.
func (v *virtualTable) stage(suffix string, atEnd func(string)) string {
	coordinates := numbered("c", len(v.columns)-1)
	auxiliaries := numbered("a", v.auxiliaries)
	switch suffix {
	case "_node":
		atEnd(fmt.Sprintf("INSERT INTO %s SELECT id%s%s FROM %s JOIN %s USING (id, node)",
			v.name, coordinates, auxiliaries, v.staged("_node"), v.staged("_rowid")))
		atEnd("DROP TABLE " + v.staged("_node"))
		atEnd("DROP TABLE " + v.staged("_rowid"))
		return fmt.Sprintf("CREATE TABLE %s (id, node%s)", v.staged(suffix), coordinates)
	case "_rowid":
		return fmt.Sprintf("CREATE TABLE %s (id INTEGER PRIMARY KEY, node%s)", v.staged(suffix), auxiliaries)
	}
	return ""
}

// stageRow returns the INSERT into the plain table. values is the rest of the statement, from the word VALUES.
func (v *virtualTable) stageRow(s Statement, suffix, values string) (string, error) {
	switch {
	case v.hasRows || suffix == "_parent":
		return "", nil
	case suffix == "_rowid":
		return "INSERT INTO " + v.staged(suffix) + values, nil
	}
	damaged := &LineError{s.Line, fmt.Sprintf("this is not a node of the R-tree %s", v.name)}
	found, _ := words(values, 3)
	literals := findLiterals(values)
	if len(found) < 3 || len(literals) != 1 || len(literals[0].value.Blob) < nodeHeadSize || len(v.columns) == 0 {
		return "", damaged
	}
	node := literals[0].value.Blob
	count := int(binary.BigEndian.Uint16(node[2:]))
	cellSize := idSize + coordinateSize*(len(v.columns)-1)
	if len(node) < nodeHeadSize+count*cellSize {
		return "", damaged
	}
	rows := make([]string, count)
	for i := range rows {
		cell := node[nodeHeadSize+i*cellSize:][:cellSize]
		row := []string{strconv.FormatInt(int64(binary.BigEndian.Uint64(cell)), 10), found[2]}
		for at := idSize; at < cellSize; at += coordinateSize {
			row = append(row, v.coordinate(binary.BigEndian.Uint32(cell[at:])))
		}
		rows[i] = "(" + strings.Join(row, ",") + ")"
	}
	if count == 0 {
		return "", nil
	}
	return "INSERT INTO " + v.staged(suffix) + " VALUES " + strings.Join(rows, ","), nil
}

// coordinate writes a value so that SQLite reads the same bits.
func (v *virtualTable) coordinate(bits uint32) string {
	if v.hasIntegers {
		return strconv.Itoa(int(int32(bits)))
	}
	value := float64(math.Float32frombits(bits))
	return strings.Replace(strconv.FormatFloat(value, 'e', 20, 64), "Inf", "9e999", 1)
}
