// Package parallel does the same work on several things at once.
package parallel

import "sync"

// Each calls do for all the items at once, and waits.
func Each[T any](items []T, do func(T)) {
	var work sync.WaitGroup
	for _, item := range items {
		work.Go(func() { do(item) })
	}
	work.Wait()
}
