package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

var sealedText = regexp.MustCompile(`"sealed":"([^"]+)"`)

// secretsOpenedBy counts the sealed secrets, anywhere in a store, that a key opens as one of these owners'.
func secretsOpenedBy(t *testing.T, store, clusterKey string, owners ...string) (count int) {
	key, err := clusterkey.Parse(clusterKey)
	must(t, err)
	for _, path := range filesIn(t, store, "") {
		text, _ := os.ReadFile(path)
		if packed, err := gzip.NewReader(bytes.NewReader(text)); err == nil {
			text, _ = io.ReadAll(packed)
		}
		for _, found := range sealedText.FindAllSubmatch(text, -1) {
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
	c := testbed.NewCluster(t).Grow(3)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	vault := create(c, "secrets_store/stores", object{"name": "main"})
	var stored []struct{ ID string }
	must(t, n.API.Call(t.Context(), "POST", "/accounts/{account}/secrets_store/stores/"+vault+"/secrets",
		[]object{{"name": "KEY", "value": "stored", "scopes": []string{"workers"}}}, &stored))
	deployStored(c, object{"type": "secrets_store_secret", "name": "SECRET", "store_id": vault, "secret_name": "KEY"})
	deployCounters(c, "counters", true)
	c.Deploy("secret", showsItsSecret, "bindings", withSecret("earlier"))
	c.Deploy("secret", showsItsSecret, "bindings", withSecret("sealed"))
	owners := []string{string(catalog.KeyOf(n.API.Account, "secret")), stored[0].ID}
	equal(t, "secrets that the key opens", secretsOpenedBy(t, c.Store, testbed.Key, owners...), 3)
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
	equal(t, "secrets that the new key opens", secretsOpenedBy(t, c.Store, nextKey, owners...) >= 3, true)
	contains(t, hearth.Fail("status"), "token")
	stranger := c.Add("--cluster-key", testbed.Key)
	stranger.Launch()
	eventually(t, "a node with the old key ends", stranger.Ended)
	contains(t, stranger.Output(), "fingerprint")

	earlier := testbed.NewCluster(t)
	hearth.Run("store", "restore", place, earlier.Store)
	earlier.Grow(1).Nodes[0].Expect("secret", "sealed")
}
