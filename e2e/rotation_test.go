package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

var sealedText = regexp.MustCompile(`"sealed":"([^"]+)"`)

// unpacked returns what a file of a store holds. A running node may have deleted the file.
func unpacked(path string) []byte {
	text, _ := os.ReadFile(path)
	if packed, err := gzip.NewReader(bytes.NewReader(text)); err == nil {
		text, _ = io.ReadAll(packed)
	}
	return text
}

// filesWith lists the files of a store or a backup that hold one of the texts.
func filesWith(t *testing.T, store string, texts ...string) []string {
	return slices.DeleteFunc(filesIn(t, store, ""), func(path string) bool {
		content := string(unpacked(path))
		return !slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(content, text) })
	})
}

// secretsOpenedBy counts the sealed secrets, anywhere in a store, that a key opens as one of these owners'.
func secretsOpenedBy(t *testing.T, store, clusterKey string, owners ...string) (count int) {
	key, err := clusterkey.Parse(clusterKey)
	must(t, err)
	for _, path := range filesIn(t, store, "") {
		for _, found := range sealedText.FindAllSubmatch(unpacked(path), -1) {
			sealed, _ := base64.StdEncoding.DecodeString(string(found[1]))
			for _, owner := range owners {
				if _, err := key.Open(owner, sealed); err == nil {
					count++
				}
			}
		}
	}
	return count
}

func TestTheKeyIsRotatedUnderLoad(t *testing.T) {
	const nextKey = "the-next-key-for-tests"
	c := testbed.NewCluster(t, "--r2-host", "127.0.0.1").Grow(3)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	ci := clientFrom(hearth.Run("token", "create", "default", "ci"))
	vault := create(c, "secrets_store/stores", object{"name": "main"})
	var stored []struct{ ID string }
	must(t, n.API.Call(t.Context(), "POST", "/accounts/{account}/secrets_store/stores/"+vault+"/secrets",
		[]object{{"name": "KEY", "value": "stored", "scopes": []string{"workers"}}}, &stored))
	deployStored(c, object{"type": "secrets_store_secret", "name": "SECRET", "store_id": vault, "secret_name": "KEY"})
	deployCounters(c, "counters", true)
	c.Deploy("secret", showsItsSecret, "bindings", withSecret("earlier"))
	c.Deploy("secret", showsItsSecret, "bindings", withSecret("sealed"))
	owners := []string{string(catalog.KeyOf(n.API.Account, "secret")), stored[0].ID, testbed.AccessKey(t, ci).AccessKeyID}
	equal(t, "secrets that the key opens", secretsOpenedBy(t, c.Store, testbed.Key, owners...), 4)
	place := filepath.Join(t.TempDir(), "backups")
	hearth.Run("store", "backup", c.Store, place)

	front := &balancer{nodes: c.Nodes}
	urls := []string{"secret", "app/secret", "counters/a/add/1", "app/d1"}
	traffic := startTraffic(t, 3, func(turn int) testbed.Reply {
		defer time.Sleep(20 * time.Millisecond)
		front.mu.RLock()
		defer front.mu.RUnlock()
		return front.nodes[turn%len(front.nodes)].Get(urls[turn/3%len(urls)])
	})
	restartEach := func(env ...string) {
		c.Env = env
		for _, n := range c.Nodes {
			front.use(c.Others(n))
			n.Stop()
			n.Start()
			front.use(c.Nodes)
			traffic.flow(t, 12)
		}
	}
	contains(t, hearth.Fail("key", "rotate"), "HEARTH_NEXT_CLUSTER_KEY")
	restartEach("HEARTH_CLUSTER_KEY="+testbed.Key, "HEARTH_NEXT_CLUSTER_KEY="+nextKey)
	contains(t, hearth.Run("key", "rotate"), "needs only the key", "token has changed")
	restartEach("HEARTH_CLUSTER_KEY=" + nextKey)
	traffic.expectNoFailure(t)

	n.Expect("secret", "sealed")
	n.Expect("app/secret", `"stored"`)
	equal(t, "secrets that the old key opens", secretsOpenedBy(t, c.Store, testbed.Key, owners...), 0)
	equal(t, "secrets that the new key opens", secretsOpenedBy(t, c.Store, nextKey, owners...) >= 4, true)
	expectAccess(t, n, ci, "bucket")
	contains(t, hearth.Fail("status"), "token")
	stranger := c.Add("--cluster-key", testbed.Key)
	stranger.Launch()
	eventually(t, "a node with the old key ends", stranger.Ended)
	contains(t, stranger.Output(), "fingerprint")

	earlier := testbed.NewCluster(t)
	hearth.Run("store", "restore", place, earlier.Store)
	earlier.Grow(1).Nodes[0].Expect("secret", "sealed")
}

