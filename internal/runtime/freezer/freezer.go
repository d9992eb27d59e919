// Package freezer takes the memory from an idle process, and later gives it back.
//
// To freeze a process is to stop it, save its private pages to an encrypted image on disk, and have
// the kernel drop them. To thaw it is to write the pages back and let it go on. That needs no swap
// and no privilege, only that the process is a child of this one. It works on Linux alone.
package freezer

import "errors"

// ErrIntact marks a failed freeze after which the process runs on, as it was. After any other
// error, of a freeze or a thaw, the process must be killed.
var ErrIntact = errors.New("the process was not frozen")

// Freezer keeps images in one folder.
type Freezer struct {
	// Dir only decides on which disk images are. They have no names, so they go with this process.
	Dir string
	// Cores is how many a thaw may use.
	Cores int
}

// Plan says how one process is to be saved.
type Plan struct {
	// MaxDisk is the most that its image may take, in bytes.
	MaxDisk int64
	// Compress makes the image about a quarter of the size, and the thaw nearly twice as long.
	Compress bool
	// InWrite is set if its main thread waits for room in a pipe, and not for events.
	InWrite bool
}

// Cost is what a frozen process takes.
type Cost struct {
	// Memory is in bytes, most of them the kernel's. Disk is the size of the image.
	Memory, Disk int64
	Threads      int
}
