package workerd

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A process is killed with its node, and is in its own group so that Ctrl-C
// reaches only the node, which then drains.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// CPU is the time that all of the process's threads have used, or 0 if it has ended.
func (p *Process) CPU() time.Duration {
	const schedulerClock = 2 // as clock_getcpuclockid builds an ID
	var t unix.Timespec
	_ = unix.ClockGettime(int32(^p.PID()<<3|schedulerClock), &t)
	return time.Duration(t.Nano())
}

// Memory is the process's resident memory that no file backs, in bytes.
func (p *Process) Memory() int64 {
	statm, _ := os.ReadFile("/proc/" + strconv.Itoa(p.PID()) + "/statm")
	var size, resident, shared int64
	_, _ = fmt.Sscan(string(statm), &size, &resident, &shared)
	return (resident - shared) * int64(os.Getpagesize())
}

// IsRunnable reports whether the process's main thread, which has its event loop, is on a core or waits for one.
func (p *Process) IsRunnable() bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/stat", p.PID()))
	// The state follows the thread's name, which is in brackets.
	return bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" R"))
}
