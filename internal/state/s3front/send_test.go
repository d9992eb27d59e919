package s3front

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
)

func FuzzRange(f *testing.F) {
	f.Add("bytes=0-3", 10)
	f.Add("bytes=-30", 10)
	f.Fuzz(func(t *testing.T, header string, size int) {
		size = max(size, 0)
		if from, to, _ := ParseRange(header, int64(size)); from < 0 || to > int64(size) {
			t.Fatalf("the range %q of %d bytes is %d to %d", header, size, from, to)
		}
	})
}

func TestAValueIsSentAsItsRequestAsks(t *testing.T) {
	record := &layout.Record{Size: 10, ETag: `"tag"`, Modified: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)}
	digits := func(_ context.Context, w io.Writer, _ *layout.Record, from, to int64) error {
		_, err := io.WriteString(w, "0123456789"[from:to])
		return err
	}
	for _, test := range []struct {
		header http.Header
		want   string
	}{
		{http.Header{}, "200 0123456789"},
		{http.Header{"Range": {"bytes=2-4"}}, "206 234"},
		{http.Header{"Range": {"bytes=2-4"}, "If-Range": {`"other"`}}, "200 0123456789"},
		{http.Header{"Range": {"bytes=10-"}}, "InvalidRange"},
		{http.Header{"If-None-Match": {`W/"tag"`}}, "304 "},
		{http.Header{"If-Match": {"other"}}, "PreconditionFailed"},
		{http.Header{"If-Modified-Since": {"yesterday"}}, "200 0123456789"},
	} {
		r := httptest.NewRequest(http.MethodGet, "/key", nil)
		r.Header = test.header
		w := httptest.NewRecorder()
		err := Send(w, r, record, http.Header{}, digits)
		got := fmt.Sprint(w.Code, " ", w.Body)
		if err != nil {
			got = err.Error()
		}
		if got != test.want {
			t.Errorf("%v: got %q, want %q", test.header, got, test.want)
		}
	}
}
