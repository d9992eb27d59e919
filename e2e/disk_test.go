package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestANodeWhoseDiskFillsHandsItsStateOn(t *testing.T) {
	t.Parallel()
	// Mounts are the test's own there too.
	if !inOwnNetwork(t) {
		return
	}
	c := testbed.NewCluster(t)
	if long {
		c.OnFarS3()
	}
	for range 2 {
		n := c.Add()
		must(t, os.Mkdir(n.Data, 0o700))
		must(t, unix.Mount("tmpfs", n.Data, "tmpfs", 0, "size=128m"))
		t.Cleanup(func() { _ = unix.Unmount(n.Data, unix.MNT_DETACH) })
		n.Start()
	}
	c.DeployClocks(true)
	home := homeOf(c, "clocks/hello")
	other := c.Others(home)[0]
	cli := testbed.CLI(t, other.API)
	home.Expect("clocks/count?name=a", "1")

	filler := filepath.Join(home.Data, "filler")
	contains(t, os.WriteFile(filler, make([]byte, 128<<20), 0o600), "no space left")
	eventually(t, "the node says so", func() bool { return !home.Healthy() })
	health, _ := http.NewRequest(http.MethodGet, "http://"+home.APIListen+"/healthz", nil)
	contains(t, testbed.Send(testbed.Visitor, health), "503", "low on disk")
	contains(t, cli.Fail("doctor"), "low on disk")
	contains(t, home.Metrics(), "hearth_disk_low 1")
	eventually(t, "it has no instance left", func() bool { return len(c.HostPIDs("clocks")[home.Name]) == 0 })
	for i, n := range c.Nodes {
		equal(t, "the node that writes", n.Expect("clocks/count?name=a", fmt.Sprint(2+i)).ServedBy(), other.Name)
	}

	must(t, os.Remove(filler))
	eventually(t, "it is healthy again", home.Healthy)
	eventually(t, "it is the Worker's home again", func() bool { return home.Get("clocks/hello").ServedBy() == home.Name })
	home.Expect("clocks/count?name=a", "4")
}
