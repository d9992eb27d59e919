package workerd

import (
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A process is in its own group so that Ctrl-C reaches only the node. macOS cannot end it with its node.
func processAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// taskInfo is the start of the kernel's proc_taskinfo.
type taskInfo struct {
	_, resident, user, system uint64
	_                         [56]byte
	// running counts its threads that are on a core, or wait for one.
	running, _ int32
}

func (p *Process) task() (info taskInfo) {
	const procInfo, ofProcess, task = 336, 2, 4
	_, _, _ = syscall.Syscall6(procInfo, ofProcess, uintptr(p.PID()), task, 0, uintptr(unsafe.Pointer(&info)),
		unsafe.Sizeof(info))
	return info
}

var ticksPerSecond = sync.OnceValue(func() float64 {
	if ticks, err := unix.SysctlUint64("hw.tbfrequency"); err == nil {
		return float64(ticks)
	}
	return 1e9
})

// CPU is the time that all of the process's threads have used, or 0 if it has ended.
func (p *Process) CPU() time.Duration {
	info := p.task()
	return time.Duration(float64(info.user+info.system) / ticksPerSecond() * 1e9)
}

// Memory is the process's resident memory, in bytes. It includes workerd's own code.
func (p *Process) Memory() int64 { return int64(p.task().resident) }

// IsRunnable reports whether one of the process's threads is on a core, or waits for one.
func (p *Process) IsRunnable() bool { return p.task().running > 0 }
