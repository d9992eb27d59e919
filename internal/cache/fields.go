package cache

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"
)

// directives are those of Cache-Control, or of a field that takes its place.
type directives map[string]string

func (d directives) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { _, ok := d[name]; return ok })
}

// targetedFields take the place of Cache-Control and Expires, by RFC 9213. The first that is valid counts.
var targetedFields = []string{"Cloudflare-Cdn-Cache-Control", "Cdn-Cache-Control"}

// rulesOf returns the directives that are meant for this cache.
func rulesOf(header http.Header) directives {
	if targeted := targetedRules(header); targeted != nil {
		return targeted
	}
	return parseDirectives(header["Cache-Control"])
}

// targetedRules returns nil if no targeted field is a structured dictionary with members.
func targetedRules(header http.Header) directives {
	for _, field := range targetedFields {
		if header[field] == nil {
			continue
		}
		if dictionary, err := httpsfv.UnmarshalDictionary(header[field]); err == nil && len(dictionary.Names()) > 0 {
			return directivesOf(dictionary)
		}
	}
	return nil
}

func directivesOf(dictionary *httpsfv.Dictionary) directives {
	d := directives{}
	for _, name := range dictionary.Names() {
		member, _ := dictionary.Get(name)
		item, _ := member.(httpsfv.Item)
		if number, isNumber := item.Value.(int64); isNumber {
			d[name] = strconv.FormatInt(number, 10)
		} else if item.Value != false {
			// A lifetime of another type counts as none, which makes the response stale.
			d[name] = ""
		}
	}
	return d
}

// parseDirectives reads Cache-Control. Of two with one name, the first counts.
func parseDirectives(lines []string) directives {
	d := directives{}
	for _, line := range lines {
		for quoted, start, at := false, 0, 0; at <= len(line); at++ {
			if at < len(line) && (quoted || line[at] != ',') {
				// A quote that is never closed must not hide a "private" after it.
				quoted = line[at] == '"' && !quoted && strings.Contains(line[at+1:], `"`) || line[at] != '"' && quoted
				continue
			}
			name, value, _ := strings.Cut(line[start:at], "=")
			name = strings.ToLower(strings.TrimSpace(name))
			if !d.has(name) {
				d[name] = strings.Trim(value, "\" \t")
			}
			start = at + 1
		}
	}
	return d
}

// seconds reads a number of them. What is not one counts as none.
func seconds(text string) time.Duration {
	n, _ := strconv.ParseUint(text, 10, 31) // It gives the largest number on overflow.
	return time.Duration(n) * time.Second
}

// parseAge reads Age. Of a list, the first member counts.
func parseAge(header http.Header) time.Duration {
	ages := listed(header["Age"])
	if len(ages) == 0 {
		return 0
	}
	return seconds(ages[0])
}

// dateLayouts are the three forms of RFC 9110, without the name of the day.
var dateLayouts = []string{"02 Jan 2006 15:04:05 GMT", "02-Jan-06 15:04:05 GMT", "Jan _2 15:04:05 2006"}

// parseDate reads a field that must be one date. Unlike http.ParseTime it takes no other zone than
// GMT, and no missing digits or extra spaces. The name of the day is often wrong, and is not read.
func parseDate(lines []string) (date time.Time, valid bool) {
	if len(lines) != 1 {
		return time.Time{}, false
	}
	_, text, _ := strings.Cut(strings.ToUpper(lines[0]), " ")
	for _, layout := range dateLayouts {
		if date, err := time.Parse(layout, text); err == nil && strings.EqualFold(date.Format(layout), text) {
			return date, true
		}
	}
	return time.Time{}, false
}

func listed(lines []string) (items []string) {
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			item = strings.TrimSpace(item)
			if item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}

// emptyField stands for a field that is sent with no value, which is not the same as one that is left out.
const emptyField = ","

// varying is a request header as it is compared. Only a field whose syntax is known is normalised.
func varying(request http.Header, name string) string {
	lines := request[name]
	var text string
	switch name {
	case "Accept-Encoding", "Accept-Language", "Accept-Charset":
		text = strings.ToLower(normalPreferences(lines))
	case "Accept":
		text = normalPreferences(lines) // A media type's parameters may differ by case.
	default:
		text = strings.Join(lines, ", ")
	}
	if text == "" && lines != nil {
		return emptyField
	}
	return text
}

// normalPreferences drops the optional spaces of a weighted list. The order stays, as servers break ties by it.
func normalPreferences(lines []string) string {
	text := strings.Join(lines, ",")
	if !strings.ContainsAny(text, " \t") || strings.Contains(text, `"`) {
		return text
	}
	items := listed(lines)
	for i, item := range items {
		parts := strings.Split(item, ";")
		for j, part := range parts {
			parts[j] = strings.TrimSpace(part)
		}
		items[i] = strings.Join(parts, ";")
	}
	return strings.Join(items, ",")
}
