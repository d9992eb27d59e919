//go:build long

package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/coder/websocket"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// The apps in testdata/apps are built from their frameworks' packages. They have no setting that is for Hearth.
// Each test has a network of its own, so that no tool can reach its maker.

func TestRealAppsFromFrameworks(t *testing.T) {
	// OpenNext fills its cache through a remote session.
	if !inOwnNetwork(t, "open-next-cache-populate.localhost") {
		return
	}
	for app, commands := range map[string][]string{
		"astro":        {"astro build", "wrangler deploy"},
		"sveltekit":    {"vite build", "wrangler deploy"},
		"react-router": {"react-router build", "wrangler deploy"},
		"next":         {"opennextjs-cloudflare build", "opennextjs-cloudflare deploy"},
	} {
		t.Run(app, func(t *testing.T) {
			c := homeAndForwardAt443(t)
			for _, command := range commands {
				testbed.InApp(t, c.Nodes[1], app).Run(strings.Fields(command)...)
			}
			tab := browser(t)
			shows := func(text string) {
				t.Helper()
				eventually(t, "the page shows "+text, func() bool {
					// This fails while the page is being left.
					page, _ := chromedp.Run(tab, chromedp.Evaluate[string]("document.body.innerText"))
					return strings.Contains(page, text)
				})
			}
			for _, n := range c.Nodes {
				contains(t, n.Get(app+"/about").Body+n.Get(app+"/about/").Body, "made at build time")
				equal(t, "a missing page", n.Get(app+"/missing").Status, http.StatusNotFound)
				equal(t, "the page's coding", n.Get(app, "Accept-Encoding", "br").Header.Get("Content-Encoding"), "br")
				_, port, _ := net.SplitHostPort(n.Listen)
				must(t, chromedp.Do(tab, chromedp.Navigate("http://"+app+".localhost:"+port+"/")))
				shows("awake")
				evaluate(t, tab, `document.forms[0].note.value = "é `+n.Name+`"; document.forms[0].requestSubmit(); ""`)
				shows("note: é " + n.Name + ", country: XX")
			}
			if app != "next" {
				return
			}
			rendered := func() string {
				return regexp.MustCompile(`rendered at \d+`).FindString(c.Nodes[1].Get("next/clock").Body)
			}
			for range 2 {
				before := rendered()
				contains(t, before, "rendered at")
				eventually(t, "a stale page is rendered again", func() bool { return rendered() > before })
			}
		})
	}
}

// asHost returns a URL that leads to a Worker, for a client that cannot set a Host header.
func asHost(t *testing.T, n *testbed.Node, worker string) string {
	proxy := httptest.NewServer(&httputil.ReverseProxy{FlushInterval: -1, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: n.Listen})
		r.Out.Host = worker + ".localhost"
	}})
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestRealAppAgentWithAnMCPServer(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	c := homeAndForward(t)
	testbed.InApp(t, c.Nodes[0], "agent").Run("wrangler", "deploy")
	for i, n := range c.Nodes {
		said, err := exec.Command("node", testbed.Root("e2e", "testdata", "apps", "agent", "client.js"), asHost(t, n, "agent")+"/mcp").CombinedOutput()
		equal(t, "the tool's answer", fmt.Sprint(string(said), err), fmt.Sprintf("now %d\n<nil>", 2*(i+1)))

		path := "/agents/counter/" + n.Name
		socket, _, err := websocket.Dial(t.Context(), "http://"+n.Listen+path, &websocket.DialOptions{Host: "agent.localhost"})
		must(t, err)
		must(t, socket.Write(t.Context(), websocket.MessageText, []byte("5")))
		equal(t, "scheduling", post(n, "agent"+path).Status, http.StatusOK)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		for message := []byte{}; !strings.Contains(string(message), `"count":105`); {
			_, message, err = socket.Read(ctx)
			must(t, err)
		}
		cancel()
		must(t, socket.CloseNow())
	}
}

func TestRealAppWrappedBySentry(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	var mu sync.Mutex
	var reported strings.Builder
	sentry := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		envelope, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		reported.Write(envelope)
	}))
	defer sentry.Close()
	c := homeAndForward(t, "--allow-outbound", "127.0.0.1/32")
	testbed.InApp(t, c.Nodes[0], "sentry").Run("wrangler", "deploy", "--var", "DSN:http://key@"+sentry.Listener.Addr().String()+"/1")
	for i, n := range c.Nodes {
		n.Expect("sentry", fmt.Sprint(i+1))
		for _, path := range []string{"worker", "object"} {
			equal(t, "a failure", n.Get("sentry/"+path+"?"+n.Name).Status, http.StatusInternalServerError)
		}
		for _, text := range []string{"a Worker failed at ?" + n.Name, "an object failed at ?" + n.Name, "durable_object", "/count"} {
			eventually(t, "Sentry is told: "+text, func() bool {
				mu.Lock()
				defer mu.Unlock()
				return strings.Contains(reported.String(), text)
			})
		}
	}
}

func TestRealAppDeployedByAlchemy(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	c := homeAndForward(t)
	api := c.Nodes[1].API
	testbed.CLI(t, api).Run("zone", "add", "shop.test")
	dir := testbed.Root("e2e", "testdata", "apps", "alchemy")
	must(t, os.RemoveAll(filepath.Join(dir, ".alchemy")))
	alchemy := func(word string, args ...string) {
		t.Helper()
		cmd := exec.Command("node", append([]string{"alchemy.run.js"}, args...)...)
		cmd.Dir = dir
		cmd.Env = append(testbed.Variables(api), "DO_NOT_TRACK=1", "WORD="+word,
			"HOME="+t.TempDir(), "USER=test", "PATH="+os.Getenv("PATH"))
		said, err := cmd.CombinedOutput()
		t.Logf("%s", said)
		must(t, err)
	}
	for _, word := range []string{"first", "second"} {
		alchemy(word)
		for _, n := range c.Nodes {
			n.Expect("www.shop.test", word+",seeded,7,1,thing")
		}
	}
	alchemy("", "--destroy")
	for _, path := range []string{"/workers/scripts", "/storage/kv/namespaces", "/d1/database", "/queues"} {
		var left []object
		inOwnAccount(t, c.Nodes[0], http.MethodGet, path, nil, &left)
		equal(t, "left of "+path, fmt.Sprint(left), "[]")
	}
}
