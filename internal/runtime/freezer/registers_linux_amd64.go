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
