package h1

import (
	"bufio"
	"cmp"
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// socket reads and writes without telling Go's scheduler, which is safe since
// the descriptor never blocks. A write often hands the CPU to the process that
// it wakes; the scheduler would take that for a blocked call, and wake another
// thread. That costs a proxy a tenth of its throughput.
type socket struct {
	raw         syscall.RawConn
	r, w        call
	read, write func(fd uintptr) bool
	// flags are added to those of each write.
	flags uintptr
}

type call struct {
	p     []byte
	n     int
	errno syscall.Errno
}

// Direct returns a faster reader and writer of a connection, for one goroutine each.
func Direct(nc net.Conn) io.ReadWriter {
	if gated, ok := nc.(interface {
		Through(func(net.Conn) io.ReadWriter) io.ReadWriter
	}); ok {
		return gated.Through(Direct)
	}
	sc, ok := nc.(syscall.Conn)
	if !ok {
		return nc
	}
	raw, err := sc.SyscallConn()
	if err != nil {
		return nc
	}
	s := &socket{raw: raw}
	s.read = func(fd uintptr) bool {
		n, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&s.r.p[0])),
			uintptr(len(s.r.p)), 0, 0, 0)
		s.r.n = int(n)
		s.r.errno = errno
		return errno != syscall.EAGAIN
	}
	s.write = func(fd uintptr) bool {
		for s.w.n < len(s.w.p) {
			n, _, errno := syscall.RawSyscall6(syscall.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&s.w.p[s.w.n])),
				uintptr(len(s.w.p)-s.w.n), syscall.MSG_NOSIGNAL|s.flags, 0, 0)
			s.w.errno = errno
			if errno != 0 {
				return errno != syscall.EAGAIN
			}
			s.w.n += int(n)
		}
		return true
	}
	return s
}

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	s.r = call{p: p}
	err := s.raw.Read(s.read)
	s.r.p = nil
	switch {
	case err != nil:
		return 0, err
	case s.r.errno != 0:
		return 0, os.NewSyscallError("read", s.r.errno)
	case s.r.n == 0:
		return 0, io.EOF
	}
	return s.r.n, nil
}

// flushAhead empties out, and has the kernel send that with what is written next.
// A head in a packet of its own would wake the client once more.
func (s *socket) flushAhead(out *bufio.Writer) error {
	s.flags = syscall.MSG_MORE
	err := out.Flush()
	s.flags = 0
	return err
}

// sendFile writes part of a file without copying it through this process. It may wait for the disk.
// extendDeadline is called at the start, and whenever the client has taken more.
func (s *socket) sendFile(f *os.File, size int64, extendDeadline func()) (err error) {
	extendDeadline()
	var at int64
	source := int(f.Fd())
	waitErr := s.raw.Write(func(fd uintptr) bool {
		for at < size {
			var n int
			if n, err = syscall.Sendfile(int(fd), source, &at, int(min(size-at, 1<<30))); n == 0 && err == nil {
				err = io.ErrUnexpectedEOF
			}
			if n > 0 {
				extendDeadline()
			}
			if err != nil && err != syscall.EINTR {
				return err != syscall.EAGAIN
			}
		}
		return true
	})
	return cmp.Or(waitErr, err)
}

func (s *socket) Write(p []byte) (int, error) {
	s.w = call{p: p}
	err := s.raw.Write(s.write)
	s.w.p = nil
	if err == nil && s.w.errno != 0 {
		err = os.NewSyscallError("write", s.w.errno)
	}
	return s.w.n, err
}
