package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

const showsItsSecret = `export default { fetch: (_, env) => new Response(env.WORD) }`

func withSecret(word string) []object {
	return bindings(object{"type": "secret_text", "name": "WORD", "text": word})
}

func number(t *testing.T, text string) int {
	t.Helper()
	value, err := strconv.Atoi(strings.Trim(text, `[]"`))
	must(t, err)
	return value
}

// writer makes numbered writes one after another, and knows the last that was acknowledged.
type writer struct {
	*load
	acknowledged atomic.Int64
	// read returns the number that a cluster has.
	read func(*testbed.Node) int
}

func startWriters(t *testing.T, c *testbed.Cluster) map[string]*writer {
	n := c.Nodes[0]
	writers := map[string]*writer{}
	start := func(name string, write func(turn int) testbed.Reply, read func(*testbed.Node) int) {
		w := &writer{read: read}
		w.load = startTraffic(t, 1, func(turn int) testbed.Reply {
			defer time.Sleep(pick(30*time.Millisecond, 0))
			reply := write(turn)
			if reply.Status == http.StatusOK {
				w.acknowledged.Store(int64(turn))
			}
			return reply
		})
		writers[name] = w
	}
	reading := func(url string) func(*testbed.Node) int {
		return func(n *testbed.Node) int { return number(t, n.Get(url).Body) }
	}
	start("an object", func(int) testbed.Reply { return post(n, "counters/busy/add/1") }, reading("counters/busy/add/0"))
	// The rows are large, so that the database keeps making snapshots.
	n.Expect(testbed.Query("DB", "CREATE TABLE rows (n INTEGER PRIMARY KEY, filler UNIQUE)"), "[]")
	start("D1", func(int) testbed.Reply {
		return n.Get(testbed.Query("DB", "INSERT INTO rows (filler) VALUES (randomblob(20000))"))
	}, reading(testbed.Query("DB", "SELECT count(*) FROM rows")))
	start("KV", func(turn int) testbed.Reply {
		return n.Get(fmt.Sprint("stores/put?key=k&value=", turn))
	}, reading("stores/get?key=k"))
	start("R2", func(turn int) testbed.Reply {
		return n.Do(http.MethodPut, "stores/upload?key=file", strings.NewReader(strings.Repeat(fmt.Sprintf("%09d ", turn), 20000)))
	}, func(n *testbed.Node) int {
		body := n.Get("stores/download?key=file").Body
		equal(t, "the object is whole", body == strings.Repeat(body[:10], 20000), true)
		return number(t, body[:9])
	})
	start("a deploy", func(turn int) testbed.Reply {
		defer time.Sleep(200 * time.Millisecond)
		metadata := testbed.Metadata("bindings", withSecret(fmt.Sprint(turn)))
		return testbed.Reply{Status: http.StatusOK, Err: n.API.Deploy(t.Context(), "deployed", metadata, testbed.Module(showsItsSecret))}
	}, reading("deployed"))
	return writers
}

var copiedKeys = regexp.MustCompile(`It copied (\d+) key`)

func TestABackupUnderWritesAndDeploys(t *testing.T) {
	t.Parallel()
	s3 := testbed.StartS3(t)
	c := testbed.NewCluster(t)
	place := s3.URL
	hearth := testbed.CLI(t, c.Add().API)
	if long {
		c.OnFarS3()
		hearth.Env = append(hearth.Env, c.Env...)
	}
	for _, variable := range s3.Env {
		hearth.Env = append(hearth.Env, "BACKUP_"+variable)
	}
	hearth.Env = append(hearth.Env, "AWS_EC2_METADATA_DISABLED=true")
	n := c.Nodes[0].Start()
	c.DeployStores()
	deployCounters(c, "counters", true)
	n.Expect("counters/sleeper/arm/20000", "armed")
	n.Expect("counters/sleeper/grow/6", "6000000")
	writers := startWriters(t, c)

	var before map[string]int64
	for range pick(2, 10) {
		before = map[string]int64{}
		for name, w := range writers {
			w.flow(t, 4)
			before[name] = w.acknowledged.Load()
		}
		hearth.Run("store", "backup", c.Store, place, "--keep", "1")
	}
	for name, w := range writers {
		w.stop()
		equal(t, "failures of "+name, fmt.Sprint(w.failures), "[]")
	}
	n.Kill()

	restored := testbed.NewCluster(t)
	hearth.Run("store", "restore", place, restored.Store)
	contains(t, hearth.Fail("store", "restore", place, restored.Store), "not empty")
	contains(t, hearth.Run("store", "check", restored.Store), "No damage")
	n = restored.Grow(1).Nodes[0]
	for name, w := range writers {
		if has := w.read(n); int64(has) < before[name] {
			t.Errorf("%s has write %d, and %d was acknowledged before the backup", name, has, before[name])
		}
	}
	n.Expect(testbed.Query("DB", "PRAGMA quick_check"), `["ok"]`)
	n.Expect("counters/sleeper/grow/0", "6000000")
	eventually(t, "the alarm rings", func() bool {
		// An alarm that is on time is 0 ms late.
		_, err := strconv.Atoi(n.Get("counters/sleeper/late").Body)
		return err == nil
	})
}

