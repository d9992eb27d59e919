package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// maxThreads is well above what workerd and V8 start.
const maxThreads = 512

// Cgroups gives each process a cgroup (version 2), so that the kernel holds it to limits
// which the node can only watch. The nil Cgroups does nothing.
type Cgroups struct{ root string }

// OwnCgroup returns this process's cgroup if that is delegated to it, or else "".
func OwnCgroup() string {
	list, _ := os.ReadFile("/proc/self/cgroup")
	path, unified := strings.CutPrefix(strings.TrimSpace(string(list)), "0::")
	if dir := filepath.Join("/sys/fs/cgroup", path); unified && isDelegated(dir) {
		return dir
	}
	return ""
}

func write(dir, name string, value any) error {
	return os.WriteFile(filepath.Join(dir, name), fmt.Append(nil, value), 0o600)
}

// OpenCgroups takes over a delegated cgroup, and says what the node got.
func OpenCgroups(root string) (_ *Cgroups, got string) {
	if root == "" {
		return nil, "none is delegated"
	}
	// A cgroup that shares out memory may have no process of its own.
	own := filepath.Join(root, "node")
	err := errors.Join(os.MkdirAll(own, 0o755), write(own, "cgroup.procs", os.Getpid()),
		write(root, "cgroup.subtree_control", "+memory +pids"))
	if err != nil {
		return nil, fmt.Sprintf("none, since %s cannot be used: %v", root, err)
	}
	left, _ := filepath.Glob(filepath.Join(root, "instance-*"))
	for _, dir := range left {
		_ = os.Remove(dir)
	}
	return &Cgroups{root}, "one for each instance, in " + root
}

func (c *Cgroups) dir(pid int) string { return filepath.Join(c.root, "instance-"+strconv.Itoa(pid)) }

// Add moves a new process into its own cgroup. That is slow, so it is done for a spare.
func (c *Cgroups) Add(pid int) error {
	if c == nil {
		return nil
	}
	dir := c.dir(pid)
	return errors.Join(os.MkdirAll(dir, 0o755), write(dir, "pids.max", maxThreads), write(dir, "cgroup.procs", pid))
}

// Limit sets the memory at which the kernel ends the process.
func (c *Cgroups) Limit(pid int, memory int64) error {
	if c == nil {
		return nil
	}
	return write(c.dir(pid), "memory.max", memory)
}

// Remove deletes an ended process's cgroup, and reports whether the kernel ended it for its memory.
func (c *Cgroups) Remove(pid int) (outOfMemory bool) {
	if c == nil {
		return false
	}
	events, _ := os.ReadFile(filepath.Join(c.dir(pid), "memory.events"))
	_ = os.Remove(c.dir(pid))
	return strings.Contains(string(events), "oom_kill ") && !strings.Contains(string(events), "oom_kill 0")
}
