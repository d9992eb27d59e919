package e2e

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

var newFixture = flag.String("new-fixture", "", "a name under which TestEarlierStoresOpen first adds a store of this release")

const fixtureToken = "an-operator-token-for-tests"

// writeFixture stores one of everything. What an existing fixture has must stay as it is here.
func writeFixture(t *testing.T, path string) {
	c := testbed.NewCluster(t, "--api-token", fixtureToken).Grow(1)
	n := c.Nodes[0]
	cli := testbed.CLI(t, n.API)
	deployStored(c)
	deployCounters(c, "counters", true)
	site := project(t, n, "site", `"assets": {"directory": "public"}, "routes": ["example.com/*"], "triggers": {"crons": ["0 0 29 2 *"]}`,
		"index.js", `export default { fetch: (_, env) => new Response(env.WORD), scheduled() {} }`, "public/page.html", "page")
	site.Run("deploy")
	site.With("sealed").Run("secret", "put", "WORD")
	c.Deploy("keeper", `export default { async fetch(request, { KV }) {
		if (request.method === "PUT") await KV.put("key", "kept");
		return new Response(await KV.get("key")) } }`,
		"bindings", bindings(object{"type": "kv_namespace", "name": "KV", "namespace_id": create(c, "storage/kv/namespaces", object{"title": "kept"})}))
	equal(t, "KV", n.Do(http.MethodPut, "keeper", nil).Body, "kept")
	n.Expect("counters/a/add/41", "41")
	for _, path := range []string{"d1", "send/waiting"} {
		equal(t, path, n.Get("app/"+path).Status, http.StatusOK)
	}
	equal(t, "R2", n.Do(http.MethodPut, "app/stream/file", strings.NewReader("a file")).Status, http.StatusOK)
	acme := clientFrom(cli.Run("account", "create", "acme"))
	must(t, acme.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(says("acme"))))
	cli.Run("account", "quota", "acme", "--workers", "7")
	cli.Run("token", "create", "acme", "ci", "--scopes", "workers:read")
	cli.Run("room", "create", "sale", "example.com/sale", "--total-active-users", "1", "--queue-all", "--status-code", "202")
	n.Stop()
	backups := filepath.Join(t.TempDir(), "backups")
	cli.Run("store", "backup", c.Store, backups)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	for suffix, folder := range map[string]string{".tar.gz": c.Store, ".backup.tar.gz": backups} {
		must(t, exec.Command("tar", "--owner=0", "--group=0", "-czf", path+suffix, "-C", folder, ".").Run())
	}
}

func TestEarlierStoresOpen(t *testing.T) {
	t.Parallel()
	if *newFixture != "" {
		writeFixture(t, "testdata/stores/"+*newFixture)
	}
	fixtures, _ := filepath.Glob("testdata/stores/*.tar.gz")
	equal(t, "there are fixtures", len(fixtures) > 0, true)
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			c := testbed.NewCluster(t, "--api-token", fixtureToken)
			unpacked := t.TempDir()
			must(t, exec.Command("tar", "-xzf", fixture, "-C", unpacked).Run())
			if strings.HasSuffix(fixture, ".backup.tar.gz") {
				testbed.CLI(t, client.Client{}).Run("store", "restore", unpacked, c.Store)
			} else {
				c.Store = unpacked
			}
			n := c.Grow(1).Nodes[0]
			cli := testbed.CLI(t, n.API)
			contains(t, cli.Run("store", "check", c.Store), "No damage")
			for url, want := range map[string]string{
				"example.com/page": "page", "example.com/word": "sealed", "keeper": "kept", "counters/a/add/1": "42",
				"app/rows": `[["one"],["two"]]`, "app/stream/file": "a file", "app.acme.localhost": "acme",
			} {
				n.Expect(url, want)
			}
			equal(t, "the room", n.Get("example.com/sale").Status, http.StatusAccepted)
			contains(t, cli.Run("account", "list"), "7 Workers")
			contains(t, cli.Run("token", "list"), "workers:read")
			contains(t, cli.Run("account", "audit", "acme"), "/workers/scripts/app")
			contains(t, cli.Run("account", "usage", n.API.Account), "counters")
			deployCounters(c, "counters", false)
			n.Expect("counters/a/add/1", "43")
		})
	}
}

func digestOf(t *testing.T, dir string) string {
	hash := sha256.New()
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			fmt.Fprintln(hash, path, info.Size(), info.ModTime())
		}
		return err
	}))
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func TestALaterStoreIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	for _, part := range []string{"cluster.json", "catalog/log"} {
		c := testbed.NewCluster(t).Grow(1)
		n := c.Nodes[0]
		c.Deploy("app", says("one"))
		n.Stop()
		paths := filesIn(t, c.Store, part)
		path := paths[len(paths)-1]
		text, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, []byte(strings.Replace(string(text), `"format":2`, `"format":3`, 1)), 0o600))
		before := digestOf(t, c.Store)
		n.Launch()
		eventually(t, "the node ends", n.Ended)
		contains(t, n.Output(), part, "has format 3", "Upgrade this node")
		contains(t, testbed.CLI(t, n.API).Fail("store", "collect", c.Store), "has format 3")
		equal(t, "the store", digestOf(t, c.Store), before)
	}
}
