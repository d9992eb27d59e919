package sqltext

import (
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode/utf8"
)

const (
	// maxStatement is above the largest row, written in hex.
	maxStatement = 8 << 20
	readSize     = 1 << 20
)

// Statement is one of a file.
type Statement struct {
	SQL string `json:"sql"`
	// Params stand for the literals that were too long to stay in the text.
	Params []Param `json:"params,omitempty"`
	// Line is where it begins.
	Line int `json:"-"`
}

// Param has one of the two.
type Param struct {
	Text *string `json:"text,omitempty"`
	Blob []byte  `json:"blob,omitempty"`
}

// LineError is a fault in a file.
type LineError struct {
	Line   int
	Reason string
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Reason) }

// scan is Split for a file of any size. It ends at an error.
func scan(file io.Reader) iter.Seq2[Statement, error] {
	return func(yield func(Statement, error) bool) {
		text := ""
		line := 1
		for atEnd := false; !atEnd || text != ""; {
			found := firstStatement(text)
			s := Statement{SQL: text[found.start:found.end], Line: line + strings.Count(text[:found.start], "\n")}
			var err error
			switch {
			case found.next > maxStatement:
				err = &LineError{s.Line, fmt.Sprintf("the statement is over the limit of %d MiB. Is a quote missing?", maxStatement>>20)}
			case !found.closed && !atEnd:
				text, atEnd, err = readMore(file, text)
			case !utf8.ValidString(s.SQL):
				err = &LineError{s.Line, "the text is not UTF-8. Save the file as UTF-8, and write other bytes as X'…'"}
			default:
				if s.SQL != "" && !yield(s, nil) {
					return
				}
				line += strings.Count(text[:found.next], "\n")
				text = text[found.next:]
			}
			if err != nil {
				yield(s, err)
				return
			}
		}
	}
}

func readMore(file io.Reader, text string) (longer string, atEnd bool, _ error) {
	var more strings.Builder
	more.Grow(len(text) + readSize)
	more.WriteString(text)
	count, err := io.Copy(&more, io.LimitReader(file, readSize))
	return more.String(), count < readSize, err
}

// eachWord yields a statement's tokens, each with where it ends.
func eachWord(statement string) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for at := 0; at < len(statement); {
			size, blank := token(statement[at:])
			// A quote inside a quoted token is written twice.
			for quote := statement[at : at+1]; strings.Contains("'\"`", quote) && strings.HasPrefix(statement[at+size:], quote); {
				more, _ := token(statement[at+size:])
				size += more
			}
			if !blank && !yield(statement[at:at+size], at+size) {
				return
			}
			at += size
		}
	}
}

// words returns up to so many of the first.
func words(statement string, most int) (found []string, ends []int) {
	for word, end := range eachWord(statement) {
		found = append(found, word)
		ends = append(ends, end)
		if len(found) == most {
			break
		}
	}
	return found, ends
}

// unquote returns the name or the text that a token stands for.
func unquote(word string) string {
	if len(word) < 2 || !strings.Contains("'\"`[", word[:1]) {
		return word
	}
	quote := word[len(word)-1:]
	return strings.ReplaceAll(word[1:len(word)-1], quote+quote, quote)
}

func quoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
