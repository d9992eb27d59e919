package node

import (
	"golang.org/x/sys/unix"

	"github.com/hearth-workers/hearth/internal/node/bytesize"
)

func machineMemory() bytesize.Size {
	total, _ := unix.SysctlUint64("hw.memsize")
	return bytesize.Size(total)
}
