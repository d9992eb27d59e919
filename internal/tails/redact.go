package tails

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
)

func describe(req *relay.Request, scheme, cf string) *invocation.RequestInfo {
	info := &invocation.RequestInfo{
		URL:     scheme + "://" + req.Host + req.Target,
		Method:  req.Method,
		Headers: map[string]string{},
	}
	if json.Valid([]byte(cf)) {
		info.CF = json.RawMessage(cf)
	}
	for name, values := range req.Header {
		if !strings.HasPrefix(name, relay.InternalPrefix) {
			info.Headers[strings.ToLower(name)] = strings.Join(values, ", ")
		}
	}
	return info
}

// What looks like a secret, by the rules in Cloudflare's docs of the tail handler.
var (
	secretHeader = regexp.MustCompile(`^(set-)?cookie$|auth|key|secret|token|jwt`)
	word         = regexp.MustCompile(`[A-Za-z0-9+_-]{21,}`)
)

const redacted = "REDACTED"

func redact(info *invocation.RequestInfo) *invocation.RequestInfo {
	safe := &invocation.RequestInfo{Method: info.Method, CF: info.CF, Headers: map[string]string{}}
	for name, value := range info.Headers {
		if secretHeader.MatchString(name) {
			value = redacted
		}
		safe.Headers[name] = value
	}
	safe.URL = word.ReplaceAllStringFunc(info.URL, func(w string) string {
		count := func(set string) (n int) {
			for _, c := range w {
				if strings.ContainsRune(set, c) {
					n++
				}
			}
			return n
		}
		digits := count("0123456789")
		hex := count("0123456789abcdefABCDEF")
		if hex >= 32 && hex+count("+-_") == len(w) ||
			digits >= 2 && count("ABCDEFGHIJKLMNOPQRSTUVWXYZ") >= 2 && count("abcdefghijklmnopqrstuvwxyz") >= 2 {
			return redacted
		}
		return w
	})
	return safe
}
