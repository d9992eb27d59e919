// Package sqltext finds where SQLite statements end, and fits those of a dump to what workerd allows.
package sqltext

import "strings"

// Split returns the statements of a text, without their semicolons or the comments between them.
func Split(text string) (statements []string) {
	text = strings.TrimPrefix(text, "\ufeff")
	for text != "" {
		found := firstStatement(text)
		if found.end > found.start {
			statements = append(statements, text[found.start:found.end])
		}
		text = text[found.next:]
	}
	return statements
}

// extent is where a statement is in a text. It may be empty.
type extent struct {
	start, end int
	// next is where the text goes on. closed is set if that is after the statement's semicolon.
	next   int
	closed bool
}

func firstStatement(text string) (e extent) {
	// These are the statement's first and last tokens.
	opening := make([]string, 0, 4)
	var beforeLast, last string
	for e.next < len(text) && !e.closed {
		size, blank := token(text[e.next:])
		word := text[e.next : e.next+size]
		e.next += size
		switch {
		case blank:
		case word == ";" && (!isTrigger(opening) || beforeLast == ";" && strings.EqualFold(last, "END")):
			e.closed = true
		default:
			if len(opening) == 0 {
				e.start = e.next - size
			}
			if len(opening) < cap(opening) {
				opening = append(opening, word)
			}
			beforeLast = last
			last = word
			e.end = e.next
		}
	}
	return e
}

// isTrigger reports whether a statement has others inside it, and so ends only at "; END".
func isTrigger(opening []string) bool {
	words := strings.ToUpper(strings.Join(opening, " ")) + " "
	words = strings.TrimPrefix(words, "EXPLAIN ")
	for _, kind := range []string{"", "TEMP ", "TEMPORARY "} {
		if strings.HasPrefix(words, "CREATE "+kind+"TRIGGER ") {
			return true
		}
	}
	return false
}

// token measures the first token. White space and comments are blank.
func token(text string) (size int, blank bool) {
	through := func(skip int, closer string) int {
		if at := strings.Index(text[skip:], closer); at >= 0 {
			return skip + at + len(closer)
		}
		return len(text)
	}
	switch c := text[0]; {
	case strings.HasPrefix(text, "--"):
		return through(2, "\n"), true
	case strings.HasPrefix(text, "/*"):
		return through(2, "*/"), true
	case c == '\'' || c == '"' || c == '`':
		return through(1, text[:1]), false
	case c == '[':
		return through(1, "]"), false
	case c == ' ' || c >= '\t' && c <= '\r':
		return 1, true
	}
	for size < len(text) && inWord(text[size]) {
		size++
	}
	return max(size, 1), false
}

func inWord(c byte) bool {
	return c >= 0x80 || c == '_' || c == '$' || c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z'
}
