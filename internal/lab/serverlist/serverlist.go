// Package serverlist reads a list of servers from an nginx upstream block, or
// from a CSV of name, weight and features.
package serverlist

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hearth-workers/hearth/ring"
)

const maxFile = 64 << 20

// List is the servers, in the file's order.
type List struct {
	Servers []ring.Server
	// Nginx is set if they came from an upstream block.
	Nginx bool
	lines map[string]int
}

var looksLikeNginx = regexp.MustCompile(
	`(?im)^[^#\n,;]*\bupstream[ \t]+[^\s,;]+\s*(#.*\s*)?\{|^[ \t]*server[ \t]+[^\s,;]+([ \t]+[\w=]+)*[ \t]*;[ \t]*(#.*)?$`)

// markdownFence is around a list that was copied from a page or a chat.
var markdownFence = regexp.MustCompile("(?m)^[ \t]*(```|~~~).*$")

// Read tells the two formats apart by itself. upstream chooses among several blocks, and may be empty.
func Read(r io.Reader, upstream string) (*List, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFile {
		return nil, fmt.Errorf("the file is over %d MiB", maxFile>>20)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ", "\x1a", "").Replace(string(data))
	text = markdownFence.ReplaceAllString(text, "")
	list := &List{Nginx: looksLikeNginx.MatchString(text), lines: map[string]int{}}
	if list.Nginx {
		err = list.readNginx(text, upstream)
	} else {
		err = list.readCSV(text)
	}
	if err == nil && len(list.Servers) == 0 {
		err = errors.New("there is no server. Give an nginx upstream block, or rows of name, weight and features")
	}
	return list, err
}

func atLine(line int, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", line, fmt.Sprintf(format, args...))
}

var featureName = regexp.MustCompile(`^[a-z0-9]([a-z0-9._:=/-]*[a-z0-9])?$`)

func (l *List) add(line int, s ring.Server) error {
	switch first, twice := l.lines[s.Name]; {
	case s.Name == "":
		return atLine(line, "the server has no name")
	case !utf8.ValidString(s.Name) || strings.ContainsFunc(s.Name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return atLine(line, "the name %.80q has characters that are not text. Save the file as UTF-8", s.Name)
	case slices.ContainsFunc(s.Features, func(f string) bool { return !featureName.MatchString(f) }):
		return atLine(line, "the features %.80q must be ASCII letters and digits, with dots or dashes inside", s.Features)
	case twice:
		return atLine(line, "%.80s is also on line %d. List it once, with the sum of its weights", s.Name, first)
	}
	l.lines[s.Name] = line
	l.Servers = append(l.Servers, s)
	return nil
}

// A spreadsheet may write 2 as 2.0, 2,00 or 2E+00. With three zeros it could as well be two thousand.
var wholeNumber = regexp.MustCompile(`^\+?(\d+)([.,]00?)?$`)

func parseWeight(line int, text string) (int, error) {
	if n, err := strconv.ParseFloat(text, 64); err == nil && strings.Contains(strings.ToUpper(text), "E+") {
		text = strconv.FormatFloat(n, 'f', -1, 64)
	}
	if parts := wholeNumber.FindStringSubmatch(text); parts != nil {
		if weight, err := strconv.Atoi(parts[1]); err == nil && weight >= 1 && weight <= ring.MaxWeight {
			return weight, nil
		}
	}
	return 0, atLine(line, "the weight %.80q is not a whole number from 1 to %d, written without separators", text,
		ring.MaxWeight)
}
