package cache

import (
	"bytes"
	"hash/crc32"
	"io"
	"os"
	"sync"
	"sync/atomic"
)

// spool copies a body to disk at its source's pace, while one reader follows
// at its own. So a slow visitor holds up neither the origin nor those who wait
// for the same response.
type spool struct {
	file    *os.File
	users   atomic.Int32
	release func() // of the source

	mu    sync.Mutex
	grown sync.Cond
	size  int64
	// end is io.EOF once the body is whole. If the disk did not take it all,
	// rest is what is left, and the reader goes on from there by itself.
	end    error
	rest   io.Reader
	restAt int64
}

func (d *disk) newSpool(release func()) (*spool, error) {
	file, err := os.CreateTemp(d.partial(), "")
	if err != nil {
		return nil, err
	}
	s := &spool{file: file, release: release}
	s.grown.L = &s.mu
	s.users.Store(2)
	return s, nil
}

// leave is called once by the copier and once by the reader.
func (s *spool) leave() {
	if s.users.Add(-1) == 0 {
		s.release()
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}

// copy calls commit once the body is whole, before the reader can see its end.
func (s *spool) copy(source io.Reader, limit int64, commit func(size int64, checksum uint32)) {
	defer s.leave()
	buffer := make([]byte, 32<<10)
	checksum := uint32(0)
	for size, end := int64(0), error(nil); end == nil; {
		var n int
		var rest io.Reader
		n, end = source.Read(buffer)
		if _, err := s.file.Write(buffer[:n]); err != nil || size+int64(n) > limit {
			rest = io.MultiReader(bytes.NewReader(buffer[:n]), source)
			end = io.ErrShortWrite
		} else {
			size = size + int64(n)
			checksum = crc32.Update(checksum, castagnoli, buffer[:n])
		}
		if end == io.EOF {
			commit(size, checksum)
		}
		s.mu.Lock()
		s.size = size
		s.end = end
		s.rest = rest
		s.restAt = size
		s.mu.Unlock()
		s.grown.Broadcast()
	}
}

// ReadAt waits for the first byte, and may return fewer than were asked for.
func (s *spool) ReadAt(p []byte, at int64) (int, error) {
	s.mu.Lock()
	for at >= s.size && s.end == nil {
		s.grown.Wait()
	}
	size := s.size
	end := s.end
	rest := s.rest
	s.mu.Unlock()
	switch {
	case at < size:
		return s.file.ReadAt(p[:min(int64(len(p)), size-at)], at)
	case rest == nil || at < s.restAt:
		return 0, end
	}
	if _, err := io.CopyN(io.Discard, rest, at-s.restAt); err != nil {
		return 0, err
	}
	n, err := rest.Read(p)
	s.restAt = at + int64(n)
	return n, err
}
