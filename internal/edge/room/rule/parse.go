package rule

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const maxLength, maxDepth = 4096, 50

var (
	token    = regexp.MustCompile(`(?s)r#".*?"#|r"[^"]*"|"(?:[^"\\]|\\.)*"|[\w.:/]+|&&|\|\||\^\^|[=!]=|\S`)
	unescape = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
)

// joiners go from the loosest to the tightest.
var joiners = []struct {
	word, sign string
	join       func(a, b bool) bool
}{
	{"or", "||", func(a, b bool) bool { return a || b }},
	{"xor", "^^", func(a, b bool) bool { return a != b }},
	{"and", "&&", func(a, b bool) bool { return a && b }},
}

// parser keeps its first error, and reads nothing after it.
type parser struct {
	tokens []string
	depth  int
	err    error
}

// Parse refuses whatever it could not evaluate.
func Parse(expression string) (Rule, error) {
	if len(expression) > maxLength {
		return nil, fmt.Errorf("the rule's expression has %d bytes; the limit is %d", len(expression), maxLength)
	}
	p := parser{tokens: token.FindAllString(expression, -1)}
	rule := p.joined(0)
	if len(p.tokens) > 0 {
		p.unexpected(p.next(), "and, or, or the end")
	}
	if p.err != nil {
		return nil, fmt.Errorf("cannot evaluate the rule %.200q: %w", expression, p.err)
	}
	return rule, nil
}

func (p *parser) fail(err error) {
	if err != nil {
		p.err = cmp.Or(p.err, err)
		p.tokens = nil
	}
}

func (p *parser) unexpected(found, want string) {
	p.fail(fmt.Errorf("found %.60q where it needs %s", cmp.Or(found, "the end"), want))
}

func (p *parser) next() (token string) {
	if len(p.tokens) > 0 {
		token = p.tokens[0]
		p.tokens = p.tokens[1:]
	}
	return token
}

func (p *parser) accept(spellings ...string) bool {
	return len(p.tokens) > 0 && slices.Contains(spellings, strings.ToLower(p.tokens[0])) && p.next() != ""
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.unexpected(p.next(), token)
	}
}

func (p *parser) joined(level int) Rule {
	if level == len(joiners) {
		return p.term()
	}
	rule := p.joined(level + 1)
	j := joiners[level]
	for p.accept(j.word, j.sign) {
		left := rule
		right := p.joined(level + 1)
		rule = func(r Request) bool { return j.join(left(r), right(r)) }
	}
	return rule
}

func (p *parser) term() Rule {
	defer func() { p.depth-- }()
	p.depth++
	if p.depth > maxDepth {
		p.fail(fmt.Errorf("it is nested over %d deep", maxDepth))
	}
	switch {
	case p.accept("not", "!"):
		inner := p.term()
		return func(r Request) bool { return !inner(r) }
	case p.accept("("):
		defer p.expect(")")
		return p.joined(0)
	case p.accept("ssl"):
		return func(r Request) bool { return r.Scheme == "https" }
	case p.accept("true"):
		return func(Request) bool { return true }
	case p.accept("starts_with"):
		return p.affix(strings.HasPrefix)
	case p.accept("ends_with"):
		return p.affix(strings.HasSuffix)
	case p.accept("ip.src"):
		rule, err := compareAddress(p.operation(p.next))
		p.fail(err)
		return rule
	}
	value := p.text()
	test, err := compare(p.operation(p.quoted))
	p.fail(err)
	return func(r Request) bool { return test(value(r)) }
}

func (p *parser) affix(has func(s, affix string) bool) Rule {
	p.expect("(")
	value := p.text()
	p.expect(",")
	affix := p.quoted()
	p.expect(")")
	return func(r Request) bool { return has(value(r), affix) }
}

func (p *parser) operation(operand func() string) (operator string, operands []string) {
	operator = strings.ToLower(p.next())
	if operator != "in" {
		return operator, []string{operand()}
	}
	for p.expect("{"); len(p.tokens) > 0 && p.tokens[0] != "}"; {
		operands = append(operands, operand())
	}
	p.expect("}")
	return operator, operands
}

func (p *parser) text() text {
	name := strings.ToLower(p.next())
	if change := map[string]func(string) string{"lower": strings.ToLower, "upper": strings.ToUpper}[name]; change != nil {
		p.expect("(")
		defer p.expect(")")
		inner := p.text()
		return func(r Request) string { return change(inner(r)) }
	}
	if fields[name] == nil {
		p.unexpected(name, "a field: ip.src, ssl, "+strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
	}
	return fields[name]
}

func (p *parser) quoted() string {
	found := p.next()
	first := strings.IndexByte(found, '"')
	last := strings.LastIndexByte(found, '"')
	if first == last {
		p.unexpected(found, "a text in double quotes")
		return ""
	}
	if first > 0 {
		return found[first+1 : last]
	}
	return unescape.Replace(found[1:last])
}
