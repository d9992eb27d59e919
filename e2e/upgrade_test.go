package e2e

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/migrate"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/store/dir"
)

var (
	newFixture = flag.String("new-fixture", "", "a name under which TestEarlierStoresOpen first adds a store")
	fixtureOf  = flag.String("fixture-of", "", "the commit that writes the new fixture, if it is not this tree")
)

const fixtureToken = "an-operator-token-for-tests"

// writeFixture stores one of everything. What an existing fixture has must stay as it is here.
func writeFixture(t *testing.T, path string) {
	c := testbed.NewCluster(t, "--api-token", fixtureToken)
	n := c.Add()
	n.Program = testbed.Hearth(t)
	if *fixtureOf != "" {
		n.Program = testbed.BuildCommit(t, *fixtureOf)
	}
	cli := testbed.CLI(t, n.Start().API).Using(n.Program)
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
	exports := cli.Run("account", "create", "acme")
	acme := clientFrom(exports)
	must(t, acme.Call(t.Context(), http.MethodPost, "/accounts/{account}/r2/buckets", object{"name": "acmes"}, nil))
	must(t, acme.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(says("acme"))))
	cli.Run("account", "quota", "acme", "--workers", "7")
	cli.Run("token", "create", "acme", "ci", "--scopes", "workers:read")
	cli.Run("room", "create", "sale", "example.com/sale", "--total-active-users", "1", "--queue-all", "--status-code", "202")
	c.Deploy("ticker", `export default { scheduled() {} }`)
	setCrons(t, n.API, "ticker", "* * * * *")
	testbed.EventuallyWithin(t, 2*time.Minute, "a tick is on record", func() bool { return lastTick(t, n, "ticker") != nil })
	n.Stop()
	backups := filepath.Join(t.TempDir(), "backups")
	cli.Run("store", "backup", c.Store, backups)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path+".env", []byte(exports), 0o600))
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
			c := testbed.NewCluster(t, "--api-token", fixtureToken, "--r2-host", "127.0.0.1")
			unpacked := unpack(t, fixture)
			entries, err := os.ReadDir(unpacked)
			must(t, err)
			first, err := entries[0].Info()
			must(t, err)
			made := first.ModTime()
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
			expectWaitingMessage(t, n, made)
			if strings.Contains(fixture, "format-3") {
				equal(t, "the last tick", lastTick(t, n, "ticker").Outcome, "ok")
			}
			deployCounters(c, "counters", false)
			n.Expect("counters/a/add/1", "43")
			expectAccess(t, n, n.API, "bucket")
			// The earliest fixtures were made without a note of their tenant's token.
			if name, _, _ := strings.Cut(fixture, "."); name != "testdata/stores/format-1" && name != "testdata/stores/format-2" {
				expectAccess(t, n, fixtureTenant(t, n, name), "acmes")
			}
		})
	}
}

// expectWaitingMessage allows for every release dropping a message after four days.
// TestBackgroundWorkCarriesOverFromTheLastRelease has messages that are new.
func expectWaitingMessage(t *testing.T, n *testbed.Node, sentAbout time.Time) {
	t.Helper()
	kept := 1
	if time.Since(sentAbout) > 5*24*time.Hour {
		kept = 0
	}
	mayHaveExpired := time.Since(sentAbout) > 3*24*time.Hour
	equal(t, "a send", n.Get("app/send/another").Status, http.StatusOK)
	eventually(t, "the queue has its messages", func() bool {
		waiting, _ := backlogOf(t, n)
		return waiting == kept+1 || mayHaveExpired && waiting == 1
	})
}

// lastTick is that of a Worker's first trigger, or nil if none has ended.
func lastTick(t *testing.T, n *testbed.Node, worker string) *apitypes.Tick {
	t.Helper()
	var background apitypes.Background
	must(t, n.API.Call(t.Context(), http.MethodGet, "/hearth/v1/accounts/{account}/workers/"+worker+"/background", nil, &background))
	return background.Crons[0].Last
}

func unpack(t *testing.T, fixture string) string {
	dir := t.TempDir()
	must(t, exec.Command("tar", "-xzf", fixture, "-C", dir).Run())
	return dir
}

