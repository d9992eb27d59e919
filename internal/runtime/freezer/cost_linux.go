package freezer

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// What the kernel does not report for a process. `scripts/bench frozen` holds their sum against the machine's memory.
const (
	// threadCost is a thread's stack in the kernel, and its task.
	threadCost = 32 << 10
	// processCost is its namespaces, mounts, sockets and mappings, and the node's own record of it.
	processCost = 400 << 10
)

// measure returns what a frozen process takes, apart from its image.
func measure(pid int) Cost {
	status, _ := os.ReadFile(procFile(pid, "status"))
	cost := Cost{Memory: processCost}
	for line := range strings.Lines(string(status)) {
		name, value, _ := strings.Cut(line, ":")
		number, _ := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(value), " kB"))
		switch name {
		case "VmPTE", "RssAnon", "RssShmem":
			cost.Memory += int64(number) << 10
		case "Threads":
			cost.Threads = number
			cost.Memory += int64(number) * threadCost
		}
	}
	return cost
}

// ThreadLimit is the most threads that this process and its children may have. cgroup, if it is
// not empty, is the one that they are below.
func ThreadLimit(cgroup string) int {
	limit := uint64(math.MaxInt32)
	var ofUser unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &ofUser) == nil {
		limit = min(limit, ofUser.Cur)
	}
	// The last two are a container's own, in either version of cgroups.
	paths := []string{
		"/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max",
		"/sys/fs/cgroup/pids.max", "/sys/fs/cgroup/pids/pids.max",
	}
	if cgroup != "" {
		paths = append(paths, filepath.Join(cgroup, "pids.max"))
	}
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		if number, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
			limit = min(limit, number)
		}
	}
	return int(limit)
}
