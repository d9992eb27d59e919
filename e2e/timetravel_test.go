package e2e

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

var bookmarks = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f]{8}-[0-9a-f]{32}`)

func (d database) bookmark() string {
	d.t.Helper()
	var now struct{ Bookmark string }
	must(d.t, d.api.Call(d.t.Context(), http.MethodGet, d.path+"/time_travel/bookmark", nil, &now))
	return now.Bookmark
}

func (d database) restore(bookmark string) error {
	return d.api.Call(d.t.Context(), http.MethodPost, d.path+"/time_travel/restore?bookmark="+bookmark, nil, nil)
}

func TestATenantUndoesADropTable(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	if long {
		c.OnFarS3()
	}
	n := c.Grow(2).Nodes[0]
	acme := clientFrom(testbed.CLI(t, c.Nodes[1].API).Run("account", "create", "acme"))
	var made struct{ UUID string }
	must(t, acme.Call(t.Context(), http.MethodPost, "/accounts/{account}/d1/database", object{"name": "db"}, &made))
	metadata := testbed.Metadata("bindings", bindings(object{"type": "d1", "name": "DB", "id": made.UUID}))
	must(t, acme.Deploy(t.Context(), "stores", metadata, testbed.Module(testbed.LoadWorker)))
	query := func(sql string) string {
		return strings.Replace(testbed.Query("DB", sql), "stores/", "stores.acme.localhost/", 1)
	}
	for _, sql := range []string{"CREATE TABLE visits (n)", "CREATE TABLE users (name)", "INSERT INTO users VALUES ('ann')"} {
		n.Expect(query(sql), "[]")
	}
	visitors := paced(t, n, 50*time.Millisecond, query("INSERT INTO visits VALUES (1)"))
	// A store may keep its times in whole seconds.
	time.Sleep(2 * time.Second)
	moment := time.Now().UTC().Format(time.RFC3339)
	time.Sleep(pick(time.Second, time.Minute))
	n.Expect(query("DROP TABLE users"), "[]")

	w := project(t, &testbed.Node{API: acme}, "stores", "")
	equal(t, "it shows a bookmark", bookmarks.MatchString(w.Run("d1", "time-travel", "info", "db")), true)
	shown := bookmarks.FindAllString(w.Run("d1", "time-travel", "restore", "db", "--timestamp", moment), -1)
	n.Expect(query("SELECT name FROM users"), `["ann"]`)

	db := databaseNamed(t, acme, made.UUID)
	must(t, db.restore(shown[len(shown)-1]))
	contains(t, n.Get(query("SELECT name FROM users")).Body, "no such table")
	visitors.expectNoFailure(t)
}

func TestHistoryOutlastsSnapshotsRestartsAndCollections(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	c.DeployStores()
	db := databaseNamed(t, n.API, "loads")
	hearth := testbed.CLI(t, n.API)
	const count = "SELECT count(*) FROM bulk"
	empty := db.bookmark()
	marks := map[string]string{}
	for _, rows := range []string{"[[50]]", "[[100]]", "[[150]]"} {
		n.GrowDatabase(5)
		marks[rows] = db.bookmark()
	}
	n.Kill()
	n.Start()
	db.expect("DELETE FROM bulk", "[]")
	hearth.Run("store", "collect", c.Store, "--grace", "1s")
	for rows, mark := range marks {
		must(t, db.restore(mark))
		db.expect(count, rows)
		db.expect("PRAGMA quick_check", "[[ok]]")
	}
	must(t, db.restore(empty))
	_, err := db.query(count)
	contains(t, err, "no such table")
	must(t, db.restore(marks["[[100]]"]))
	contains(t, db.restore(databaseNamed(t, n.API, "slow").bookmark()), "no bookmark of the database")

	contains(t, hearth.Run("retention"), "7 days")
	hearth.Run("retention", "0")
	kept := len(filesIn(t, c.Store, "/objects/"))
	eventually(t, "the history is collected", func() bool {
		hearth.Run("store", "collect", c.Store, "--grace", "1s")
		return len(filesIn(t, c.Store, "/objects/")) < kept/2
	})
	contains(t, db.restore(marks["[[50]]"]), "does not have that moment")
	n.Kill()
	n.Start()
	db.expect(count, "[[100]]")
	contains(t, hearth.Run("store", "check", c.Store), "No damage")
}

func TestDeletedStorageComesBack(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	deployStored(c)
	for _, path := range []string{"kv", "d1"} {
		equal(t, path, n.Get("app/"+path).Status, http.StatusOK)
	}
	deleteAll := func(database string) {
		for _, path := range []string{"d1/database/" + database, "storage/kv/namespaces/kv", "r2/buckets/bucket"} {
			must(t, n.API.Call(t.Context(), http.MethodDelete, "/accounts/{account}/"+path, nil, nil))
		}
	}
	deleteAll("db")
	contains(t, n.Get("app/rows").Body, "has been deleted")
	hearth.Run("store", "collect", c.Store, "--grace", "1s")
	contains(t, hearth.Run("deleted", "list"), "db", "kv", "bucket")
	other := testbed.CLI(t, clientFrom(hearth.Run("account", "create", "acme")))
	contains(t, other.Fail("deleted", "restore", "db"), "nothing called")

	create(c, "d1/database", object{"name": "db"})
	contains(t, hearth.Fail("deleted", "restore", "db"), "already")
	hearth.Run("deleted", "restore", "db", "--as", "earlier")
	hearth.Run("deleted", "restore", "kv")
	hearth.Run("deleted", "restore", "bucket")
	n.Expect("app/rows", `[["one"],["two"]]`)
	equal(t, "a large KV value", len(n.Get("app/get/large").Body), 6*6<<20+2)
	n.Expect("app/object/absent", "null")

	hearth.Run("retention", "0")
	deleteAll("earlier")
	contains(t, hearth.Fail("deleted", "restore", "kv"), "nothing called")
	eventually(t, "their data is gone", func() bool {
		hearth.Run("store", "collect", c.Store, "--grace", "1s")
		return len(filesIn(t, c.Store, "/objects/"))+len(filesIn(t, c.Store, "/files/")) == 0
	})
}