func TestBackupsAreIncrementalAndNeverHalfTaken(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	place := filepath.Join(t.TempDir(), "backups")
	c.DeployStores()
	n.Expect(testbed.Query("DB", "CREATE TABLE t (n)"), "[]")
	const chunks = 30
	n.Upload("large", chunks*4<<20)
	backUp := func() int {
		return number(t, copiedKeys.FindStringSubmatch(hearth.Run("store", "backup", c.Store, place))[1])
	}
	dataFiles := func() []string {
		paths, _ := filepath.Glob(filepath.Join(place, "data", "*", "[^.]*"))
		return paths
	}

	killed := testbed.Start(t, hearth.Cmd("store", "backup", c.Store, place))
	for len(dataFiles()) < 8 && !killed.Ended() {
		time.Sleep(time.Millisecond)
	}
	killed.Kill()
	contains(t, hearth.Fail("store", "restore", place, t.TempDir()), "no backup there was finished")
	left := len(dataFiles())
	copied := backUp()
	equal(t, "what the next one copied", copied, len(dataFiles())-left)
	equal(t, "it has the object", len(dataFiles()) > chunks, true)

	n.Expect(testbed.Query("DB", "INSERT INTO t VALUES (1)"), "[]")
	// Besides the commit, a node may have written its usage.
	if copied = backUp(); copied == 0 || copied > 3 {
		t.Fatalf("after one commit, a backup copied %d keys", copied)
	}
	all := decode[[]struct{ Name string }](t, hearth.Run("store", "backups", place, "--json"))
	equal(t, "whole backups", len(all), 2)
	earlier := testbed.NewCluster(t)
	beforeRestore := time.Now().UTC().Format(time.RFC3339Nano)
	hearth.Run("store", "restore", place, earlier.Store, "--backup", all[0].Name)
	restored := earlier.Grow(1).Nodes[0]
	path := databaseNamed(t, restored.API, "loads").path + "/time_travel/restore?timestamp=" + beforeRestore
	contains(t, restored.API.Call(t.Context(), http.MethodPost, path, nil, nil), "does not have that moment")
	restored.Expect(testbed.Query("DB", "SELECT count(*) FROM t"), "[0]")

	must(t, exec.Command("truncate", slices.Concat([]string{"-s", "-1"}, dataFiles())...).Run())
	half := testbed.NewCluster(t)
	contains(t, hearth.Fail("store", "restore", place, half.Store), "damaged")
	contains(t, hearth.Fail("store", "check", half.Store), "not finished")
}

func TestOneAccountIsRestoredIntoARunningCluster(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	hearth.Env = append(hearth.Env, c.Env...)
	place := filepath.Join(t.TempDir(), "backups")
	acme := clientFrom(hearth.Run("account", "create", "acme"))
	operator := n.API
	n.API = acme
	c.DeployStores()
	deployCounters(c, "counters", true)
	c.Deploy("secret", showsItsSecret, "bindings", withSecret("sealed"))
	n.API = operator
	deployCounters(c, "counters", true)
	at := func(account, url string) string { return strings.Replace(url, "/", "."+account+".localhost/", 1) }
	n.Expect(at("acme", "counters/a/add/41"), "41")
	n.Expect(at("acme", testbed.Query("DB", "CREATE TABLE t AS SELECT 7")), "[]")
	n.Do(http.MethodPut, at("acme", "stores/upload?key=file"), strings.NewReader(strings.Repeat("x", 1<<20)))
	hearth.Run("store", "backup", c.Store, place)
	expectAsBackedUp := func(n *testbed.Node, account string) {
		eventually(t, "the node serves the account", func() bool { return n.Get(at(account, "secret/")).Body == "sealed" })
		n.Expect(at(account, "counters/a/add/1"), "42")
		n.Expect(at(account, testbed.Query("DB", "SELECT * FROM t")), "[7]")
		n.Expect(at(account, "stores/download?key=file"), strings.Repeat("x", 1<<20))
	}

	n.Expect(at("acme", "counters/a/add/100"), "141")
	n.Expect(at("acme", testbed.Query("DB", "DROP TABLE t")), "[]")
	must(t, acme.Deploy(t.Context(), "later", testbed.Metadata(), testbed.Module(says("later"))))
	neighbour := paced(t, n, 50*time.Millisecond, "counters/a/add/1")
	contains(t, hearth.Fail("store", "restore", place, c.Store, "--account", "acme"), "--replace")
	hearth.Run("store", "restore", place, c.Store, "--account", "acme", "--replace")
	expectAsBackedUp(n, "acme")
	equal(t, "a later Worker", n.Get(at("acme", "later/")).Status, http.StatusNotFound)
	neighbour.expectNoFailure(t)
	n.Expect("counters/a/add/0", fmt.Sprint(neighbour.sent.Load()))

	other := testbed.NewCluster(t)
	other.Env = []string{"HEARTH_CLUSTER_KEY=another-clusters-key"}
	testbed.CLI(t, other.Grow(1).Nodes[0].API).Run("account", "create", "acme")
	hearth.Env = append(hearth.Env, other.Env...)
	contains(t, hearth.Fail("store", "restore", place, other.Store, "--account", "acme"), "HEARTH_BACKUP_KEY")
	hearth.Env = append(hearth.Env, "HEARTH_BACKUP_KEY="+testbed.Key)
	contains(t, hearth.Fail("store", "restore", place, other.Store, "--account", "acme"), "--as")
	hearth.Run("store", "restore", place, other.Store, "--account", "acme", "--as", "moved")
	expectAsBackedUp(other.Nodes[0], "moved")
	contains(t, hearth.Run("store", "check", other.Store), "No damage")
}
