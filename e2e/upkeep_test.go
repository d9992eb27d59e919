package e2e

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

func TestOneNodeBecomesThreeByACopy(t *testing.T) {
	t.Parallel()
	one := testbed.NewCluster(t).Grow(1)
	n := one.Nodes[0]
	large := strings.Repeat("large", 2<<20)
	deployStored(one)
	deployCounters(one, "counters", true)
	project(t, n, "site", `"assets": {"directory": "public"}`, "index.js", says(""), "public/index.html", "page").Run("deploy")
	n.Expect("counters/a/add/41", "41")
	n.Expect("counters/a/arm/30000", "armed")
	for _, path := range []string{"kv", "d1", "send/waiting"} {
		equal(t, path, n.Get("app/"+path).Status, http.StatusOK)
	}
	equal(t, "an upload", n.Do(http.MethodPut, "app/stream/file", strings.NewReader(large)).Status, http.StatusOK)

	s3 := testbed.StartS3(t)
	hearth := testbed.CLI(t, n.API)
	backup := filepath.Join(t.TempDir(), "backup")
	hearth.Env = append(hearth.Env, s3.Env...)
	traffic := startTraffic(t, 2, func(int) testbed.Reply { return post(n, "counters/busy/add/1") })
	traffic.flow(t, 10)
	contains(t, hearth.Fail("store", "copy", one.Store, backup), "not consistent", "Stop the source's nodes")
	traffic.stop()
	contains(t, hearth.Fail("serve", "--data", t.TempDir(), "--store", backup, "--listen", testbed.Address(), "--api-listen", testbed.Address()), "not finished")
	// It has no chance to hand anything over.
	n.Kill()
	contains(t, hearth.Run("store", "copy", one.Store, backup), "Copied and verified")
	contains(t, hearth.Fail("store", "copy", one.Store, backup), "not empty")
	contains(t, hearth.Fail("store", "copy", t.TempDir(), t.TempDir()), "no cluster's store")
	hearth.Run("store", "copy", backup, s3.URL)
	contains(t, hearth.Run("store", "check", s3.URL), "No damage")

	three := testbed.NewCluster(t).On(s3).Grow(3)
	for _, n := range three.Nodes {
		n.Expect("counters/a/add/0", "41")
		n.Expect("counters/busy/add/0", fmt.Sprint(traffic.sent.Load()))
		n.Expect("app/rows", `[["one"],["two"]]`)
		n.Expect("app/stream/file", large)
		n.Expect("site/", "page")
		equal(t, "a large KV value", len(n.Get("app/get/large").Body), 6*6<<20+2)
	}
	consume(three, "jobs", object{"settings": object{"max_wait_time_ms": 0}})
	eventually(t, "the message and the alarm arrive", func() bool {
		return len(happened(t, three.Nodes[0])) == 1 && three.Nodes[1].Get("counters/a/late").Body != ""
	})
}

// filesIn lists the files of a store whose paths have a part.
func filesIn(t *testing.T, store, part string) (paths []string) {
	must(t, filepath.WalkDir(store, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(path, part) {
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

func TestStoreCheckFindsDamage(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	deployStored(c)
	n.Get("app/d1")
	n.Do(http.MethodPut, "app/stream/file", strings.NewReader(strings.Repeat("x", 1<<20)))
	n.Stop()
	hearth := testbed.CLI(t, n.API)
	contains(t, hearth.Run("store", "check", c.Store), "No damage")
	code := string(blob.Sum([]byte(storedWorker)))
	for part, want := range map[string]string{
		code: "which the Worker app needs", "/chunks/": `/file"): its chunk`, "/files/": "is damaged", "leader.json": "is damaged", "/0002.json": "0002.json is damaged",
	} {
		path := filesIn(t, c.Store, part)[0]
		whole, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, whole[:len(whole)/2], 0o600))
		contains(t, hearth.Fail("store", "check", c.Store), want)
		must(t, os.WriteFile(path, whole, 0o600))
	}
	must(t, os.Remove(filesIn(t, c.Store, "/0002.json")[0]))
	contains(t, hearth.Fail("store", "check", c.Store), "0002.json is missing")
}

func TestCollectingSparesWhatIsNeeded(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	remove := func(name string) {
		must(t, n.API.Call(t.Context(), http.MethodDelete, client.ScriptPath(name), nil, nil))
	}
	deployStored(c)
	deployCounters(c, "kept", true)
	deployCounters(c, "deleted", true)
	c.Deploy("gone", says("garbage"))
	n.Expect("kept/a/add/1", "1")
	n.Expect("deleted/a/add/1", "1")
	for _, text := range []string{"old", "new"} {
		n.Do(http.MethodPut, "app/stream/file", strings.NewReader(strings.Repeat(text, 1<<20)))
	}
	remove("deleted")
	remove("gone")
	eventually(t, "the deleted Worker's process has ended", func() bool { return c.Instances("deleted") == 0 })
	garbage := string(blob.Sum([]byte(says("garbage"))))
	hearth.Run("store", "collect", c.Store)
	equal(t, "within the grace", len(filesIn(t, c.Store, "blobs/"+garbage[:2]+"/"+garbage))+len(filesIn(t, c.Store, "/chunks/")), 3)

	// Deploys keep reusing a blob that is old and, between them, unnamed.
	collecting := startTraffic(t, 1, func(int) testbed.Reply {
		if out, err := hearth.Cmd("store", "collect", c.Store, "--grace", "3s").CombinedOutput(); err != nil {
			return testbed.Reply{Err: err, Body: string(out)}
		}
		return testbed.Reply{Status: http.StatusOK}
	})
	eventually(t, "the garbage is gone", func() bool {
		c.Deploy("reused", says("reused"))
		contains(t, hearth.Run("store", "check", c.Store), "No damage")
		remove("reused")
		return len(filesIn(t, c.Store, garbage)) == 0
	})
	c.Deploy("reused", says("reused"))
	collecting.flow(t, 3)
	collecting.stop()
	equal(t, "failures", fmt.Sprint(collecting.failures), "[]")
	equal(t, "chunks", len(filesIn(t, c.Store, "/chunks/")), 1)
	equal(t, "objects", len(filesIn(t, c.Store, "leader.json")), 1)

	n.Stop()
	fresh := c.Add().Start()
	fresh.Expect("reused", "reused")
	fresh.Expect("kept/a/add/1", "2")
	fresh.Expect("app/stream/file", strings.Repeat("new", 1<<20))
}
