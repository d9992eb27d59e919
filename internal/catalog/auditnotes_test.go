package catalog

import (
	"fmt"
	"strings"
	"testing"
)

func TestANoteShowsWhereLongValuesDiffer(t *testing.T) {
	var domains []string
	for i := range 30 {
		domains = append(domains, fmt.Sprintf("shop%d.example.com", i))
	}
	page := strings.Repeat("<p>Wait</p>", 100)
	var audit auditNotes
	audit.addDifferences(
		fieldsOf(map[string]any{"domains": domains[:29], "page": page, "limit": 1, "same": true}),
		fieldsOf(map[string]any{"domains": domains[1:], "page": page + "!", "limit": 2, "same": true}))
	want := `domains: removed "shop0.example.com"; domains: added "shop29.example.com"; limit: 1 → 2; page: changed`
	if got := strings.Join(audit.notes, "; "); got != want {
		t.Errorf("got %s", got)
	}
}
