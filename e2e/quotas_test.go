package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func runSQL(n *testbed.Node, sql string) string { return n.Get("app/sql/" + url.PathEscape(sql)).Body }

func TestHistoryIsThinnedBeforeAWriteIsRefused(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	acme := newCustomer(t, n.API, "mark")
	const quota = 5 << 20
	testbed.CLI(t, n.API).Run("account", "quota", "default", "--storage", fmt.Sprint(quota))
	travel := "/accounts/{account}/d1/database/" + acme.database + "/time_travel/"
	bookmark := func() string {
		var now struct{ Bookmark string }
		must(t, n.API.Call(t.Context(), http.MethodGet, travel+"bookmark", nil, &now))
		return now.Bookmark
	}
	restore := func(to string) error {
		return n.API.Call(t.Context(), http.MethodPost, travel+"restore?bookmark="+to, nil, nil)
	}
	equal(t, "the first row", runSQL(n, "INSERT INTO notes VALUES (0)"), "[]")
	first := bookmark()
	pace := time.NewTicker(time.Second / 15)
	defer pace.Stop()
	for range 4 * quota / 60_000 {
		<-pace.C
		equal(t, "a rewrite", runSQL(n, "UPDATE notes SET note = randomblob(60000)"), "[]")
	}
	eventually(t, "the history fits the quota", func() bool { return usageOf(t, n.API, "default").Stored <= quota })
	last := bookmark()
	runSQL(n, "DELETE FROM notes")
	contains(t, restore(first), "storage quota")
	must(t, restore(last))
	equal(t, "the newest history", runSQL(n, "SELECT length(note) FROM notes"), "[[60000]]")
	hearth := testbed.CLI(t, n.API)
	contains(t, hearth.Run("store", "check", c.Store), "No damage")
	hearth.Run("store", "backup", c.Store, t.TempDir())
}

func TestAFullAccountIsToldWhyAndCanDeleteItsWayBack(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	n := c.Nodes[1]
	acme := newCustomer(t, n.API, "mark")
	hearth := testbed.CLI(t, n.API)
	const refusal = "over its storage quota of 1.0 MiB"
	const fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60) INSERT INTO notes SELECT randomblob(60000) FROM n"
	// overfill does something that takes over twice the quota, while there is none.
	overfill := func(add func()) {
		t.Helper()
		hearth.Run("account", "quota", "default", "--storage", "0")
		add()
		contains(t, hearth.Run("account", "quota", "default", "--storage", "1MiB"), "which it is over")
	}
	awaitSpace := func(after string) {
		t.Helper()
		eventually(t, "there is space after "+after, func() bool { return n.Get("app/r2").Body == "ok" })
	}

	n.Expect("app/kv/10", "ok")
	overfill(func() { equal(t, "filling", runSQL(n, fill), "[]") })
	for _, path := range []string{"kv/10", "kv/100000", "r2", "send", "sql/" + url.PathEscape(fill)} {
		contains(t, n.Get("app/"+path).Body, refusal)
	}
	contains(t, n.API.Call(t.Context(), http.MethodPost, "/accounts/{account}/d1/database/"+acme.database+"/query", object{"sql": fill}, nil), refusal)
	contains(t, n.API.Call(t.Context(), http.MethodPut, "/accounts/{account}/r2/buckets/bucket/objects/a", "x", nil), refusal)
	equal(t, "an object's write", n.Get("app/fill/1").Status, http.StatusInternalServerError)
	equal(t, "the rows", runSQL(n, "SELECT count(*) FROM notes"), "[[60]]")
	n.Expect("app/unkv", "ok")
	equal(t, "deleting rows", runSQL(n, "DELETE FROM notes"), "[]")
	awaitSpace("deleting rows")

	overfill(func() { n.Expect("app/fill/60", "ok") })
	n.Expect("app/empty", "ok")
	awaitSpace("deleteAll()")

	overfill(func() { equal(t, "filling", runSQL(n, fill), "[]") })
	must(t, n.API.Call(t.Context(), http.MethodDelete, "/accounts/{account}/d1/database/"+acme.database, nil, nil))
	contains(t, n.Get("app/r2").Body, "hearth deleted purge")
	contains(t, hearth.Fail("deleted", "purge", "db"), "--yes")
	hearth.Run("deleted", "purge", "db", "--yes")
	awaitSpace("purging the database")
	contains(t, hearth.Fail("deleted", "restore", "db"), "nothing called")
	contains(t, hearth.Run("store", "check", c.Store), "No damage")
}

