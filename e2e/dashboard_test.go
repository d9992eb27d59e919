package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

const markup = `<img src=x onerror="document.title='run'">`

func TestTheDashboardsPages(t *testing.T) {
	t.Parallel()
	c, cli := startShop(t, 2)
	n := c.Nodes[0]
	contains(t, n.API.Deploy(t.Context(), markup, testbed.Metadata(), testbed.Module(says(""))), "name")
	create(c, "queues", object{"queue_name": "jobs"})
	c.Deploy("app", loggedWorker, append(observed, "annotations", object{"workers/message": markup},
		"bindings", bindings(object{"type": "queue", "name": "QUEUE", "queue_name": "jobs"}))...)
	must(t, n.API.Call(t.Context(), http.MethodPut, client.ScriptPath("app")+"/schedules", []object{{"cron": "* * * * *"}}, nil))
	consume(c, "jobs", object{"dead_letter_queue": "dead", "settings": object{"max_wait_time_ms": 0, "max_retries": 0}})
	c.DeployStores()
	addZone(t, c, "site.test", apitypes.ZoneSettings{Origin: startSite(t).URL, Cache: "all"})
	cli.Run("room", "create", "sale", "shop.localhost/sale", "--total-active-users", "40", "--description", markup)
	cli.Run("room", "event", "add", "sale", "launch", "--total-active-users", "7", "--new-users-per-minute", "7",
		"--start", time.Now().UTC().Format(time.RFC3339), "--end", time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	cli.Run("ring", "migrate", "--scheme", "ketama-compact", "--percent", "25", "--datacenters", "all")
	escaped := url.PathEscape(markup)
	for _, path := range []string{"app/throw/" + escaped, "app/throw/order%201", "app/throw/order%2022", "app/send/poison",
		"stores/put?key=greeting&value=" + url.QueryEscape(markup), testbed.Query("DB", "CREATE TABLE users AS SELECT 'ann' AS name")} {
		n.Get(path)
	}
	// A GET would be sent again, and might kill a second instance.
	post(n, "app/hoard")
	n.Do(http.MethodPut, "stores/upload?key=photos/note.html", strings.NewReader(markup))
	paced(t, n, 100*time.Millisecond, "app/say/hello", "other", "shop/sale", "site.test/")

	d := newDashboard(t, "http://"+n.APIListen)
	navigate(t, d.tab, d.url)
	d.shows("Your API token")
	d.snap("sign-in")
	d.signIn("“" + n.API.Token + "”")
	d.shows("That token is wrong")
	d.signIn(n.API.Token)
	d.shows("1 on " + homeOf(c, "other").Name)
	background := d.eval("getComputedStyle(document.body).color")
	d.tabTo("Light or dark")
	d.press(kb.Enter)
	equal(t, "the colours stay", d.eval("getComputedStyle(document.body).color") == background, false)
	d.press(kb.Enter)
	d.tabTo("app")
	d.press(kb.Enter)
	d.shows("Errors, by cause")

	account := "/accounts/" + n.API.Account
	app := account + "/workers/app"
	d.look("workers", "/", "stores")
	d.look("nodes", "/nodes", "n2", "50%", "hits")
	d.look("rings", "/rings", "25% of keys have moved")
	d.look("accounts", "/accounts", "Quota")
	d.look("rooms", "/rooms", "of 7 during an event", markup)
	d.look("deployments", app+"/deployments", "Live", markup)
	d.look("settings", app+"/settings", "app.localhost", "* * * * *", "jobs", "QUEUE")
	d.open(app + "/live")
	d.shows("before hello")
	d.look("kv-list", account+"/storage", "loads")
	d.look("kv-text", account+"/storage/kv/loads?key=greeting", "never", markup)
	d.look("r2-folders", account+"/storage/r2/loads", "photos/")
	d.click("photos/")
	d.click("photos/note.html")
	d.shows(markup)
	d.look("d1-empty", account+"/storage/d1/loads", "as one transaction")
	d.click("Run")
	d.shows("CREATE TABLE users")
	d.look("usage", account+"/usage", "of 1 GiB", "/workers/scripts/app")
	// The page shows what has been kept by the time it is opened.
	eventually(t, "the errors are kept", func() bool {
		kept, _ := json.Marshal(keptLogs(t, n.API, "app", "errors=true"))
		return bytes.Contains(kept, []byte("onerror")) && bytes.Contains(kept, []byte("limit of memory"))
	})
	d.look("logs", app+"/logs?errors=true", "RangeError: "+markup, "limit of memory")
	d.open(app)
	eventually(t, "a minute has begun", func() bool { return time.Now().Second() < 5 || d.has("the cron threw") })
	d.look("worker", app, "the cron threw", "1 kills", "cannot digest")
	equal(t, "an exception is also listed by its status", d.has("Answered with 500"), false)
	equal(t, "causes that differ only in a number", strings.Count(pageText(t, d.tab), "RangeError: order"), 1)
	d.look("ticks", app+"/background", "* * * * *", "exception")
	errorsOf := func() int64 {
		var series apitypes.Series
		must(t, c.Live().API.Call(t.Context(), http.MethodGet, "/hearth/v1"+app+"/figures", nil, &series))
		return series.Total.Errors
	}
	equal(t, "four requests, a batch and a tick are counted", errorsOf() >= 6, true)
	for _, n := range c.Nodes {
		n.Stop()
	}
	n.Start()
	equal(t, "they are after a restart", errorsOf() >= 6, true)

	acme := clientFrom(cli.Run("account", "create", "acme"))
	d.click("Sign out")
	d.signIn(acme.Token)
	d.shows("acme", "There are none yet")
	empty := "/accounts/" + acme.Account
	d.look("empty-workers", "/", "There are none yet")
	equal(t, "a tenant has the operator's pages", d.has("Nodes"), false)
	d.look("empty-rooms", "/rooms", "There are none")
	d.look("empty-storage", empty+"/storage/queues", "There are none")
	d.look("empty-usage", empty+"/usage", "No Worker has run")
	must(t, acme.Deploy(t.Context(), "new", testbed.Metadata(), testbed.Module(says(""))))
	d.look("empty-worker", empty+"/workers/new", "No requests", "There were none")
	d.look("empty-logs", empty+"/workers/new/logs", "Nothing was found", "deploy with observability")
}

func TestTheDashboardOnABadDay(t *testing.T) {
	t.Parallel()
	c, cli := startShop(t, 2)
	n := c.Nodes[0]
	for _, version := range []string{"old", "new"} {
		c.Deploy("a", says(version))
		c.Deploy("b", says(version))
	}
	// The link to the node holds back A's deployments, until it is told not to.
	slow := make(chan struct{})
	var held atomic.Int32
	link := proxyTo(t, n, false, func(w http.ResponseWriter, r *http.Request, node http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/scripts/a/deployments") {
			held.Add(1)
			select {
			case <-slow:
			case <-t.Context().Done():
			}
		}
		node.ServeHTTP(w, r)
	})
	d := newDashboard(t, link)
	d.open("/")
	d.signIn(n.API.Token)

	d.resize(390)
	for _, text := range []string{"a", "Deployments"} {
		d.click(text)
	}
	eventually(t, "A's deployments are asked for", func() bool { return held.Load() > 0 })
	for _, text := range []string{"Workers", "b", "Deployments"} {
		d.click(text)
	}
	x, y := d.placeOf("Roll back")
	equal(t, "the button is on a phone's screen", x < 390, true)
	close(slow)
	d.do(chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	d.shows("Roll b back to")
	d.placeOf("Confirm")
	n.Expect("b", "new")
	d.click("Confirm")
	d.shows("Rolled back to")
	d.click("Close")
	n.Expect("a", "new")
	n.Expect("b", "old")
	d.resize(1280)

	// A redraw keeps the elements, and so a selection, and a click that has begun.
	d.eval(`(window.button = ` + element("Roll back") + `, getSelection().selectAllChildren(button.closest("tr").cells[1]))`)
	selected := d.eval("getSelection()")
	contains(t, selected, "at 100%")
	c.Deploy("b", says("newest"), "annotations", object{"workers/message": "the newest"})
	d.shows("the newest\tLive")
	equal(t, "the selection and the button", d.eval("[getSelection(), button.isConnected]"), selected+",true")

	var list struct{ Deployments []struct{ Versions any } }
	must(t, n.API.Call(t.Context(), http.MethodGet, client.ScriptPath("b")+"/deployments", nil, &list))
	for range 17 {
		must(t, n.API.Call(t.Context(), http.MethodPost, client.ScriptPath("b")+"/deployments", object{"versions": list.Deployments[0].Versions}, nil))
	}
	d.shows("1 to 20 of 21")
	d.click("Next")
	d.shows("21 to 21 of 21")
	zone := addZone(t, c, "localhost", apitypes.ZoneSettings{})
	for i := range 53 {
		room := object{"name": fmt.Sprintf("room%02d", i), "host": "shop.localhost", "path": fmt.Sprint("/", i, "/"), "total_active_users": 200, "new_users_per_minute": 200}
		must(t, n.API.Call(t.Context(), http.MethodPost, "/zones/"+zone.ID+"/waiting_rooms", room, nil))
	}
	d.click("Rooms")
	d.shows("1 to 50 of 53")
	d.click("Next")
	d.shows("room52")

	acme := clientFrom(cli.Run("account", "create", "acme"))
	must(t, acme.Deploy(t.Context(), "theirs", testbed.Metadata(), testbed.Module(says(""))))
	for search, found := range map[string]string{"shop ": "shop", "acme": "theirs"} {
		d.open("/")
		d.shows("other")
		d.press(kb.Tab + search)
		eventually(t, "the list is narrowed", func() bool { return d.has(found) && !d.has("other") })
	}

	d.click("Nodes")
	c.Nodes[1].Kill()
	d.shows("n2\tdown")
	contains(t, cli.Run("status"), "down")
	resume := n.Pause(false)
	d.shows("What you see is stale")
	resume()
	eventually(t, "the page is live again", func() bool { return !d.has("stale") })
}
