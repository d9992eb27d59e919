// Package route parses and matches Cloudflare's route patterns, and brings
// hostnames to one spelling.
package route

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"

	"golang.org/x/net/idna"
)

// MaxPatternLength is the longest pattern, in bytes.
const MaxPatternLength = 1024

// Pattern is a parsed route, such as https://*.example.com/api/*.
type Pattern struct {
	// Scheme is "http", "https", or empty for both.
	Scheme string
	// Host is the whole hostname or, with AnyHost, how it must end.
	Host    string
	AnyHost bool
	// Path is the whole path or, with AnyPath, how path and query must begin.
	Path    string
	AnyPath bool
	// Zone names the zone of a pattern whose Host does not tell it: */*, or a pattern for a custom hostname.
	Zone string
}

// Parse reads a pattern.
func Parse(text string) (Pattern, error) {
	p, err := parse(strings.TrimSpace(text))
	if err != nil {
		return Pattern{}, fmt.Errorf("route %.200q: %w", text, err)
	}
	return p, nil
}

func parse(text string) (Pattern, error) {
	var p Pattern
	if scheme, rest, ok := strings.Cut(text, "://"); ok && !strings.Contains(scheme, "/") {
		p.Scheme = strings.ToLower(scheme)
		text = rest
		if p.Scheme != "http" && p.Scheme != "https" {
			return p, errors.New("the scheme must be http or https; leave it out to match both")
		}
	}
	if strings.ContainsAny(text, "?#") {
		return p, errors.New("a pattern cannot have a query or a fragment; end it with * to match any query")
	}
	host, path, _ := strings.Cut(text, "/")
	host, p.AnyHost = strings.CutPrefix(host, "*")
	path, p.AnyPath = strings.CutSuffix(path, "*")
	if strings.Contains(host+path, "*") {
		return p, errors.New("* may only begin the hostname or end the path, as in *.example.com/*")
	}
	p.Path = "/" + escape(path)
	dot := ""
	var err error
	if p.AnyHost && strings.HasPrefix(host, ".") {
		dot = "."
		host = host[1:]
	}
	// The first label of "*-api.example.com" is only the end of a label.
	if p.AnyHost && dot == "" && strings.HasPrefix(host, "-") {
		dot = "-"
		host = host[1:]
	}
	if isEveryHost := p.AnyHost && dot+host == ""; !isEveryHost {
		host, err = ParseHost(host)
	}
	p.Host = dot + host
	if err == nil && len(p.String()) > MaxPatternLength {
		err = fmt.Errorf("it has %d bytes; the limit is %d", len(p.String()), MaxPatternLength)
	}
	return p, err
}

// escape writes a path as a browser sends it.
func escape(path string) string {
	var out strings.Builder
	for _, b := range []byte(path) {
		if b <= ' ' || b >= 0x7f {
			fmt.Fprintf(&out, "%%%02X", b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String()
}

var hostnames = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// ParseHost checks a hostname that a user typed, and returns it as browsers send it.
func ParseHost(text string) (string, error) {
	if strings.Contains(text, ":") {
		return "", fmt.Errorf("%.200q is not a hostname: leave out the scheme and the port", text)
	}
	host, err := hostnames.ToASCII(text)
	host = strings.TrimSuffix(host, ".")
	valid := err == nil && len(host) <= 253
	for label := range strings.SplitSeq(host, ".") {
		valid = valid && label != "" && len(label) <= 63 && label[0] != '-' && strings.Trim(label,
			"abcdefghijklmnopqrstuvwxyz0123456789-_") == ""
	}
	if again, err := hostnames.ToASCII(host); !valid || err != nil || again != host {
		return "", fmt.Errorf("%.200q is not a hostname: use letters, digits and dashes, with dots between labels", text)
	}
	return host, nil
}

// SplitHost brings a Host header to one spelling: the name in lower case with
// no final dot, and the same with the port that the visitor gave.
func SplitHost(header string) (name, authority string) {
	authority = strings.ToLower(header)
	colon := strings.LastIndexByte(authority, ':')
	if colon < 0 || strings.HasSuffix(authority, "]") {
		name = strings.TrimSuffix(authority, ".")
		return name, name
	}
	name, dotted := strings.CutSuffix(authority[:colon], ".")
	if dotted {
		authority = net.JoinHostPort(name, authority[colon+1:])
	}
	return name, authority
}

// Within reports whether host is the domain or below it.
func Within(host, domain string) bool {
	rest, ok := strings.CutSuffix(host, domain)
	return ok && (rest == "" || rest[len(rest)-1] == '.')
}

// String returns the pattern in its one spelling.
func (p Pattern) String() string {
	var scheme, before, after string
	if p.Scheme != "" {
		scheme = p.Scheme + "://"
	}
	if p.AnyHost {
		before = "*"
	}
	if p.AnyPath {
		after = "*"
	}
	return scheme + before + p.Host + p.Path + after
}

// inZone parts a pattern from its Zone. No pattern has a space.
const inZone = " in "

// WithZone is String, followed by the Zone if there is one. No two routes have the same.
func (p Pattern) WithZone() string {
	if p.Zone == "" {
		return p.String()
	}
	return p.String() + inZone + p.Zone
}

// MarshalText implements encoding.TextMarshaler.
func (p Pattern) MarshalText() ([]byte, error) { return []byte(p.WithZone()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	pattern, zone, _ := strings.Cut(string(text), inZone)
	*p, err = Parse(pattern)
	p.Zone = zone
	return err
}

// MatchesHost reports whether the pattern covers some URL of the host.
func (p Pattern) MatchesHost(host string) bool {
	return host == p.Host || p.AnyHost && strings.HasSuffix(host, p.Host)
}

// Matches reports whether the pattern covers a request. The target is the path
// with its query, so a pattern with no final * matches no URL that has a query.
func (p Pattern) Matches(scheme, host, target string) bool {
	return (p.Scheme == "" || p.Scheme == scheme) && p.MatchesHost(host) &&
		(target == p.Path || p.AnyPath && strings.HasPrefix(target, p.Path))
}

// Compare sorts the more specific pattern first: by hostname, then path, then scheme.
func Compare(a, b Pattern) int {
	specificity := func(text string, wild bool) int {
		if wild {
			return 2 * len(text)
		}
		return 2*len(text) + 1
	}
	return cmp.Or(
		specificity(b.Host, b.AnyHost)-specificity(a.Host, a.AnyHost),
		specificity(b.Path, b.AnyPath)-specificity(a.Path, a.AnyPath),
		len(b.Scheme)-len(a.Scheme),
	)
}
