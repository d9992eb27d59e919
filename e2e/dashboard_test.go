package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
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

// dashboard is the dashboard in a browser.
type dashboard struct {
	t   *testing.T
	tab context.Context
	url string
}

func (d dashboard) do(actions ...chromedp.Action[chromedp.Void]) {
	d.t.Helper()
	must(d.t, chromedp.Do(d.tab, actions...))
}

func (d dashboard) open(path string)  { navigate(d.t, d.tab, d.url+"/dashboard"+path) }
func (d dashboard) press(keys string) { d.do(chromedp.KeyEvent(keys)) }

func (d dashboard) eval(script string) string {
	d.t.Helper()
	return evaluate(d.t, d.tab, "String("+script+")")
}

func (d dashboard) has(text string) bool { return strings.Contains(pageText(d.t, d.tab), text) }

func (d dashboard) shows(parts ...string) {
	d.t.Helper()
	shown := false
	defer func() {
		if !shown {
			d.t.Logf("the page has: %.3000s", pageText(d.t, d.tab))
		}
	}()
	for _, part := range parts {
		eventually(d.t, "the page shows "+part, func() bool {
			time.Sleep(50 * time.Millisecond)
			return d.has(part)
		})
	}
	shown = true
	equal(d.t, "markup that took effect", d.eval("document.images.length"), "0")
}

func (d dashboard) signIn(token string) {
	d.t.Helper()
	d.shows("Your API token")
	d.press(token + kb.Enter)
}

// element is a script for the first link or button that has a text.
func element(text string) string {
	return fmt.Sprintf(`[...document.querySelectorAll("a, button:enabled")].find((e) => e.textContent === %q)`, text)
}

// placeOf returns the middle of a link or a button.
func (d dashboard) placeOf(text string) (x, y float64) {
	d.t.Helper()
	eventually(d.t, "the page has "+text, func() bool { return d.eval(element(text)) != "undefined" })
	_, err := fmt.Sscanf(d.eval(`((e) => {
		e.scrollIntoView({block: "nearest"});
		const box = e.getClientRects()[0];
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(`+element(text)+")"), "%g,%g", &x, &y)
	must(d.t, err)
	return x, y
}

func (d dashboard) click(text string) {
	d.t.Helper()
	d.do(chromedp.MouseClickXY(d.placeOf(text)))
}

func (d dashboard) tabTo(text string) {
	d.t.Helper()
	for range 40 {
		d.press(kb.Tab)
		if d.eval("document.activeElement.textContent") == text {
			return
		}
	}
	d.t.Fatalf("the keyboard does not reach %q", text)
}

func (d dashboard) resize(width int64) { d.do(chromedp.EmulateViewport(width, 844)) }

// look checks that a page shows its parts and fits a phone, and takes its pictures if those are wanted.
func (d dashboard) look(name, path string, parts ...string) {
	d.t.Helper()
	d.open(path)
	d.shows(parts...)
	if screenshotsWanted() {
		time.Sleep(5 * time.Second)
	}
	screenshot(d.t, d.tab, name)
	d.resize(390)
	eventually(d.t, name+" fits a phone", func() bool { return d.eval("document.documentElement.scrollWidth") == "390" })
	screenshot(d.t, d.tab, name+"-phone")
	d.resize(1280)
}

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

	d := dashboard{t: t, tab: browser(t), url: "http://" + n.APIListen}
	navigate(t, d.tab, d.url)
	d.signIn("“" + n.API.Token + "”")
	d.shows("That token is wrong")
	d.signIn(n.API.Token)
	d.shows("1 on " + homeOf(c, "other").Name)
	background := d.eval("getComputedStyle(document.body).color")
	d.tabTo("Light or dark")
	d.press(kb.Enter)
	equal(t, "the colours stay", d.eval("getComputedStyle(document.body).color") == background, false)
	screenshot(t, d.tab, "workers-dark")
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
	d.look("live", app+"/live", "before hello")
	d.look("kv-list", account+"/storage", "loads")
	d.look("kv", account+"/storage/kv/loads?key=greeting", "never", markup)
	d.look("r2", account+"/storage/r2/loads", "photos/")
	d.click("photos/")
	d.click("photos/note.html")
	d.shows(markup)
	d.look("d1", account+"/storage/d1/loads", "as one transaction")
	d.click("Run")
	d.shows("CREATE TABLE users")
	d.look("queues", account+"/storage/queues", "dead: 1 waiting")
	d.look("queue", account+"/storage/queues/dead", `"poison"`)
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
	equal(t, "causes that differ only in a number", strings.Count(pageText(t, d.tab), "RangeError: order"), 1)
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
	d.shows("acme", "the API token is for account")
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
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: n.APIListen})
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) {}
	link := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/scripts/a/deployments") {
			held.Add(1)
			select {
			case <-slow:
			case <-t.Context().Done():
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(link.Close)
	d := dashboard{t: t, tab: browser(t), url: link.URL}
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
