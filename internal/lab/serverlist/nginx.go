package serverlist

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/ring"
)

var nginxToken = regexp.MustCompile(`\s+|#[^\n]*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[;{}]|(?:\$\{\w*\}|[^\s;{}])+`)

// directive is words that end in ; or {, or a } alone.
type directive struct {
	line  int
	words []string
	end   string
}

func directives(text string) (all []directive, err error) {
	var d directive
	line := 1
	for _, token := range nginxToken.FindAllString(text, -1) {
		switch {
		case strings.TrimSpace(token) == "" || token[0] == '#':
		case token == "}" && d.words != nil:
			return nil, atLine(d.line, "%.80q lacks its ;", strings.Join(d.words, " "))
		case token == ";" || token == "{" || token == "}":
			d.end = token
			all = append(all, d)
			d = directive{}
		default:
			if d.words == nil {
				d.line = line
				token = strings.ToLower(token)
			}
			d.words = append(d.words, strings.Trim(token, `"'`))
		}
		line += strings.Count(token, "\n")
	}
	if d.words != nil {
		return nil, atLine(d.line, "%.80q lacks its ;", strings.Join(d.words, " "))
	}
	return all, nil
}

func (l *List) readNginx(text, wanted string) error {
	all, err := directives(text)
	if err != nil {
		return err
	}
	var upstreams []string
	var open []directive
	for _, d := range all {
		switch {
		case d.end == "}":
			open = open[:max(len(open)-1, 0)]
		case d.end == "{":
			open = append(open, d)
			if len(d.words) == 2 && d.words[0] == "upstream" {
				upstreams = append(upstreams, d.words[1])
				if wanted == "" && len(upstreams) > 1 {
					return atLine(d.line, "there are several upstream blocks. Choose one with --upstream %s", upstreams[0])
				}
			}
		case len(d.words) == 0 || len(open) > 0 && !isUpstream(open[len(open)-1], wanted):
		case d.words[0] == "server":
			err = l.readServer(d)
		case d.words[0] == "include" && len(open) > 0:
			err = atLine(d.line,
				"include is not followed. Give the included file itself, or the output of nginx -T with it pasted in")
		case slices.Contains(d.words[1:], "server"):
			err = atLine(d.line, "%.80s lacks its ;", d.words[0])
		}
		if err != nil {
			return err
		}
	}
	if len(open) > 0 {
		return atLine(max(open[len(open)-1].line, 1), "this block is never closed. Is the file cut short?")
	}
	if wanted != "" && !slices.Contains(upstreams, wanted) {
		return fmt.Errorf("there is no upstream %q; the file has %q", wanted, upstreams)
	}
	return nil
}

func isUpstream(d directive, wanted string) bool {
	return len(d.words) == 2 && d.words[0] == "upstream" && (wanted == "" || d.words[1] == wanted)
}

func (l *List) readServer(d directive) (err error) {
	if len(d.words) < 2 {
		return atLine(d.line, "server has no address")
	}
	s := ring.Server{Name: d.words[1], Weight: 1}
	for _, word := range d.words[2:] {
		switch name, value, _ := strings.Cut(strings.ToLower(word), "="); name {
		case "weight":
			if s.Weight, err = parseWeight(d.line, value); err != nil {
				return err
			}
		case "down":
			s.Down = true
		case "max_fails", "fail_timeout", "max_conns", "slow_start", "resolve", "route", "service", "drain":
		case "backup":
			return atLine(d.line, "nginx does not allow backup with hash. Remove the server, or mark it down")
		case "server":
			return atLine(d.line, "server %.80s lacks its ;", s.Name)
		default:
			return atLine(d.line, "%.80q is not a parameter of server. Write a weight as weight=2", word)
		}
	}
	return l.add(d.line, s)
}
