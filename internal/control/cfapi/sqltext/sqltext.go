// Package sqltext finds where SQLite statements end. It understands nothing else of them.
package sqltext

import "strings"

// Split returns the statements of a text, without their semicolons or the comments between them.
func Split(text string) (statements []string) {
	text = strings.TrimPrefix(text, "\ufeff")
	var opening, closing []string // a statement's first and last tokens
	start := 0
	end := 0
	for at := 0; at < len(text); {
		size, blank := token(text[at:])
		word := text[at : at+size]
		at += size
		switch {
		case blank:
		case word == ";" && (!isTrigger(opening) || closing[0] == ";" && strings.EqualFold(closing[1], "END")):
			if opening != nil {
				statements = append(statements, text[start:end])
			}
			opening = nil
		default:
			if opening == nil {
				start = at - size
				closing = []string{"", ""}
			}
			if len(opening) < 4 {
				opening = append(opening, word)
			}
			closing[0] = closing[1]
			closing[1] = word
			end = at
		}
	}
	if opening != nil {
		statements = append(statements, text[start:end])
	}
	return statements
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

// ControlsTransaction reports whether a statement is the BEGIN or the COMMIT around a dump.
func ControlsTransaction(statement string) bool {
	switch strings.ToUpper(strings.Join(strings.Fields(statement[:min(len(statement), 64)]), " ")) {
	case "BEGIN", "BEGIN TRANSACTION", "COMMIT", "COMMIT TRANSACTION":
		return true
	}
	return false
}
