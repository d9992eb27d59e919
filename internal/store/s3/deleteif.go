package s3

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"

	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/retry"
)

// DeleteIf implements store.Backend. Servers differ on an absent key, and may report success for it.
func (s *Store) DeleteIf(ctx context.Context, key, tag string) error {
	if err := s.checkDeleteIf(ctx); err != nil {
		return err
	}
	a, unsure := s.send(ctx, request{method: http.MethodDelete, key: s.prefix + key, only: store.Condition(tag)})
	switch {
	case !a.conflict():
		return a.err
	case unsure:
		return store.ErrMaybeWritten
	}
	return store.ErrConflict
}

// checkDeleteIf finds out, once, whether the server honours If-Match on a DELETE. Most that do not ignore the header.
func (s *Store) checkDeleteIf(ctx context.Context) error {
	s.probing.Lock()
	defer s.probing.Unlock()
	if s.honoursDeleteIf == nil {
		key := "probes/" + rand.Text()
		outdated, err := s.Write(ctx, key, []byte("first"), store.Anything)
		if err == nil {
			err = store.Put(ctx, s, key, []byte("second"))
		}
		if err != nil {
			return err
		}
		a, _ := s.send(ctx, request{method: http.MethodDelete, key: s.prefix + key, only: store.Condition(outdated)})
		_ = s.Delete(ctx, key)
		if a.ending() != retry.Answered {
			return a.err
		}
		s.honoursDeleteIf = new(a.status == http.StatusPreconditionFailed)
	}
	if !*s.honoursDeleteIf {
		return errors.ErrUnsupported
	}
	return nil
}
