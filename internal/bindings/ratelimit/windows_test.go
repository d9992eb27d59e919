package ratelimit

import (
	"strconv"
	"testing"
	"time"
)

func TestCountsGoByAccountNamespaceKeyAndWindow(t *testing.T) {
	var w windows
	usual := Use{Account: "a", Namespace: "1", Key: "k", Limit: 3, Period: 10, Delta: 1}
	for i, step := range []struct {
		second int64
		change func(*Use)
		passes bool
	}{
		{0, func(u *Use) { u.Delta = 2 }, true},
		{1, func(u *Use) { u.Limit = 2 }, false},
		{2, func(*Use) {}, true},
		{9, func(*Use) {}, false},
		{9, func(u *Use) { u.Limit = 4 }, true},
		{9, func(u *Use) { u.Account = "b" }, true},
		{9, func(u *Use) { u.Namespace = "2" }, true},
		{9, func(u *Use) { u.Key = "other" }, true},
		{9, func(u *Use) { u.Period = 60 }, true},
		{10, func(*Use) {}, true},
		{9, func(u *Use) { u.Limit = 1 }, false},
		{10, func(u *Use) { u.Limit = 1 }, false},
	} {
		use := usual
		step.change(&use)
		if got := w.take(time.Unix(step.second, 0), use); got != step.passes {
			t.Errorf("step %d, %+v: passed is %t", i, use, got)
		}
	}
}

func TestANamespaceWithTooManyKeysWeakensOnlyItsOwnNewOnes(t *testing.T) {
	var w windows
	passes := func(namespace, key string) bool {
		return w.take(time.Unix(0, 0), Use{Namespace: namespace, Key: key, Limit: 1, Period: 60, Delta: 1})
	}
	for i := range maxKeys {
		passes("full", strconv.Itoa(i))
	}
	passes("full", "new")
	passes("other", "new")
	if !passes("full", "new") || passes("full", "0") || passes("other", "new") {
		t.Error("only the full namespace's new key should pass a second time")
	}
}
