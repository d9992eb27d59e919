package freezer

import "golang.org/x/sys/unix"

type registers unix.PtraceRegs

const (
	// callSize is that of the instruction SVC.
	callSize = 4
	// numberRegister has the number of a system call.
	numberRegister = 8
)

func (r registers) result() int64 { return int64(r.Regs[0]) }

// inEpoll reports whether the thread's wait in epoll has just been interrupted.
func (r registers) inEpoll() bool {
	number := r.Regs[numberRegister]
	waits := number == unix.SYS_EPOLL_PWAIT || number == unix.SYS_EPOLL_PWAIT2
	return waits && r.result() == -int64(unix.EINTR)
}

// inWrite reports whether a write has just returned, as one to a full pipe does when it is interrupted half-way.
func (r registers) inWrite() bool {
	number := r.Regs[numberRegister]
	return (number == unix.SYS_WRITE || number == unix.SYS_WRITEV) && r.result() > 0
}

// calling returns the registers with which the thread will make a system call.
func (r registers) calling(number, first, second, third uint64) registers {
	r.Pc -= callSize
	r.Regs[numberRegister] = number
	r.Regs[0] = first
	r.Regs[1] = second
	r.Regs[2] = third
	return r
}
