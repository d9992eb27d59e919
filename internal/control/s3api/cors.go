package s3api

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// AnswerCORS adds to a response what a bucket's rules allow the request's origin. It reports
// true if the request only asked about that, and has had its answer. The bucket may be nil.
func (s *Server) AnswerCORS(w http.ResponseWriter, r *http.Request, bucket *catalog.Resource) (answered bool) {
	var rules []catalog.CORSRule
	if bucket != nil {
		rules = bucket.Bucket.CORS
	}
	h := w.Header()
	if len(rules) > 0 {
		h.Add("Vary", "Origin")
	}
	origin := r.Header.Get("Origin")
	method := r.Method
	var headers []string
	isPreflight := r.Method == http.MethodOptions
	if isPreflight {
		method = r.Header.Get("Access-Control-Request-Method")
		headers = strings.Fields(strings.ReplaceAll(r.Header.Get("Access-Control-Request-Headers"), ",", " "))
	}
	i := slices.IndexFunc(rules, func(rule catalog.CORSRule) bool { return origin != "" && allows(rule, origin, method, headers) })
	if i < 0 {
		if isPreflight {
			s.writeError(w, r, refuse(http.StatusForbidden, "AccessDenied",
				"No CORS rule of the bucket allows this. Set some with: wrangler r2 bucket cors set"))
		}
		return isPreflight
	}
	rule := rules[i]
	if slices.Contains(rule.Allowed.Origins, "*") {
		origin = "*"
	}
	h.Set("Access-Control-Allow-Origin", origin)
	if len(rule.Exposed) > 0 {
		h.Set("Access-Control-Expose-Headers", strings.Join(rule.Exposed, ", "))
	}
	if isPreflight {
		h.Set("Access-Control-Allow-Methods", strings.Join(rule.Allowed.Methods, ", "))
		h.Set("Access-Control-Allow-Headers", strings.Join(headers, ", "))
		h.Set("Access-Control-Max-Age", fmt.Sprintf("%.0f", max(rule.MaxAge, 0)))
		w.WriteHeader(http.StatusNoContent)
	}
	return isPreflight
}

func allows(rule catalog.CORSRule, origin, method string, headers []string) bool {
	isRefused := func(header string) bool { return !matchesAny(rule.Allowed.Headers, header) }
	return matchesAny(rule.Allowed.Origins, origin) && slices.Contains(rule.Allowed.Methods, method) && !slices.ContainsFunc(headers, isRefused)
}

// matchesAny takes patterns with at most one *, and ignores case.
func matchesAny(patterns []string, text string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		before, after, isWild := strings.Cut(strings.ToLower(pattern), "*")
		rest, begins := strings.CutPrefix(text, before)
		return begins && (rest == "" && !isWild || isWild && strings.HasSuffix(rest, after))
	})
}
