package room

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/edge/room/rule"
	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

// waiter is a visitor who is told to wait.
type waiter struct {
	index   *index
	room    *compiled
	request rule.Request
	moment  moment
	state   *tickets.State
	visitor tickets.Visitor
}

// isUnsent reports whether the request was to change something. Reloading the page will not send it again.
func (w waiter) isUnsent() bool {
	return w.request.Method != http.MethodGet && w.request.Method != http.MethodHead && w.request.Method != http.MethodOptions
}

func (w waiter) describe(in *language) view {
	v := describe(w.room.Room, w.moment, w.state, w.visitor, in)
	if w.isUnsent() {
		v.values["requestNotSent"] = true
	}
	return v
}

// answer writes the response, and returns its status.
func (w waiter) answer(out http.ResponseWriter, cookie string) int {
	accept := strings.ToLower(w.request.Header.Get("Accept"))
	isBrowser := strings.Contains(accept, "text/html")
	wantsJSON := w.room.JSONResponseEnabled && strings.HasPrefix(accept, "application/json")
	page := w.room.pages[w.moment.eventID()]
	in := languageNamed(w.room.DefaultTemplateLanguage)
	// A custom page has a language of its own, and does not say that a form was not sent.
	if !wantsJSON && (page == nil || w.isUnsent()) {
		page = nil
		in = languageFor(w.request.Header.Get("Accept-Language"), in)
	}
	v := w.describe(in)
	// Only a page of the room takes the visitor's turns. Any other would end their wait without a word.
	isTurnedAway := w.isUnsent() && isBrowser && !wantsJSON && !w.covers(w.formPage())
	if isTurnedAway {
		v.values["isTurnedAway"] = true
	}

	h := out.Header()
	status := w.room.QueueingStatusCode
	// A client that knows nothing of rooms would take a 200 for the site's.
	if w.isUnsent() && !wantsJSON && status < http.StatusBadRequest {
		status = http.StatusServiceUnavailable
	}
	var body []byte
	switch {
	case wantsJSON:
		h.Set("Content-Type", "application/json")
		body, _ = json.Marshal(map[string]any{"cfWaitingRoom": v.values})
	case w.isUnsent() && !isBrowser:
		h.Set("Content-Type", "text/plain; charset=utf-8")
		body = fmt.Appendf(nil, "This request met the site's waiting room, and has not reached the site. "+
			"Send it again in %d s, with the cookie from this response.\n", v.refresh)
	default:
		h.Set("Content-Type", "text/html; charset=utf-8")
		body = render(page, v)
	}
	refresh := strconv.Itoa(v.refresh)
	if w.isUnsent() && isBrowser {
		refresh += "; url=" + w.formPage().String()
	} else if isBrowser && !wantsJSON {
		body = withReload(body, v.refresh)
	}
	if cookie != "" {
		h.Set("Set-Cookie", cookie)
	}
	h.Set("Cache-Control", "private, no-store, max-age=0")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	h.Set("X-Robots-Tag", "noindex")
	if !isTurnedAway {
		h.Set("Refresh", refresh)
	}
	h.Set("Retry-After", strconv.Itoa(v.refresh))
	out.WriteHeader(status)
	_, _ = out.Write(body)
	return status
}

// formPage returns the site's page that a form came from, or else its front page. The form's own URL may take no GET.
func (w waiter) formPage() *url.URL {
	front := &url.URL{Path: "/"}
	from, err := url.Parse(w.request.Header.Get("Referer"))
	if err != nil || from.Scheme != w.request.Scheme {
		return front
	}
	if host, _ := route.SplitHost(from.Host); host != w.request.Host {
		return front
	}
	from.Fragment = ""
	return from
}

// covers reports whether the visitor would meet the same room at another page of the host.
func (w waiter) covers(page *url.URL) bool {
	visit := w.request
	visit.Method = http.MethodGet
	visit.Target = page.RequestURI()
	return w.index.find(visit) == w.room
}

var doctype = regexp.MustCompile(`(?i)<!doctype[^>]*>`)

// withReload adds what reloads a page whose URL has a fragment. There a browser takes Refresh for a
// jump within the page. The script comes first, so that nothing in a custom page can swallow or forbid it.
func withReload(page []byte, seconds int) []byte {
	script := fmt.Appendf(nil, `<script>if (location.href.includes("#")) setTimeout(() => location.reload(), %d)</script>`,
		seconds*1000)
	at := 0
	if found := doctype.FindIndex(page); found != nil {
		at = found[1]
	}
	return slices.Concat(page[:at], script, page[at:])
}
