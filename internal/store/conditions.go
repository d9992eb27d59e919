package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
)

// CheckConditions fails unless the store honours conditional writes. It writes a key, and deletes it.
func CheckConditions(ctx context.Context, s Store) error {
	key := "probes/" + rand.Text()
	if err := Create(ctx, s, key, []byte("first")); err != nil {
		return err
	}
	defer func() { _ = s.Delete(ctx, key) }()
	_, tag, err := s.Get(ctx, key)
	swap := func(value string) error {
		_, err := s.Write(ctx, key, []byte(value), Condition(tag))
		return err
	}
	if err == nil {
		err = swap("second")
	}
	if err != nil {
		return err
	}
	for header, err := range map[string]error{
		"If-None-Match": Create(ctx, s, key, []byte("third")),
		"If-Match":      swap("fourth"),
	} {
		if err == nil {
			return fmt.Errorf(
				"the server ignores %s on PUT, so nodes would overwrite each other. Use a server with conditional writes",
				header)
		}
		if !errors.Is(err, ErrConflict) {
			return err
		}
	}
	return nil
}
