package cfapi

import (
	"context"

	"golang.org/x/sync/semaphore"
)

const maxUploads = 16

// uploadSlot bounds the large bodies that are in memory at once. An account gets
// half of the slots at most, so that its slow uploads hold up no other's.
func (a *api) uploadSlot(ctx context.Context, account string) (release func(), err error) {
	kept, _ := a.uploadsBy.LoadOrStore(account, semaphore.NewWeighted(maxUploads/2))
	own := kept.(*semaphore.Weighted)
	if err := own.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := a.uploads.Acquire(ctx, 1); err != nil {
		own.Release(1)
		return nil, err
	}
	return func() {
		a.uploads.Release(1)
		own.Release(1)
	}, nil
}
