// Package rule evaluates the part of Cloudflare's rules language that a request alone can answer.
package rule

import (
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Request is what a rule looks at.
type Request struct {
	Scheme, Host, Method, IP string
	// Target is as it was sent, and Path its path, decoded.
	Target, Path string
	Header       http.Header
}

// Rule reports whether a request matches.
type Rule func(Request) bool

type text func(Request) string

func query(r Request) string {
	_, query, _ := strings.Cut(r.Target, "?")
	return query
}

func uri(r Request) string { return strings.TrimSuffix(r.Path+"?"+query(r), "?") }

func header(name string) text {
	return func(r Request) string { return strings.Join(r.Header[name], "; ") }
}

var fields = map[string]text{
	"http.host":              func(r Request) string { return r.Host },
	"http.request.method":    func(r Request) string { return r.Method },
	"http.request.uri":       uri,
	"http.request.uri.path":  func(r Request) string { return r.Path },
	"http.request.uri.query": query,
	"http.request.full_uri":  func(r Request) string { return r.Scheme + "://" + r.Host + uri(r) },
	"http.request.uri.path.extension": func(r Request) string {
		if i := strings.LastIndexAny(r.Path, "./"); i > 0 && r.Path[i] == '.' && r.Path[i-1] != '/' {
			return strings.ToLower(r.Path[i+1:])
		}
		return ""
	},
	"http.cookie":     header("Cookie"),
	"http.referer":    header("Referer"),
	"http.user_agent": header("User-Agent"),
}

// compare returns the test of a text that an operator and its operands make.
func compare(operator string, operands []string) (func(string) bool, error) {
	switch operator {
	case "eq", "==", "in":
		return func(s string) bool { return slices.Contains(operands, s) }, nil
	case "ne", "!=":
		return func(s string) bool { return s != operands[0] }, nil
	case "contains":
		return func(s string) bool { return strings.Contains(s, operands[0]) }, nil
	case "wildcard":
		return compare("matches", []string{"(?is)^" + strings.ReplaceAll(regexp.QuoteMeta(operands[0]), `\*`, ".*") + "$"})
	case "matches", "~":
		pattern, err := regexp.Compile(operands[0])
		return pattern.MatchString, err
	}
	return nil, fmt.Errorf("%.40q is no operator that Hearth knows. Use eq, ne, in, contains, wildcard or matches",
		operator)
}

func compareAddress(operator string, operands []string) (Rule, error) {
	unequal := operator == "ne" || operator == "!="
	if !unequal && operator != "eq" && operator != "==" && operator != "in" {
		return nil, fmt.Errorf("ip.src takes eq, ne or in, not %.40q", operator)
	}
	var ranges []netip.Prefix
	for _, operand := range operands {
		prefix, err := netip.ParsePrefix(operand)
		if address, notOne := netip.ParseAddr(operand); notOne == nil {
			prefix = netip.PrefixFrom(address, address.BitLen())
		} else if err != nil {
			return nil, fmt.Errorf("%.60q is no IP address or range such as 192.0.2.0/24", operand)
		}
		ranges = append(ranges, prefix)
	}
	return func(r Request) bool {
		address, _ := netip.ParseAddr(r.IP)
		return unequal != slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(address.Unmap()) })
	}, nil
}
