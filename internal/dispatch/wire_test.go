package dispatch

import (
	"reflect"
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// Releases of one peer protocol share a cluster during an upgrade, so these texts may only gain fields at the end.
func TestTheHeadersKeepTheirFields(t *testing.T) {
	offer := offerLine{ref: catalog.Ref{Worker: "acct/app", Manifest: "abc"}, catalog: 7, offer: admission.Insist}
	if offer.encode() != "acct/app abc 7 2 false false" {
		t.Errorf("the offer is %q", offer.encode())
	}
	start := Start{Warmth: core.Cold, Wait: 1, StartCost: 2, Memory: 3, Took: 4, Members: []string{"a", "b"}, WaitedForData: true}
	if later, err := parseStart("cold 1 2 3 4 [a,b] true more"); err != nil || !reflect.DeepEqual(later, start) {
		t.Errorf("a start with a further field was read as %+v (%v)", later, err)
	}
	if start.encode() != "cold 1 2 3 4 [a,b] true" {
		t.Errorf("the start is %q", start.encode())
	}
}

func FuzzHeaders(f *testing.F) {
	for _, seed := range []string{"acct/app abc 7 2 false true later", "cold 1 2 3 4 [a] false", "2", "", "    "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		if offer, err := parseOffer(header); err == nil {
			again, err := parseOffer(offer.encode())
			if err != nil || again != offer {
				t.Errorf("%+v came back as %+v, %v", offer, again, err)
			}
		}
		if start, err := parseStart(header); err == nil {
			again, err := parseStart(start.encode())
			if err != nil || !reflect.DeepEqual(again, start) {
				t.Errorf("%+v came back as %+v, %v", start, again, err)
			}
		}
		if verdict := parseVerdict(header); verdict == admission.Accept || verdict > admission.Moved {
			t.Errorf("a refusal was read as %d", verdict)
		}
	})
}
