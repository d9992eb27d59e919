package cache

import (
	"os"
	"sync/atomic"
)

// sharedFile is an open file that an entry in memory and its readers have in common.
// The last to let go closes it. It may be nil.
type sharedFile struct {
	*os.File
	holders atomic.Int32
}

// share returns a sharedFile that its caller holds.
func share(f *os.File) *sharedFile {
	s := &sharedFile{File: f}
	s.holders.Store(1)
	return s
}

// hold must be called while the file is still held for its entry.
func (s *sharedFile) hold() {
	if s != nil {
		s.holders.Add(1)
	}
}

func (s *sharedFile) release() {
	if s != nil && s.holders.Add(-1) == 0 {
		_ = s.Close()
	}
}
