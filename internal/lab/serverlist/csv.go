package serverlist

import (
	"encoding/csv"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/hearth-workers/hearth/ring"
)

type row struct {
	line  int
	cells []string
}

// columns are positions in a row, or -1.
type columns struct{ name, weight, features, down int }

func (r row) cell(at int) string {
	if at < 0 || at >= len(r.cells) {
		return ""
	}
	return r.cells[at]
}

// delimiter is the one that most lines have first: later ones may be between features.
func delimiter(text string) rune {
	votes := map[rune]int{}
	best := ','
	for line := range strings.Lines(text) {
		if at := strings.IndexAny(strings.TrimSpace(line), ",;\t|"); at >= 0 && !strings.HasPrefix(line, "#") {
			mark := rune(strings.TrimSpace(line)[at])
			votes[mark]++
			if votes[mark] > votes[best] {
				best = mark
			}
		}
	}
	return best
}

func readRows(text string) (rows []row, err error) {
	in := csv.NewReader(strings.NewReader(text))
	in.Comma = delimiter(text)
	in.Comment = '#'
	in.FieldsPerRecord = -1
	in.TrimLeadingSpace = in.Comma != '\t'
	for {
		cells, err := in.Read()
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, atLine(bad.StartLine, "%v", bad.Err)
		}
		if err == io.EOF {
			return rows, nil
		}
		for i, cell := range cells {
			// A spreadsheet protects text as ="text" or 'text.
			cells[i] = strings.Trim(cell, "\"'= \t\n\u200b")
		}
		line, _ := in.FieldPos(0)
		if strings.Join(cells, "") != "" && !strings.EqualFold(cells[0], "sep") {
			rows = append(rows, row{line, cells})
		}
	}
}

var headings = [...]*regexp.Regexp{
	regexp.MustCompile(`(?i)^((server|host|node)?[ _-]?name|server|host|node|address)s?[*:]?$`),
	regexp.MustCompile(`(?i)^weights?\b`),
	regexp.MustCompile(`(?i)^(feature|tag|label)s?\b`),
	regexp.MustCompile(`(?i)^down\b`),
}

func (r row) heading() (c columns, ok bool) {
	for i, at := range []*int{&c.name, &c.weight, &c.features, &c.down} {
		*at = slices.IndexFunc(r.cells, headings[i].MatchString)
	}
	return c, c.name >= 0 && !slices.ContainsFunc(r.cells, wholeNumber.MatchString)
}

func (l *List) readCSV(text string) error {
	rows, err := readRows(text)
	if err != nil {
		return err
	}
	// A table may begin some columns in.
	for len(rows) > 0 && !slices.ContainsFunc(rows, func(r row) bool { return r.cells[0] != "" }) {
		for i := range rows {
			rows[i].cells = rows[i].cells[1:]
		}
	}
	layout := columns{0, 1, 2, -1}
	width := 0
	// What is above a heading is a title.
	for i, r := range rows[:min(len(rows), 20)] {
		if found, ok := r.heading(); ok {
			if found.weight < 0 && len(rows) > i+1 &&
				slices.ContainsFunc(rows[i+1].cells[min(found.name+1, len(rows[i+1].cells)):], wholeNumber.MatchString) {
				return atLine(r.line, `there is a column of numbers, but none is headed "weight"`)
			}
			layout = found
			width = len(r.cells)
			rows = rows[i+1:]
			break
		}
	}
	for _, r := range rows {
		if _, again := r.heading(); again {
			continue
		}
		s, err := r.server(layout, width)
		if err == nil {
			err = l.add(r.line, s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r row) server(layout columns, width int) (s ring.Server, err error) {
	s = ring.Server{Name: r.cell(layout.name), Weight: 1}
	if strings.ContainsFunc(s.Name, unicode.IsSpace) ||
		slices.Contains([]string{"total", "sum"}, strings.ToLower(strings.TrimSuffix(s.Name, ":"))) {
		return s, atLine(r.line, "%.80q is not a server's name. Put commas between columns, and begin a note with #",
			s.Name)
	}
	if weight := r.cell(layout.weight); weight != "" {
		if s.Weight, err = parseWeight(r.line, weight); err != nil {
			return s, err
		}
	}
	features := r.cell(layout.features)
	if layout.features >= 0 && layout.features >= width-1 {
		// As the last column, features may run on into further cells.
		features = strings.Join(r.cells[min(layout.features, len(r.cells)):], " ")
	}
	s.Features = strings.FieldsFunc(strings.ToLower(features), func(c rune) bool {
		return unicode.IsSpace(c) || strings.ContainsRune(",;|+", c)
	})
	switch down := strings.ToLower(r.cell(layout.down)); down {
	case "", "no", "n", "false", "0":
	case "yes", "y", "true", "1", "down", "x":
		s.Down = true
	default:
		return s, atLine(r.line, "down is %.80q; write yes or no", down)
	}
	return s, nil
}
