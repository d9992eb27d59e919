package metered

import (
	"context"
	"errors"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/hearth-workers/hearth/internal/store"
)

type failing struct {
	store.Backend
	err error
}

func (f failing) Get(context.Context, string) ([]byte, string, error) { return nil, "", f.err }

func TestOnlyTheStoresFaultsAreErrors(t *testing.T) {
	for err, want := range map[error]float64{
		nil: 0, store.ErrNotFound: 0, store.ErrMaybeWritten: 0, context.Canceled: 0,
		context.DeadlineExceeded: 1, store.ErrLost: 1, errors.New("connection refused"): 1,
	} {
		s := New(failing{err: err}, prometheus.NewRegistry())
		_, _, got := s.Get(t.Context(), "key")
		if count := testutil.ToFloat64(s.failures); count != want || !errors.Is(got, err) {
			t.Errorf("%v: returned %v, and counted %v", err, got, count)
		}
	}
}
