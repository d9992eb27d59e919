package encoding

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

// respond sends a body that is in one coding through a Writer, in pieces, and returns what a visitor gets.
func respond(c *Compressor, accepts string, from Coding, body []byte, piece int) (*httptest.ResponseRecorder, error) {
	recorder := httptest.NewRecorder()
	w := c.Wrap(recorder, httptest.NewRequest(http.MethodGet, "/", nil), ParseAccepted(accepts))
	defer w.Release()
	w.Header().Set("Content-Type", "text/plain")
	if from != Identity {
		w.Header().Set("Content-Encoding", from.String())
	}
	w.WriteHeader(http.StatusOK)
	for part := range slices.Chunk(body, piece) {
		if _, err := w.Write(part); err != nil {
			return recorder, err
		}
	}
	return recorder, w.Finish()
}

func TestEveryCodingBecomesEveryOther(t *testing.T) {
	c := NewCompressor(prometheus.NewRegistry())
	plain := []byte(strings.Repeat("some text, ", 5000))
	for from := Gzip; from < codingCount; from++ {
		for to := range codingCount {
			for _, piece := range []int{1, 7, 1 << 20} {
				got, err := respond(c, to.String(), from, compress(from, plain), piece)
				body := got.Body
				if to != Identity && err == nil {
					body = new(bytes.Buffer)
					err = decode(to, got.Body, body)
				}
				if err != nil || !bytes.Equal(body.Bytes(), plain) {
					t.Errorf("%v to %v in pieces of %d: %d bytes, %v", from, to, piece, body.Len(), err)
				}
			}
		}
	}
	if !c.streams.TryAcquire(maxStreams) || !c.windows.TryAcquire(maxWindows) {
		t.Error("a response has kept its slot")
	}
}

func TestABodyThatIsCutShortFailsAndAnEmptyOneDoesNot(t *testing.T) {
	c := NewCompressor(prometheus.NewRegistry())
	for from := Gzip; from < codingCount; from++ {
		whole := compress(from, []byte(strings.Repeat("some text, ", 5000)))
		if _, err := respond(c, "", from, whole[:len(whole)-2], 100); err == nil {
			t.Errorf("%v that was cut short passed for whole", from)
		}
		if got, err := respond(c, "", from, nil, 1); err != nil || got.Body.Len() > 0 {
			t.Errorf("an empty body in %v gave %q, %v", from, got.Body, err)
		}
	}
}

func TestABodyMayNotGrowWithoutBound(t *testing.T) {
	d := newDecoder(Zstd, io.Discard)
	defer d.Close()
	if _, err := d.Write(compress(Zstd, make([]byte, 2*expansionAllowance))); !errors.Is(err, errExpansion) {
		t.Errorf("got %v", err)
	}
}

func FuzzAcceptEncoding(f *testing.F) {
	f.Add("gzip, deflate, br;q=0.5, zstd;q=0")
	f.Add("*;q=NaN, identity")
	f.Fuzz(func(t *testing.T, header string) {
		accepted := ParseAccepted(header)
		best := accepted.Best()
		isNamed := strings.Contains(strings.ToLower(strings.ToUpper(header)), best.String()) || strings.Contains(header, "*")
		if !accepted.Has(best) || best != Identity && !isNamed {
			t.Errorf("%q gave %v", header, best)
		}
	})
}
