package invocation

import (
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
)

func TestACallWithNoHandleGetsTheStrictestContext(t *testing.T) {
	user := NewCaller(&catalog.Manifest{Worker: "account:namespace/user"}, "")
	open := func(depth, subrequests int, params string) *Invocation {
		return user.Open(Context{Depth: depth, Limits: Limits{Subrequests: &subrequests}, Outbound: &Outbound{Params: []byte(params)}}, nil, nil)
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
	if _, err := NewCaller(&catalog.Manifest{Worker: user.Worker}, "").Charge(rich.Handle); err != ErrNoContext {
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
