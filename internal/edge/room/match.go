package room

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/cbroglie/mustache"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/edge/room/rule"
)

// compiled is a room made ready for requests.
type compiled struct {
	*catalog.Room
	rules []rule.Rule
	// pages holds the custom templates, by the event's ID or "".
	pages map[string]*mustache.Template
	// domain is the cookie's, if the room has several hosts.
	domain string
}

func compile(r *catalog.Room, zone *catalog.Zone) *compiled {
	c := &compiled{Room: r, pages: map[string]*mustache.Template{}}
	for _, given := range r.Rules {
		if parsed, err := rule.Parse(given.Expression); err == nil && given.Enabled {
			c.rules = append(c.rules, parsed)
		}
	}
	c.pages[""], _ = parseTemplate(r.CustomPageHTML)
	for _, e := range r.Events {
		c.pages[e.ID] = c.pages[""]
		if e.CustomPageHTML != nil {
			c.pages[e.ID], _ = parseTemplate(*e.CustomPageHTML)
		}
	}
	if slices.ContainsFunc(r.AdditionalRoutes, func(other catalog.RoomRoute) bool { return other.Host != r.Host }) {
		c.domain = zone.Name
	}
	return c
}

// index finds the rooms of one snapshot.
type index struct {
	snapshot *catalog.Snapshot
	rooms    map[*catalog.Room]*compiled
	// byHost has the longest paths first.
	byHost map[string][]cover
}

type cover struct {
	path string // with no slash at its end
	room *compiled
}

func newIndex(s *catalog.Snapshot, old *index) *index {
	x := &index{s, map[*catalog.Room]*compiled{}, map[string][]cover{}}
	for _, r := range s.Rooms.Prefix("") {
		x.rooms[r] = old.rooms[r]
		if x.rooms[r] == nil {
			x.rooms[r] = compile(r, s.ZoneByID(r.Zone))
		}
		for _, route := range r.Routes() {
			_, clean := readings(route.Path)
			if !r.Suspended {
				x.byHost[route.Host] = append(x.byHost[route.Host], cover{strings.TrimSuffix(clean, "/"), x.rooms[r]})
			}
		}
	}
	for _, covers := range x.byHost {
		slices.SortStableFunc(covers, func(a, b cover) int { return len(b.path) - len(a.path) })
	}
	return x
}

func (c cover) holds(path string) bool {
	n := len(c.path)
	return len(path) >= n && strings.EqualFold(path[:n], c.path) && (len(path) == n || path[n] == '/')
}

// readings returns two ways in which a server may understand a request's path:
// decoded, and then also with its dot segments resolved. A room guards both.
func readings(target string) (decoded, clean string) {
	decoded, _, _ = strings.Cut(target, "?")
	if !strings.ContainsAny(decoded, `%\;#`) && !strings.Contains(decoded, "//") && !strings.Contains(decoded, "/.") {
		return decoded, decoded
	}
	decoded, _, _ = strings.Cut(decoded, "#")
	var segments []string
	// Some servers decode twice, take a backslash for a slash, or drop what follows a semicolon.
	for segment := range strings.FieldsFuncSeq(unescape(unescape(decoded)), func(c rune) bool {
		return c == '/' || c == '\\'
	}) {
		segment, _, _ = strings.Cut(segment, ";")
		if segment != "" && segment != "." {
			segments = append(segments, segment)
		}
	}
	decoded = "/" + strings.Join(segments, "/")
	return decoded, path.Clean(decoded)
}

// standardReading resolves dot segments as a Worker's URL parser does, before anything else is decoded.
func standardReading(target string) string {
	raw, _, _ := strings.Cut(target, "?")
	raw, _, _ = strings.Cut(raw, "#")
	var kept []string
	for segment := range strings.SplitSeq(strings.ReplaceAll(raw, `\`, "/"), "/") {
		if text := unescape(segment); text == ".." {
			kept = kept[:max(len(kept)-1, 0)]
		} else if text != "." {
			kept = append(kept, segment)
		}
	}
	decoded, _ := readings("/" + strings.Join(kept, "/"))
	return decoded
}

// unescape leaves a broken escape as it is.
func unescape(text string) string {
	out := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '%' && i+2 < len(text) {
			if value, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				c = byte(value)
				i = i + 2
			}
		}
		out = append(out, c)
	}
	return string(out)
}

// find returns the room that a request must pass, or nil. A rule lets it by only under every reading.
func (x *index) find(r rule.Request) *compiled {
	covers := x.byHost[r.Host]
	if covers == nil {
		return nil
	}
	decoded, clean := readings(r.Target)
	paths := []string{clean}
	if decoded != clean {
		paths = append(paths, decoded, standardReading(r.Target))
	}
	for _, c := range covers {
		if !slices.ContainsFunc(paths, c.holds) {
			continue
		}
		for _, r.Path = range paths {
			if !slices.ContainsFunc(c.room.rules, func(passes rule.Rule) bool { return passes(r) }) {
				return c.room
			}
		}
		if len(paths) == 1 {
			break
		}
	}
	return nil
}
