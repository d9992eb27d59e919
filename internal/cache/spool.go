package cache

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// spool copies a body to disk at its source's pace, while readers follow at their own. So a slow
// visitor holds up neither the origin nor the others who want the same response.
type spool struct {
	file    *os.File
	release func() // of the source

	mu    sync.Mutex
	grown sync.Cond
	users int
	// size and checksum are of what the file has.
	size     int64
	checksum uint32
	// grownAt is when the source last gave something.
	grownAt time.Time
	// end is io.EOF once the body is whole, and errOverflow if the file did not take it all.
	end error
	// rest is what the file did not take, until a reader claims it.
	rest io.Reader
}

var (
	errOverflow = errors.New("the body does not fit in the cache")
	errChanged  = errors.New("the origin's response has changed")
)

// newSpool returns a spool that its caller must copy to, and also leave.
func (d *disk) newSpool(release func()) (*spool, error) {
	file, err := os.CreateTemp(d.partial(), "")
	if err != nil {
		return nil, err
	}
	s := &spool{file: file, release: sync.OnceFunc(release), users: 2, grownAt: time.Now()}
	s.grown.L = &s.mu
	return s, nil
}

func (s *spool) leave() {
	s.mu.Lock()
	s.users--
	last := s.users == 0
	s.mu.Unlock()
	if last {
		s.release()
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}

// arrived is how much of the body can be read without waiting.
func (s *spool) arrived() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size
}

// isStalled reports whether the source has been silent for so long that a new visitor had better not wait for it.
func (s *spool) isStalled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end == nil && time.Since(s.grownAt) >= waitForShared
}

// copy calls commit once the body is whole, before a reader can see its end. It returns why it ended.
func (s *spool) copy(source io.Reader, limit int64, commit func(size int64, checksum uint32)) (end error) {
	defer s.leave()
	buffer := make([]byte, 32<<10)
	checksum := uint32(0)
	for size := int64(0); end == nil; {
		var n int
		var rest io.Reader
		n, end = source.Read(buffer)
		if _, err := s.file.Write(buffer[:n]); err != nil || size+int64(n) > limit {
			rest = io.MultiReader(bytes.NewReader(buffer[:n]), source)
			end = errOverflow
		} else {
			size += int64(n)
			checksum = crc32.Update(checksum, castagnoli, buffer[:n])
		}
		if end == io.EOF {
			commit(size, checksum)
			s.release()
		}
		s.mu.Lock()
		s.size = size
		s.checksum = checksum
		s.end = end
		s.rest = rest
		s.grownAt = time.Now()
		s.mu.Unlock()
		s.grown.Broadcast()
	}
	return end
}

// await returns once the file has the byte at an offset, or will never have it, or the visitor has left.
func (s *spool) await(visitor context.Context, at int64) (size int64, end error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at < s.size || s.end != nil {
		return s.size, s.end
	}
	defer context.AfterFunc(visitor, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.grown.Broadcast()
	})()
	for at >= s.size && s.end == nil && visitor.Err() == nil {
		s.grown.Wait()
	}
	return s.size, cmp.Or(s.end, visitor.Err())
}

// follower reads a spool's body. Past an overflow it can only go forward.
type follower struct {
	spool   *spool
	visitor context.Context
	// fetchAgain asks the origin for the same response, for a follower who finds the rest claimed.
	fetchAgain func() (*relay.Response, error)

	// mu keeps close from coming during a read: http.ServeContent may leave one behind for several ranges.
	mu     sync.Mutex
	closed bool
	rest   io.Reader
	restAt int64
	own    *relay.Response
}

// follow returns a reader, which must be closed, or nil if the spool's file is gone.
func (s *spool) follow(visitor context.Context, fetchAgain func() (*relay.Response, error)) *follower {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		return nil
	}
	s.users++
	return &follower{spool: s, visitor: visitor, fetchAgain: fetchAgain}
}

func (f *follower) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	if f.own != nil {
		f.own.Close()
	}
	f.spool.leave()
}

// ReadAt waits for the first byte, and may return fewer than were asked for.
func (f *follower) ReadAt(p []byte, at int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return 0, os.ErrClosed
	}
	size, end := f.spool.await(f.visitor, at)
	switch {
	case at < size:
		return f.spool.file.ReadAt(p[:min(int64(len(p)), size-at)], at)
	case end != errOverflow:
		return 0, end
	}
	return f.readRest(p, at)
}

func (f *follower) readRest(p []byte, at int64) (int, error) {
	if f.rest == nil {
		if err := f.openRest(); err != nil {
			return 0, err
		}
	}
	if at < f.restAt {
		return 0, errOverflow
	}
	if _, err := io.CopyN(io.Discard, f.rest, at-f.restAt); err != nil {
		return 0, err
	}
	n, err := f.rest.Read(p)
	f.restAt = at + int64(n)
	return n, err
}

// openRest claims what is left of the source. If another has, it fetches the body again, and
// goes on only if that begins with the bytes that the visitor already has.
func (f *follower) openRest() (err error) {
	s := f.spool
	s.mu.Lock()
	f.rest = s.rest
	f.restAt = s.size
	s.rest = nil
	s.mu.Unlock()
	if f.rest != nil {
		return nil
	}
	if f.own, err = f.fetchAgain(); err != nil {
		return err
	}
	sum := crc32.New(castagnoli)
	if _, err := io.CopyN(sum, f.own, s.size); err != nil || sum.Sum32() != s.checksum {
		return errChanged
	}
	f.rest = f.own
	return nil
}
