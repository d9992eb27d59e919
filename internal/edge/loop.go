package edge

import (
	"net/http"
	"strconv"
	"strings"
)

// A request that leaves the cluster may come back, by DNS or through a proxy. So it carries how
// many Workers it has passed, in the header of RFC 8586. Whoever forges that can fail their
// own request, and meanwhile the instance's calls that have no handle. It also makes the instance give
// each request a handle, as one with a service binding does.
const (
	loopHeader = "Cdn-Loop"
	loopPrefix = "hearth; depth="
)

// depthOf is 0 for a request that has not been here before.
func depthOf(h http.Header) (depth int) {
	for _, line := range h[loopHeader] {
		for entry := range strings.SplitSeq(line, ",") {
			if text, ours := strings.CutPrefix(strings.TrimSpace(entry), loopPrefix); ours {
				number, _ := strconv.ParseUint(text, 10, 16)
				depth = max(depth, int(number))
			}
		}
	}
	return depth
}

// setDepth keeps the entries of other networks.
func setDepth(h http.Header, depth int) {
	if depth == 1 && h[loopHeader] == nil {
		h[loopHeader] = []string{loopPrefix + "1"}
		return
	}
	var entries []string
	for _, line := range h[loopHeader] {
		for entry := range strings.SplitSeq(line, ",") {
			if entry = strings.TrimSpace(entry); !strings.HasPrefix(entry, loopPrefix) {
				entries = append(entries, entry)
			}
		}
	}
	h[loopHeader] = []string{strings.Join(append(entries, loopPrefix+strconv.Itoa(depth)), ", ")}
}
