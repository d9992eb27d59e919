package freezer

import (
	"math"

	"golang.org/x/sys/unix"
)

type registers unix.PtraceRegs

// callSize is that of the instruction SYSCALL.
const callSize = 2

func (r registers) result() int64 { return int64(r.Rax) }

// inEpoll reports whether the thread's wait in epoll has just been interrupted.
func (r registers) inEpoll() bool {
	number := r.Orig_rax
	waits := number == unix.SYS_EPOLL_WAIT || number == unix.SYS_EPOLL_PWAIT || number == unix.SYS_EPOLL_PWAIT2
	return waits && r.result() == -int64(unix.EINTR)
}

// inWrite reports whether a write has just returned, as one to a full pipe does when it is interrupted half-way.
func (r registers) inWrite() bool {
	number := r.Orig_rax
	return (number == unix.SYS_WRITE || number == unix.SYS_WRITEV) && r.result() > 0
}

// calling returns the registers with which the thread will make a system call.
func (r registers) calling(number, first, second, third uint64) registers {
	r.Rip -= callSize
	r.Orig_rax = math.MaxUint64 // It is in no call, which the kernel might otherwise restart.
	r.Rax = number
	r.Rdi = first
	r.Rsi = second
	r.Rdx = third
	return r
}
