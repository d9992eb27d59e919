package cron

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
)

func TestResidentWorkersTickFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		starts := newTurns(1)
		done := starts.await(t.Context(), false)
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		starts.await(gone, true)()
		var order []string
		for _, name := range []string{"cold", "resident", "also cold"} {
			go func() {
				defer starts.await(t.Context(), name == "resident")()
				order = append(order, name)
			}()
			synctest.Wait()
		}
		done()
		done()
		synctest.Wait()
		if !slices.Equal(order, []string{"resident", "cold", "also cold"}) || starts.free != 1 {
			t.Errorf("got %q, and %d turns are free", order, starts.free)
		}
	})
}
