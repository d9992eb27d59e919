package e2e

import (
	"context"
	_ "embed"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/watched.js
var watchedWorker string

// deployWatched deploys watched.js as "app", with the queue "jobs".
func deployWatched(c *testbed.Cluster) {
	create(c, "queues", object{"queue_name": "jobs"})
	c.Deploy("app", watchedWorker, "migrations", object{"new_tag": "v1", "new_sqlite_classes": []string{"Bell"}}, "bindings", bindings(
		object{"type": "durable_object_namespace", "name": "BELLS", "class_name": "Bell"},
		object{"type": "workflow", "name": "FLOW", "workflow_name": "flow", "class_name": "Flow"},
		object{"type": "queue", "name": "QUEUE", "queue_name": "jobs"}))
}

// proxyTo starts a reverse proxy for a node's API, and returns its URL. It tells the node nothing of the browser's host
// or scheme, and has its own page for errors. Each request goes through serve, unless that is nil.
func proxyTo(t *testing.T, n *testbed.Node, withTLS bool, serve func(w http.ResponseWriter, r *http.Request, node http.Handler)) string {
	node := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: n.APIListen}) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			http.Error(w, "<h1>Bad gateway</h1>", http.StatusBadGateway)
		},
	}
	server := httptest.NewUnstartedServer(node)
	if serve != nil {
		server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serve(w, r, node) })
	}
	if withTLS {
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	return server.URL
}

// dashboards returns two browsers in which the operator has signed in: at a node, and behind a reverse proxy with TLS.
func dashboards(t *testing.T, n *testbed.Node) []dashboard {
	both := []dashboard{newDashboard(t, "http://"+n.APIListen), newDashboard(t, proxyTo(t, n, true, nil))}
	for _, d := range both {
		d.open("/")
		d.signIn(n.API.Token)
		d.shows("Sign out")
	}
	return both
}

// dashboard is the dashboard in a browser.
type dashboard struct {
	t   *testing.T
	tab context.Context
	url string
	// home is the browser's, which saves files below it.
	home string
}

func newDashboard(t *testing.T, url string) dashboard {
	home := t.TempDir()
	return dashboard{t: t, tab: browser(t, chromedp.IgnoreCertErrors, chromedp.Env("HOME="+home)), url: url, home: home}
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
	equal(d.t, "markup that took effect", d.eval(`document.querySelectorAll("img:not(.preview), svg").length`), "0")
}

func (d dashboard) signIn(token string) {
	d.t.Helper()
	d.shows("Your API token")
	d.press(token + kb.Enter)
}

// element is a script for the first link or button that has a text, and can be used.
func element(text string) string {
	return fmt.Sprintf(`[...(document.querySelector("dialog") ?? document).querySelectorAll("a, button:not([aria-disabled=true])")]
		.find((e) => e.textContent === %q && e.checkVisibility())`, text)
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

// download clicks a button, and returns the file that the browser saves.
func (d dashboard) download(button string) []byte {
	d.t.Helper()
	d.click(button)
	var saved []string
	eventually(d.t, "a file is saved", func() bool {
		saved, _ = filepath.Glob(filepath.Join(d.home, "Downloads", "[^.]*"))
		return len(saved) == 1 && !strings.HasSuffix(saved[0], ".crdownload")
	})
	content, err := os.ReadFile(saved[0])
	must(d.t, err)
	must(d.t, os.Remove(saved[0]))
	return content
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

// look opens a page, and checks that it shows its parts and fits a phone.
func (d dashboard) look(name, path string, parts ...string) {
	d.t.Helper()
	d.open(path)
	d.shows(parts...)
	if screenshotsWanted() && d.eval(`document.querySelector(".plot")`) != "null" {
		time.Sleep(5 * time.Second) // Some plots have only what came while the page was open.
	}
	d.snap(name)
}

// snap checks that the page fits a phone. If pictures are wanted, it takes them at both widths, light and dark.
func (d dashboard) snap(name string) {
	d.t.Helper()
	inBothThemes := func(name string) {
		if !screenshotsWanted() {
			return
		}
		for _, theme := range []string{"dark", "light"} {
			d.eval(fmt.Sprintf(`document.documentElement.style.colorScheme = %q, dispatchEvent(new Event("theme"))`, theme))
			screenshot(d.t, d.tab, name+"-"+theme)
		}
	}
	d.resize(390)
	eventually(d.t, name+" fits a phone", func() bool { return d.eval("document.documentElement.scrollWidth") == "390" })
	inBothThemes(name + "-phone")
	d.resize(1280)
	inBothThemes(name)
}
