// Package parallel does the same work on several things at once.
package parallel

import (
	"sync"

	"golang.org/x/sync/errgroup"
)

// Each calls do for all the items at once, and waits.
func Each[T any](items []T, do func(T)) {
	var work sync.WaitGroup
	for _, item := range items {
		work.Go(func() { do(item) })
	}
	work.Wait()
}

// UpTo is Each with at most limit calls at once.
func UpTo[T any](limit int, items []T, do func(T)) {
	var work errgroup.Group
	work.SetLimit(limit)
	for _, item := range items {
		work.Go(func() error {
			do(item)
			return nil
		})
	}
	_ = work.Wait()
}