// fixtureTenant returns a client with the token that a fixture's second account was given.
func fixtureTenant(t *testing.T, n *testbed.Node, name string) client.Client {
	exports, err := os.ReadFile(name + ".env")
	must(t, err)
	tenant := clientFrom(string(exports))
	tenant.BaseURL = n.API.BaseURL
	return tenant
}

// expectAccess checks that a token opens the API and a bucket, and that the store has no key to either.
func expectAccess(t *testing.T, n *testbed.Node, api client.Client, bucket string) {
	t.Helper()
	key := testbed.AccessKey(t, api)
	_, err := testbed.S3Client(n.Listen, key).HeadBucket(t.Context(), &s3.HeadBucketInput{Bucket: &bucket})
	must(t, err)
	equal(t, "files of the store that have the key", fmt.Sprint(filesWith(t, n.Store(), key.SecretAccessKey, api.Token)), "[]")
}

const fixtureWithTenant = "testdata/stores/format-2-tenant"

func TestAnAccountFromAnEarlierBackupKeepsItsTokens(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--r2-host", "127.0.0.1").Grow(1)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	hearth.Env = append(hearth.Env, c.Env...)
	hearth.Run("store", "restore", unpack(t, fixtureWithTenant+".backup.tar.gz"), c.Store, "--account", "acme")
	eventually(t, "the node serves the account", func() bool { return n.Get("app.acme.localhost").Body == "acme" })
	expectAccess(t, n, fixtureTenant(t, n, fixtureWithTenant), "acmes")
}

// failingStore takes so many writes and deletes, and refuses the rest.
type failingStore struct {
	store.Store
	left atomic.Int64
}

var errCutOff = errors.New("cut off")

func (s *failingStore) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	if s.left.Add(-1) < 0 {
		return "", errCutOff
	}
	return s.Store.Write(ctx, key, value, only)
}

func (s *failingStore) Delete(ctx context.Context, key string) error {
	if s.left.Add(-1) < 0 {
		return errCutOff
	}
	return s.Store.Delete(ctx, key)
}

func TestAMigrationCanBeCutOffAtAnyWrite(t *testing.T) {
	t.Parallel()
	key, err := clusterkey.Parse(testbed.Key)
	must(t, err)
	quiet := slog.New(slog.DiscardHandler)
	// migrated describes a fixture that is migrated in a run of so many writes, and then in another.
	migrated := func(fixture string, writes int64) (description string, wasCut bool) {
		path := unpack(t, fixture)
		whole, err := dir.Open(path)
		must(t, err)
		run := func(s store.Store) (*blob.Store, error) {
			blobs, err := blob.Open(s, t.TempDir())
			must(t, err)
			return blobs, migrate.Store(t.Context(), s, blobs, key, quiet)
		}
		cut := &failingStore{Store: whole}
		cut.left.Store(writes)
		_, firstErr := run(cut)
		blobs, err := run(whole)
		must(t, err)
		opened, err := catalog.Open(t.Context(), whole, blobs, key, quiet)
		must(t, err)
		for _, token := range opened.Snapshot().Tokens.Prefix("") {
			signingKey, err := opened.SigningKey(token)
			must(t, err)
			description += fmt.Sprintln(token.Token, signingKey, filesWith(t, path, signingKey))
		}
		for name, w := range opened.Snapshot().Workers.Prefix("") {
			description += fmt.Sprintln(name, w.Live, w.Classes)
		}
		return description, firstErr != nil
	}
	for _, fixture := range []string{"testdata/stores/format-1.tar.gz", fixtureWithTenant + ".tar.gz"} {
		want, _ := migrated(fixture, math.MaxInt64)
		contains(t, want, "operator", "storage-kv")
		for writes, wasCut := int64(0), true; wasCut; writes++ {
			var got string
			got, wasCut = migrated(fixture, writes)
			equal(t, fmt.Sprint(fixture, ", cut off after ", writes, " writes"), got, want)
		}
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
		must(t, os.WriteFile(path, []byte(strings.Replace(string(text), `"format":3`, `"format":4`, 1)), 0o600))
		before := digestOf(t, c.Store)
		n.Launch()
		eventually(t, "the node ends", n.Ended)
		contains(t, n.Output(), part, "has format 4", "Upgrade this node")
		contains(t, testbed.CLI(t, n.API).Fail("store", "collect", c.Store), "has format 4")
		equal(t, "the store", digestOf(t, c.Store), before)
	}
}
