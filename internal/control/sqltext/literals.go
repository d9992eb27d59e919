package sqltext

import (
	"cmp"
	"encoding/hex"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// workerd's limits for one statement.
const (
	maxLength = 100_000
	maxParams = 100
)

// literal is a text or a blob in a statement.
type literal struct {
	start, end int
	value      Param
	// escaped is set for unistr('…'), by which SQLite's shell writes control characters. workerd lacks that function.
	escaped bool
}

func findLiterals(statement string) (all []literal) {
	// A statement with more is too long for workerd, however many of them become parameters.
	found, ends := words(statement, maxLength+3*maxParams)
	for i, word := range found {
		if len(word) < 2 || word[0] != '\'' || word[len(word)-1] != '\'' {
			continue
		}
		l := literal{start: ends[i] - len(word), end: ends[i]}
		text := unquote(word)
		switch {
		case i > 0 && strings.EqualFold(found[i-1], "x") && ends[i-1] == l.start:
			l.start--
			var err error
			if l.value.Blob, err = hex.DecodeString(text); err != nil || text == "" {
				continue
			}
		case i > 1 && i+1 < len(found) && strings.EqualFold(found[i-2], "unistr") && found[i-1] == "(" && found[i+1] == ")":
			l = literal{start: ends[i-2] - len(found[i-2]), end: ends[i+1], escaped: true}
			l.value.Text = new(unescape(text))
		default:
			l.value.Text = &text
		}
		all = append(all, l)
	}
	return all
}

var escape = regexp.MustCompile(`\\(\\|u?[[:xdigit:]]{4}|\+[[:xdigit:]]{6}|U[[:xdigit:]]{8})`)

func unescape(text string) string {
	return escape.ReplaceAllStringFunc(text, func(found string) string {
		code, err := strconv.ParseInt(strings.TrimLeft(found, `\u+U`), 16, 32)
		if err != nil {
			return `\`
		}
		return string(rune(code))
	})
}

// fit turns a statement's longest literals into parameters until it is short enough, and does without unistr.
func (s *Statement) fit() {
	if len(s.SQL) <= maxLength && !strings.Contains(s.SQL, "unistr(") {
		return
	}
	literals := findLiterals(s.SQL)
	longestFirst := slices.Clone(literals)
	slices.SortFunc(longestFirst, func(a, b literal) int { return cmp.Compare(b.end-b.start, a.end-a.start) })
	lifted := map[int]bool{}
	length := len(s.SQL)
	for _, l := range longestFirst {
		hasNUL := l.escaped && strings.Contains(*l.value.Text, "\x00")
		if (length > maxLength || hasNUL) && len(lifted) < maxParams {
			lifted[l.start] = true
			length -= l.end - l.start - len("?")
		}
	}
	var out strings.Builder
	done := 0
	for _, l := range literals {
		switch {
		case lifted[l.start]:
			out.WriteString(s.SQL[done:l.start] + "?")
			s.Params = append(s.Params, l.value)
		case l.escaped:
			out.WriteString(s.SQL[done:l.start] + "'" + strings.ReplaceAll(*l.value.Text, "'", "''") + "'")
		default:
			continue
		}
		done = l.end
	}
	s.SQL = out.String() + s.SQL[done:]
}
