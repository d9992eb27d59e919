package invocation

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
)

func TestACallWithNoHandleGetsTheStrictestContext(t *testing.T) {
	user := NewCaller(&catalog.Manifest{Worker: "account:namespace/user"}, catalog.Ref{})
	open := func(depth, subrequests int, params string) *Invocation {
		return user.Open(Context{Depth: depth, Terms: termsOf(subrequests, params)}, nil, nil)
	}
	expect := func(handle string, want error) *Invocation {
		t.Helper()
		in, err := user.Charge(handle)
		if err != want {
			t.Fatalf("got %v, want %v", err, want)
		}
		return in
	}
	expect(NoHandle, ErrNoContext)
	rich := open(2, 100, "{}")
	poor := open(9, 1, "{}")
	if in := expect(NoHandle, nil); in.Depth != 9 || in.Outbound == nil {
		t.Fatalf("got %+v", in.Context)
	}
	expect(NoHandle, ErrTooMany)
	expect(poor.Handle, ErrTooMany)
	poor.Release("")
	expect(poor.Handle, ErrNoContext)
	open(2, 100, `{"other":1}`)
	expect(NoHandle, ErrNoContext)
	expect(rich.Handle, nil)
	if _, err := NewCaller(&catalog.Manifest{Worker: user.Worker}, catalog.Ref{}).Charge(rich.Handle); err != ErrNoContext {
		t.Fatalf("another instance took the handle: %v", err)
	}
}

func TestAUserWorkerThatDispatchesPassesOnWhatBindsIt(t *testing.T) {
	root := Root("account/dispatcher")
	user, _ := root.Dispatch(Entry{}, false, Limits{CPUMillis: new(10)}, &Outbound{Worker: "account/outbound"})
	inner, _ := user.Dispatch(Entry{}, true, Limits{CPUMillis: new(99)}, &Outbound{Worker: "account/lenient"})
	if !inner.Untrusted || *inner.Limits.CPUMillis != 10 || inner.Outbound.Worker != "account/outbound" {
		t.Fatalf("got %s", jsonheader.Encode(inner))
	}
	inner.Version++
	if func() error { _, err := Parse(jsonheader.Encode(inner)); return err }() == nil {
		t.Fatal("a context of a later version was taken")
	}
}

func termsOf(subrequests int, params string) Terms {
	return Terms{Limits: Limits{Subrequests: &subrequests}, Outbound: &Outbound{Params: []byte(params)}}
}

func TestAUserWorkersHostKeepsItsTermsOutsideAnyCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := NewCaller(&catalog.Manifest{Worker: "account:namespace/user"}, catalog.Ref{Host: true})
		if _, err := host.Charge(NoHandle); err != ErrNoContext {
			t.Fatalf("with no terms: %v", err)
		}
		host.SetTerms(termsOf(2, `{"customer":1}`))
		// A WebSocket that stays open is charged for nothing.
		host.Open(Context{Terms: termsOf(0, "{}")}, nil, nil).Responded(http.StatusSwitchingProtocols, false)
		for range 2 {
			for _, want := range []error{nil, nil, ErrTooMany} {
				in, err := host.Charge(NoHandle)
				if err != want || string(in.Outbound.Params) != `{"customer":1}` {
					t.Fatalf("got %v for %+v, want %v", err, in.Context, want)
				}
			}
			time.Sleep(2 * countWindow)
		}
	})
}
