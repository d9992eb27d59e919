package room

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/cbroglie/mustache"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

// Limits on a template. The second bounds how deep its sections go.
const maxTemplate, maxTags = 256 << 10, 1000

//go:embed page.mustache
var defaultText string

// changesDelimiters finds a tag after which the others could not be counted.
var changesDelimiters = regexp.MustCompile(`\{\{\s*=`)

var defaultPage, _ = parseTemplate(defaultText)

// parseTemplate returns nil for an empty text.
func parseTemplate(text string) (*mustache.Template, error) {
	text = strings.TrimPrefix(text, "\ufeff")
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	if len(text) > maxTemplate || strings.Count(text, "{{") > maxTags {
		return nil, fmt.Errorf(
			"custom_page_html is over the limit of %d KiB and %d tags. Link to images and styles instead", maxTemplate>>10,
			maxTags)
	}
	if changesDelimiters.MatchString(text) {
		return nil, errors.New("custom_page_html may not change Mustache's delimiters. Use {{ and }}")
	}
	// The default provider of partials would read the node's files.
	page, err := mustache.ParseStringPartials(text, &mustache.StaticProvider{})
	if err == nil {
		err = page.FRender(new(bytes.Buffer), sample().values)
	}
	if err != nil {
		return nil, fmt.Errorf("custom_page_html is no valid Mustache template: %.300s", err.Error())
	}
	return page, nil
}

func sample() view {
	m := moment{Settings: tickets.Settings{Method: tickets.FIFO, PerMinute: 100}, now: time.Now()}
	return describe(new(catalog.Room), m, &tickets.State{
		Pace: 100,
		Line: tickets.Line{{Minute: 1, Count: 1000}},
	}, tickets.Visitor{Minute: 2}, languages[0])
}

func render(page *mustache.Template, v view) []byte {
	var body bytes.Buffer
	if page == nil || page.FRender(&body, v.values) != nil {
		body.Reset()
		_ = defaultPage.FRender(&body, v.values, map[string]any{"language": v.language.Name, "text": v.language.Text})
	}
	return body.Bytes()
}

// Preview shows a template with a wait of ten minutes.
func Preview(text string) ([]byte, error) {
	page, err := parseTemplate(text)
	return render(page, sample()), err
}
