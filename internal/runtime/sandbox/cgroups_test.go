package sandbox

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

// A folder stands in for the kernel's files.
func TestCgroupFiles(t *testing.T) {
	root := t.TempDir()
	c, _ := OpenCgroups(root)
	if c.Add(7) != nil || c.Limit(7, 1000) != nil {
		t.Fatal("a write failed")
	}
	for name, want := range map[string]string{
		"node/cgroup.procs": strconv.Itoa(os.Getpid()), "cgroup.subtree_control": "+memory +pids",
		"instance-7/cgroup.procs": "7", "instance-7/memory.max": "1000", "instance-7/pids.max": "512",
	} {
		if got, _ := os.ReadFile(filepath.Join(root, name)); string(got) != want {
			t.Errorf("%s has %q, want %q", name, got, want)
		}
	}
	for events, want := range map[string]bool{"oom 1\noom_kill 0\n": false, "oom 1\noom_kill 1\noom_group_kill 0\n": true} {
		_ = write(c.dir(7), "memory.events", events)
		if c.Remove(7) != want {
			t.Errorf("%q: want %v", events, want)
		}
	}
}
