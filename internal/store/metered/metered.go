// Package metered counts the requests to a store, by the kinds that S3 charges for.
package metered

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/store"
)

// Store implements store.Backend.
type Store struct {
	inner                      store.Backend
	gets, puts, lists, deletes prometheus.Counter
	written, failures          prometheus.Counter
}

// New returns a store that counts what is asked of another.
func New(inner store.Backend, metrics prometheus.Registerer) *Store {
	requests := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_store_requests_total",
		Help: "Requests that this node made of the store, not counting further tries.",
	}, []string{"kind"})
	return &Store{
		inner:   inner,
		gets:    requests.WithLabelValues("get"),
		puts:    requests.WithLabelValues("put"),
		lists:   requests.WithLabelValues("list"),
		deletes: requests.WithLabelValues("delete"),
		written: promauto.With(metrics).NewCounter(prometheus.CounterOpts{
			Name: "hearth_store_written_bytes_total",
			Help: "Bytes that this node sent to the store.",
		}),
		failures: promauto.With(metrics).NewCounter(prometheus.CounterOpts{
			Name: "hearth_store_errors_total",
			Help: "Requests to the store that failed or ran out of time, after all their tries.",
		}),
	}
}

// noted counts an error of the store's, and returns it. A missing key and a failed condition are answers,
// and a caller that has left is no fault.
func (s *Store) noted(err error) error {
	if err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrConflict) && !errors.Is(err, context.Canceled) {
		s.failures.Inc()
	}
	return err
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string) ([]byte, string, error) {
	s.gets.Inc()
	value, tag, err := s.inner.Get(ctx, key)
	return value, tag, s.noted(err)
}

// Write implements store.Store.
func (s *Store) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	s.puts.Inc()
	s.written.Add(float64(len(value)))
	tag, err := s.inner.Write(ctx, key, value, only)
	return tag, s.noted(err)
}

// Scan implements store.Store.
func (s *Store) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	return s.Skim(ctx, prefix, after, "", limit)
}

// Skim implements store.Skimmer.
func (s *Store) Skim(ctx context.Context, prefix, after, delimiter string, limit int) ([]store.Entry, error) {
	const keysInAPage = 1000
	entries, err := store.Skim(ctx, s.inner, prefix, after, delimiter, limit)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	s.lists.Add(float64(1 + max(len(entries)-1, 0)/keysInAPage))
	return entries, s.noted(err)
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, key string) error {
	s.deletes.Inc()
	return s.noted(s.inner.Delete(ctx, key))
}

// DeleteIf implements store.Backend.
func (s *Store) DeleteIf(ctx context.Context, key, tag string) error {
	s.deletes.Inc()
	return s.noted(s.inner.DeleteIf(ctx, key, tag))
}

// DeleteLeftovers implements store.Backend.
func (s *Store) DeleteLeftovers(ctx context.Context, before time.Time) error {
	return s.noted(s.inner.DeleteLeftovers(ctx, before))
}
