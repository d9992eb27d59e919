package r2binding

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/values"
)

func FuzzRequest(f *testing.F) {
	f.Add(`{"method":"get","range":{"offset":"2","length":"18446744073709551614"}}`, uint16(10))
	f.Add(`{"range":{"suffix":"30","offset":"18446744073709551615"},"onlyIf":{"uploadedAfter":"9223372036854775808"}}`, uint16(10))
	f.Add(`{"rangeHeader":"bytes=-0","httpFields":{"cacheExpiry":"1"},"customFields":[{"k":"a","v":"b"}]}`, uint16(0))
	f.Fuzz(func(t *testing.T, text string, size uint16) {
		var r request
		if json.Unmarshal([]byte(text), &r) != nil {
			return
		}
		r.OnlyIf.condition()
		if from, to, err := r.wanted(int64(size)); err == nil && (from < 0 || from > to || to > int64(size)) {
			t.Errorf("bytes %d to %d of %d", from, to, size)
		}
		given := r.metadata()
		if kept := (&layout.Record{Headers: given.Headers()}).Metadata(); kept.Size() != given.Size() {
			t.Errorf("gave %+v, and kept %+v", given, kept)
		}
	})
}

func TestAPageFitsWhatWorkerdTakes(t *testing.T) {
	var page values.Page
	metadata := layout.Metadata{Custom: map[string]string{"note": strings.Repeat("<", 8000)}}
	for i := range maxListed {
		page.Objects = append(page.Objects, values.Listed{Key: fmt.Sprintf("%04d", i), Metadata: &metadata})
	}
	out := encodePage(page, []int{includeCustom})
	text, _ := json.Marshal(out)
	if len(text) > 1<<20 || !out.Truncated || len(out.Objects) == 0 || out.Cursor == "" {
		t.Errorf("%d objects in %d bytes, with the cursor %q", len(out.Objects), len(text), out.Cursor)
	}
}
