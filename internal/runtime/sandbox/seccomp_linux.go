package sandbox

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// allowed are the system calls of workerd, of V8 and of the C library's start. Any other fails
// with ENOSYS, on which the C library falls back to an older one.
var allowed = []uint32{
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_READV, unix.SYS_WRITEV, unix.SYS_PREAD64, unix.SYS_PWRITE64, unix.SYS_PREADV,
	unix.SYS_PWRITEV,
	unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_CREATE1, unix.SYS_FUTEX,
	unix.SYS_PPOLL, unix.SYS_PSELECT6,
	unix.SYS_RECVMSG, unix.SYS_SENDMSG, unix.SYS_RECVFROM, unix.SYS_SENDTO, unix.SYS_SENDMMSG, unix.SYS_SPLICE,
	unix.SYS_SENDFILE,
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE, unix.SYS_MREMAP, unix.SYS_BRK, unix.SYS_MSYNC,
	unix.SYS_MINCORE,
	unix.SYS_MEMBARRIER, unix.SYS_RSEQ, unix.SYS_PKEY_ALLOC, unix.SYS_PKEY_FREE, unix.SYS_PKEY_MPROTECT,
	unix.SYS_MEMFD_CREATE,
	unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_CONNECT, unix.SYS_SHUTDOWN,
	unix.SYS_SOCKETPAIR,
	unix.SYS_GETSOCKOPT, unix.SYS_SETSOCKOPT, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME,
	unix.SYS_OPENAT, unix.SYS_CLOSE, unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_FSTATFS,
	unix.SYS_STATFS, unix.SYS_LSEEK,
	unix.SYS_FCNTL, unix.SYS_IOCTL, unix.SYS_DUP, unix.SYS_DUP3, unix.SYS_PIPE2, unix.SYS_EVENTFD2, unix.SYS_SIGNALFD4,
	unix.SYS_FLOCK,
	unix.SYS_GETDENTS64, unix.SYS_READLINKAT, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_GETCWD, unix.SYS_UMASK,
	unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_LINKAT, unix.SYS_FCHMOD,
	unix.SYS_UTIMENSAT,
	unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE, unix.SYS_FADVISE64,
	unix.SYS_COPY_FILE_RANGE,
	unix.SYS_TIMERFD_CREATE, unix.SYS_TIMERFD_SETTIME, unix.SYS_CLOCK_GETTIME, unix.SYS_CLOCK_GETRES,
	unix.SYS_CLOCK_NANOSLEEP,
	unix.SYS_NANOSLEEP, unix.SYS_GETTIMEOFDAY, unix.SYS_GETRUSAGE, unix.SYS_TIMES, unix.SYS_GETRANDOM, unix.SYS_UNAME,
	unix.SYS_SYSINFO,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_RT_SIGPENDING,
	unix.SYS_RT_SIGTIMEDWAIT,
	unix.SYS_RT_SIGSUSPEND, unix.SYS_SIGALTSTACK, unix.SYS_TGKILL, unix.SYS_RESTART_SYSCALL,
	unix.SYS_GETPID, unix.SYS_GETPPID, unix.SYS_GETTID, unix.SYS_GETUID, unix.SYS_GETEUID, unix.SYS_GETGID,
	unix.SYS_GETEGID, unix.SYS_GETCPU,
	unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_GETPARAM,
	unix.SYS_SCHED_GETSCHEDULER,
	unix.SYS_GETPRIORITY, unix.SYS_SETPRIORITY, unix.SYS_PRLIMIT64, unix.SYS_GETRLIMIT, unix.SYS_SET_TID_ADDRESS,
	unix.SYS_SET_ROBUST_LIST,
	unix.SYS_EXECVE, unix.SYS_EXIT, unix.SYS_EXIT_GROUP,
}

// skipped succeed, and do nothing. A host's files are copies of what is in the store. They go with
// its process, and none is ever read after a crash, so no write need wait for the disk.
var skipped = []uint32{unix.SYS_FSYNC, unix.SYS_FDATASYNC}

// filterCalls applies to this thread, and so to the program that it becomes.
func filterCalls() error {
	const number, architecture, firstArgument = 0, 4, 16
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	jump := func(test uint16, value uint32, ifSo, ifNot uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: ifSo, Jf: ifNot}
	}
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
	refuse := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
	skip := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO}

	program := []unix.SockFilter{load(architecture), jump(unix.BPF_JEQ, ownArchitecture, 1, 0), refuse, load(number)}
	for _, call := range slices.Concat(allowed, olderCalls) {
		program = append(program, jump(unix.BPF_JEQ, call, 0, 1), allow)
	}
	for _, call := range skipped {
		program = append(program, jump(unix.BPF_JEQ, call, 0, 1), skip)
	}
	program = append(program,
		// Threads but no processes, which also rules out new namespaces of users.
		jump(unix.BPF_JEQ, unix.SYS_CLONE, 0, 4), load(firstArgument), jump(unix.BPF_JSET, unix.CLONE_THREAD, 0, 1), allow,
		refuse,
		// It may not ask to outlive the node.
		jump(unix.BPF_JEQ, unix.SYS_PRCTL, 0, 4), load(firstArgument), jump(unix.BPF_JEQ, unix.PR_SET_PDEATHSIG, 1, 0),
		allow, refuse,
		jump(unix.BPF_JEQ, unix.SYS_SOCKET, 0, 5), load(firstArgument),
		jump(unix.BPF_JEQ, unix.AF_UNIX, 2, 0), jump(unix.BPF_JEQ, unix.AF_INET, 1, 0),
		jump(unix.BPF_JEQ, unix.AF_INET6, 0, 1), allow, refuse,
	)
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	// Older kernels would slow every filtered process down, against attacks that one tenant cannot make on itself.
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW,
		uintptr(unsafe.Pointer(&filter))); errno != 0 {
		return errno
	}
	return nil
}
