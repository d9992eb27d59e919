package freezer

// This file stops a process, and borrows its main thread. Linux has no call that drops the pages of
// another process, so that thread is made to call madvise, with ptrace.

import (
	"context"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A process that has just answered may be tidying up. It is given so many chances to become idle.
const (
	idleTries = 100
	idlePause = time.Millisecond
)

// The values of si_code that waitid gives, from the kernel's siginfo.h.
const (
	childTrapped = 4
	childStopped = 5
)

var (
	errEnded = errors.New("the process has ended")
	errBusy  = errors.New("its main thread does not wait")
)

// thread is the main thread of a stopped process, while this thread traces it.
type thread struct {
	pid int
	// stopped has its registers as it was stopped, just after an interrupted system call.
	stopped registers
}

// stopWhenIdle stops a process at a moment when its main thread waits for events, or with inWrite for a pipe.
// Only then is it known to be outside all critical sections, and next to an instruction that makes a system call.
func stopWhenIdle(ctx context.Context, pid int, inWrite bool) (*thread, error) {
	for tries := 1; ; tries++ {
		main, err := stop(pid)
		if err != nil {
			return nil, err
		}
		if main.stopped.inEpoll() || inWrite && main.stopped.inWrite() {
			return main, nil
		}
		err = main.giveUp(errBusy)
		if !errors.Is(err, ErrIntact) || tries == idleTries || ctx.Err() != nil {
			return nil, err
		}
		time.Sleep(idlePause)
	}
}

// stop stops every thread with a signal, so that they stay stopped with no tracer.
func stop(pid int) (*thread, error) {
	if err := unix.Kill(pid, unix.SIGSTOP); err != nil {
		return nil, err
	}
	if err := awaitStop(pid, childStopped); err != nil {
		return nil, err
	}
	if err := ptrace(unix.PTRACE_SEIZE, pid, 0, unix.PTRACE_O_TRACESYSGOOD); err != nil {
		return nil, resume(pid, fmt.Errorf("ptrace: %w", err))
	}
	main := &thread{pid: pid}
	if err := awaitStop(pid, childTrapped); err != nil {
		return nil, err
	}
	if err := main.transfer(unix.PTRACE_GETREGSET, &main.stopped); err != nil {
		return nil, main.giveUp(err)
	}
	return main, nil
}

// giveUp lets the process go on as it was, and returns the cause as an ErrIntact.
func (t *thread) giveUp(cause error) error {
	if err := t.detach(); err != nil {
		return errors.Join(cause, err)
	}
	return resume(t.pid, cause)
}

func resume(pid int, cause error) error {
	if !undisturbed(pid) {
		return errors.Join(cause, errDisturbed)
	}
	if err := unix.Kill(pid, unix.SIGCONT); err != nil {
		return errors.Join(cause, err)
	}
	return fmt.Errorf("%w: %w", ErrIntact, cause)
}

// detach leaves the thread stopped, like the others.
func (t *thread) detach() error { return ptrace(unix.PTRACE_DETACH, t.pid, 0, 0) }

// drop has the kernel free the pages in the spans.
func (t *thread) drop(spans []span) error {
	for _, s := range spans {
		result, err := t.call(unix.SYS_MADVISE, s.start, s.size(), unix.MADV_DONTNEED)
		if err != nil {
			return err
		}
		if result != 0 {
			return fmt.Errorf("madvise: %w", unix.Errno(-result))
		}
	}
	return t.transfer(unix.PTRACE_SETREGSET, &t.stopped)
}

// call runs the thread's last system call instruction again, with another call in its registers.
// The thread touches no memory for that, so it does not matter that its stack may be gone.
func (t *thread) call(number, first, second, third uint64) (result int64, err error) {
	state := t.stopped.calling(number, first, second, third)
	if err := t.transfer(unix.PTRACE_SETREGSET, &state); err != nil {
		return 0, err
	}
	// It stops once as it enters the call, and once as it leaves.
	for range 2 {
		if err := ptrace(unix.PTRACE_SYSCALL, t.pid, 0, 0); err != nil {
			return 0, err
		}
		if err := t.awaitCallStop(); err != nil {
			return 0, err
		}
	}
	err = t.transfer(unix.PTRACE_GETREGSET, &state)
	return state.result(), err
}

// awaitCallStop fails if the thread stopped for anything but a system call, such as a signal.
func (t *thread) awaitCallStop() error {
	if err := awaitStop(t.pid, childTrapped); err != nil {
		return err
	}
	var why unix.Siginfo
	if err := ptraceInto(unix.PTRACE_GETSIGINFO, t.pid, 0, unsafe.Pointer(&why)); err != nil {
		return err
	}
	const atSystemCall = int32(unix.SIGTRAP) | 0x80
	if why.Code != atSystemCall {
		return errDisturbed
	}
	return nil
}

// transfer reads or writes the thread's registers.
func (t *thread) transfer(request int, state *registers) error {
	const generalRegisters = 1 // NT_PRSTATUS
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(state))}
	vector.SetLen(int(unsafe.Sizeof(*state)))
	return ptraceInto(request, t.pid, generalRegisters, unsafe.Pointer(&vector))
}

// kernelOwned returns the memory that the kernel itself writes to as the thread runs: its rseq
// area, which tells the allocator what core it is on. An older copy must never be written over that.
// A kernel that cannot be asked for the area writes it anew whenever a thread is woken.
func (t *thread) kernelOwned() span {
	var area struct {
		address uint64
		size    uint32
		_       [3]uint32
	}
	_ = ptraceInto(unix.PTRACE_GET_RSEQ_CONFIGURATION, t.pid, unsafe.Sizeof(area), unsafe.Pointer(&area))
	return wholePages(span{area.address, area.address + uint64(area.size)})
}

func ptrace(request, pid int, address, data uintptr) error {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(pid), address, data, 0, 0)
	return errorOf(errno)
}

func ptraceInto(request, pid int, address uintptr, data unsafe.Pointer) error {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(pid), address, uintptr(data), 0, 0)
	return errorOf(errno)
}

func errorOf(errno unix.Errno) error {
	if errno != 0 {
		return errno
	}
	return nil
}

// awaitStop waits until the process stops, and takes the notice of that. It leaves an exit for
// whoever started the process to collect.
func awaitStop(pid int, code int32) error {
	got, err := waitFor(pid, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT)
	if err != nil || got != code {
		return errors.Join(errEnded, err)
	}
	_, err = waitFor(pid, unix.WSTOPPED|unix.WNOHANG)
	return err
}

// undisturbed reports whether the process has stayed stopped since awaitStop. A SIGCONT leaves a
// notice, and so does a SIGSTOP after it.
func undisturbed(pid int) bool {
	code, err := waitFor(pid, unix.WSTOPPED|unix.WCONTINUED|unix.WEXITED|unix.WNOWAIT|unix.WNOHANG)
	return err == nil && code == 0
}

func waitFor(pid, options int) (code int32, err error) {
	for {
		var info unix.Siginfo
		err := unix.Waitid(unix.P_PID, pid, &info, options, nil)
		if !errors.Is(err, unix.EINTR) {
			return info.Code, err
		}
	}
}