var hexKeys = regexp.MustCompile(`\b[0-9a-f]{64}\b`)

func TestABackupYieldsNoCredential(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	n := withBucket(c)
	hearth := testbed.CLI(t, n.API)
	ci := clientFrom(hearth.Run("token", "create", "default", "ci"))
	place := filepath.Join(t.TempDir(), "backups")
	hearth.Run("store", "backup", c.Store, place)
	copied := filepath.Join(t.TempDir(), "copy")
	hearth.Run("store", "restore", place, copied)

	var candidates []string
	for _, path := range filesIn(t, copied, "catalog") {
		candidates = append(candidates, hexKeys.FindAllString(string(unpacked(path)), -1)...)
	}
	equal(t, "the catalog has what looks like keys", len(candidates) >= 2, true)
	for _, api := range []client.Client{n.API, ci} {
		key := testbed.AccessKey(t, api)
		list := func() error {
			_, err := testbed.S3Client(n.Listen, key).ListBuckets(t.Context(), nil)
			return err
		}
		must(t, list())
		equal(t, "files that have the key", fmt.Sprint(filesWith(t, copied, key.SecretAccessKey, api.Token)), "[]")
		for _, candidate := range candidates {
			key.SecretAccessKey = candidate
			equal(t, "signed with "+candidate, s3Code(list()), "SignatureDoesNotMatch")
			api.Token = candidate
			equal(t, "it is a token", api.Call(t.Context(), http.MethodGet, "/user/tokens/verify", nil, nil) == nil, false)
		}
	}
}

func TestAStoreWhoseKeyIsLostIsGivenANewOne(t *testing.T) {
	t.Parallel()
	// Like a node with no flags, this one has its key only in --data.
	lost := testbed.NewCluster(t)
	lost.Env = nil
	n := lost.Grow(1).Nodes[0]
	hearth := testbed.CLI(t, n.API)
	ci := clientFrom(hearth.Run("token", "create", "default", "ci"))
	vault := create(lost, "secrets_store/stores", object{"name": "main"})
	must(t, n.API.Call(t.Context(), http.MethodPost, "/accounts/{account}/secrets_store/stores/"+vault+"/secrets",
		[]object{{"name": "STRIPE", "value": "stored", "scopes": []string{"workers"}}}, nil))
	deployCounters(lost, "counters", true)
	lost.Deploy("secret", showsItsSecret, "bindings", withSecret("sealed"))
	n.Expect("counters/a/add/41", "41")
	place := filepath.Join(t.TempDir(), "backups")
	hearth.Run("store", "backup", lost.Store, place)
	contains(t, hearth.Fail("store", "rekey", lost.Store, "--data", t.TempDir()), "is running")
	n.Stop()

	c := testbed.NewCluster(t)
	c.Env = nil
	n = c.Add()
	hearth.Run("store", "restore", place, c.Store)
	n.Launch()
	equal(t, "the exit code without the key", n.Wait(), 1)
	contains(t, n.Output(), "hearth store rekey")
	for range 2 {
		contains(t, hearth.Run("store", "rekey", c.Store, "--data", n.Data), "secret", "WORD", "STRIPE", "R2's S3 API")
	}
	n.Start().Expect("counters/a/add/1", "42")
	reply := n.Get("secret")
	equal(t, "a Worker without its secret does not run", reply.Status >= 500, true)
	ci.BaseURL = n.API.BaseURL
	project(t, &testbed.Node{API: ci}, "secret", "", "index.js", showsItsSecret).With("again").Run("secret", "put", "WORD")
	n.Expect("secret", "again")
	hearth = testbed.CLI(t, n.API)
	contains(t, hearth.Run("store", "check", c.Store), "No damage")
}
