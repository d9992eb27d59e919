package node

import (
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/hearth-workers/hearth/internal/node/bytesize"
)

// machineMemory is the machine's memory, or its container's limit if that is less.
func machineMemory() bytesize.Size {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info)
	total := info.Totalram * uint64(info.Unit)
	for _, path := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(path)
		if limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
			total = min(total, limit)
		}
	}
	return bytesize.Size(total)
}
