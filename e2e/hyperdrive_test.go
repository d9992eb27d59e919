package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// expectNowhereIn fails if any file below a folder has the text.
func TestHyperdrive(t *testing.T) {
	t.Parallel()
	for name, database := range map[string]struct {
		start       func(testbed.T, bool) string
		placeholder string
	}{
		"PostgreSQL": {testbed.StartPostgres, "$1"},
		"MariaDB":    {testbed.StartMariaDB, "?"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			secure := database.start(t, true)
			c := homeAndForward(t, "--allow-outbound", "127.0.0.1/32")
			w := testbed.Wrangler(t, c.Nodes[1].API, t.TempDir())
			for _, mode := range [][]string{nil, {"--sslmode", "require"}} {
				contains(t, w.Fail(append([]string{"hyperdrive", "create", "shop", "--connection-string", secure}, mode...)...), "certificate")
			}
			c.Env = append(c.Env, testbed.TrustDatabases(t))
			for _, n := range c.Nodes {
				n.Stop()
				n.Start()
			}
			otherName := strings.Replace(secure, "127.0.0.1", "localhost", 1)
			contains(t, w.Fail("hyperdrive", "create", "shop", "--connection-string", otherName), "certificate", "localhost")
			plain := database.start(t, false)
			contains(t, w.Fail("hyperdrive", "create", "shop", "--connection-string", plain, "--sslmode", "require"), "no TLS")
			wrong := strings.Replace(secure, testbed.DatabasePassword, "wrong", 1)
			contains(t, w.Fail("hyperdrive", "create", "shop", "--connection-string", wrong), "cannot log in")
			id := regexp.MustCompile(`[0-9a-f]{32}`).FindString(w.Run("hyperdrive", "create", "shop", "--connection-string", secure))
			testbed.WriteFiles(t, w.Dir, "wrangler.json", fmt.Sprintf(`{"name": "shop", "main": %q, "compatibility_date": %q,
				"compatibility_flags": ["nodejs_compat"], "hyperdrive": [{"binding": "DB", "id": %q}]}`,
				testbed.Root("e2e", "testdata", "clients", "database.js"), testbed.Date, id))
			w.Run("deploy")
			ask := func(n *testbed.Node, query object) string {
				body, _ := json.Marshal(query)
				return n.Do(http.MethodPost, "shop", bytes.NewReader(body)).Body
			}
			home := c.Nodes[0]
			ask(home, object{"sql": "CREATE TABLE items (name TEXT)"})
			large := strings.Repeat("é☃", 10_000)
			for _, n := range c.Nodes {
				ask(n, object{"sql": "INSERT INTO items VALUES (" + database.placeholder + ")", "values": []string{n.Name + large}})
				contains(t, ask(n, object{"sql": "SELECT name FROM items"}), `{"name":"`+n.Name+large+`"}`)
				contains(t, ask(n, object{"sql": "SELECT * FROM missing"}), "failed: ", "missing")
			}
			contains(t, ask(home, object{"sql": "SELECT 1", "host": "0" + id + ".hyperdrive.local"}), "failed: ")

			shown := w.Run("hyperdrive", "get", id) + w.Run("hyperdrive", "list") + home.Get("shop").Body
			contains(t, shown, `"database": "shop"`, "connectionString")
			equal(t, "the password is shown", strings.Contains(shown, testbed.DatabasePassword), false)
			equal(t, "files of the store that have the password", fmt.Sprint(filesWith(t, c.Store, testbed.DatabasePassword)), "[]")

			// A change needs no deploy. With one connection, requests take turns.
			path := "/hyperdrive/configs/" + id
			refused := func(change object) error {
				return home.API.Call(t.Context(), http.MethodPatch, "/accounts/"+home.API.Account+path, change, nil)
			}
			contains(t, refused(object{"origin": object{"port": 1, "password": nil}}), "give the password")
			contains(t, refused(object{"origin": object{"host": "127.0.0.2", "password": "a"}}), "private")
			w.Run("hyperdrive", "update", id, "--connection-string", plain, "--origin-connection-limit", "1")
			contains(t, ask(home, object{"sql": "SELECT * FROM items"}), "failed: ", "items")
			var asking sync.WaitGroup
			for range 8 {
				asking.Go(func() {
					if got := ask(home, object{"sql": "SELECT 1 AS one"}); got != `[{"one":1}]` {
						t.Errorf("got %s", got)
					}
				})
			}
			asking.Wait()
			w.Run("hyperdrive", "delete", id)
			contains(t, ask(home, object{"sql": "SELECT 1"}), "failed: ")
		})
	}
}
