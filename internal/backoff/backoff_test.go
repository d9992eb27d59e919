package backoff

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesDoubleUpToTheirLimitAndEndWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		began := time.Now()
		var tries []float64
		done := Doubling{First: time.Second, Max: 5 * time.Second}.Retry(ctx, func() bool {
			tries = append(tries, time.Since(began).Seconds())
			return false
		})
		if done || !slices.Equal(tries, []float64{0, 1, 3, 7, 12, 17}) {
			t.Errorf("it tried at %v, and reports %t", tries, done)
		}
		if !Brief.Retry(ctx, func() bool { return true }) {
			t.Error("nothing was tried, as the context had ended")
		}
	})
}
