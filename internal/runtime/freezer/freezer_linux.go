package freezer

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// Frozen is a process that is stopped, and whose pages are in an image.
type Frozen struct {
	Cost
	pid   int
	image *image
	cores int
}

// Freeze freezes a child process whose main thread waits in epoll, or as the plan says.
// Nothing else may wait for the child meanwhile, unless it has been killed.
//
// Until the image is whole, a failure or the end of ctx leaves the process running, and gives ErrIntact.
func (f *Freezer) Freeze(ctx context.Context, pid int, plan Plan) (*Frozen, error) {
	// The kernel takes ptrace's requests only from the thread that attached.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	main, err := stopWhenIdle(ctx, pid, plan.InWrite)
	if err != nil {
		return nil, err
	}
	var saved *image
	pages, err := findPrivatePages(pid, main.kernelOwned())
	if err == nil {
		saved, err = saveImage(ctx, f.Dir, pid, pages.used, plan)
	}
	if err != nil {
		return nil, main.giveUp(err)
	}
	frozen := &Frozen{pid: pid, image: saved, cores: f.Cores}
	if err := errors.Join(main.drop(pages.droppable), main.detach()); err != nil {
		frozen.Discard()
		return nil, fmt.Errorf("dropping the pages: %w", err)
	}
	frozen.Cost = measure(pid)
	frozen.Disk = saved.size
	return frozen, nil
}

var errDisturbed = errors.New("the process was continued or ended while it was frozen")

// Thaw gives the process its pages back, lets it go on, and discards the image.
func (f *Frozen) Thaw() error {
	// Freeing a file takes a while, and a request is waiting.
	defer func() { go f.Discard() }()
	// A process that ran without its pages is beyond repair. The first check keeps its secrets from
	// being written to a later process of the same ID, and the second covers the time of the writing.
	if !undisturbed(f.pid) {
		return errDisturbed
	}
	defer spareCore.borrow(f.cores)()
	if err := f.image.restore(f.pid, f.cores); err != nil {
		return err
	}
	if !undisturbed(f.pid) {
		return errDisturbed
	}
	return unix.Kill(f.pid, unix.SIGCONT)
}

// Discard frees the image of a process that will not be thawed.
func (f *Frozen) Discard() { _ = f.image.file.Close() }