func TestPurgedStorageLeavesTheStoreAtOnce(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	acme := newCustomer(t, n.API, "")
	hearth := testbed.CLI(t, n.API)
	var namespaces []struct{ ID string }
	must(t, n.API.Call(t.Context(), http.MethodGet, "/accounts/{account}/storage/kv/namespaces", nil, &namespaces))
	const mark = "to-be-purged"
	large := strings.Repeat(mark, 10_000)
	kept := acme.create("storage/kv/namespaces", object{"title": "kept"})
	for _, id := range []string{namespaces[0].ID, kept} {
		value := map[bool]string{false: large, true: strings.ToUpper(large)}[id == kept]
		must(t, n.API.Call(t.Context(), http.MethodPut, "/accounts/{account}/storage/kv/namespaces/"+id+"/bulk", []object{{"key": "a", "value": value}, {"key": "b", "value": value[:100]}}, nil))
	}
	runSQL(n, "INSERT INTO notes VALUES ('"+mark+"')")
	equal(t, "the data is stored", len(filesWith(t, c.Store, mark)) >= 3, true)
	must(t, n.API.Call(t.Context(), http.MethodDelete, client.ScriptPath("app")+"?force=true", nil, nil))
	for name, path := range map[string]string{"kv": "storage/kv/namespaces/" + namespaces[0].ID, "db": "d1/database/" + acme.database} {
		must(t, n.API.Call(t.Context(), http.MethodDelete, "/accounts/{account}/"+path, nil, nil))
		hearth.Run("deleted", "purge", name, "--yes")
	}
	// The app's log has the URL of its query.
	equal(t, "files with the data", fmt.Sprint(filesWith(t, filepath.Join(c.Store, "state"), mark)), "[]")
	equal(t, "the other namespace's", len(filesWith(t, c.Store, strings.ToUpper(mark))) >= 2, true)
	contains(t, hearth.Run("store", "check", c.Store), "No damage")
}

func TestAnAccountsObjectsStayWithinItsDisk(t *testing.T) {
	t.Parallel()
	const limit = 4 << 20
	c := testbed.NewCluster(t, "--account-disk", fmt.Sprint(limit)).Grow(1)
	n := c.Nodes[0]
	newCustomer(t, n.API, "mark")
	newCustomer(t, clientFrom(testbed.CLI(t, n.API).Run("account", "create", "other")), "mark")
	eventually(t, "a database that is in use stops growing", func() bool {
		return strings.Contains(runSQL(n, "INSERT INTO notes VALUES (randomblob(200000))"), "--account-disk")
	})
	equal(t, "a further object", n.Get("app/fill/1/further").Status, http.StatusInternalServerError)
	n.Expect("app.other.localhost/fill/1", "ok")
}

func TestARestoreCanBeUndoneAtTheQuota(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	travel := "/accounts/{account}/d1/database/" + newCustomer(t, n.API, "mark").database + "/time_travel/"
	var answer struct {
		Bookmark string
		Previous string `json:"previous_bookmark"`
	}
	for range 10 {
		runSQL(n, "INSERT INTO notes VALUES (randomblob(60000))")
	}
	must(t, n.API.Call(t.Context(), http.MethodGet, travel+"bookmark", nil, &answer))
	runSQL(n, "INSERT INTO notes VALUES ('later')")
	must(t, n.API.Call(t.Context(), http.MethodPost, travel+"restore?bookmark="+answer.Bookmark, nil, &answer))
	equal(t, "after the restore", runSQL(n, "SELECT count(*) FROM notes"), "[[10]]")
	// Setting a quota measures the account, and thins its history.
	testbed.CLI(t, n.API).Run("account", "quota", "default", "--storage", "1500KiB")
	must(t, n.API.Call(t.Context(), http.MethodPost, travel+"restore?bookmark="+answer.Previous, nil, nil))
	equal(t, "after the undo", runSQL(n, "SELECT count(*) FROM notes"), "[[11]]")
}
