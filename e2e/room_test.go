package e2e

import (
	"context"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

const shopWorker = `export default { fetch: (request) => new Response("<title>Shop</title>inside", { headers: {
	"Content-Type": "text/html", "Set-Cookie": "own=1", ...request.url.endsWith("/done") && { "Cf-Waiting-Room-Command": "revoke" } } }) }`

// startShop runs a Worker at shop.localhost and other.localhost, in the zone localhost.
func startShop(t *testing.T, nodes int) (*testbed.Cluster, testbed.Command) {
	c := testbed.NewCluster(t, "--drain-delay", "0s").Grow(nodes)
	c.Deploy("shop", shopWorker)
	c.Deploy("other", shopWorker)
	cli := testbed.CLI(t, c.Nodes[0].API)
	cli.Run("zone", "add", "localhost")
	return c, cli
}

func roomCookie(reply testbed.Reply) string {
	for _, set := range reply.Header["Set-Cookie"] {
		if cookie, _, _ := strings.Cut(set, ";"); strings.HasPrefix(cookie, "__cf_waitingroom") {
			return cookie
		}
	}
	return ""
}

func isIn(reply testbed.Reply) bool { return strings.HasSuffix(reply.Body, "inside") }

func TestARoomGuardsItsRoutes(t *testing.T) {
	t.Parallel()
	c, cli := startShop(t, 2)
	a := c.Nodes[0]
	b := c.Nodes[1]
	contains(t, cli.Fail("room", "create", "sale", "nowhere.test", "--total-active-users", "1"), "hearth zone add nowhere.test")
	cli.Run("room", "create", "sale", "shop.localhost/sale", "other.localhost/pay", "--total-active-users", "1", "--new-users-per-minute", "100", "--json-response", "--origin-commands", "revoke", "--status-code", "202")
	cli.Run("room", "create", "second", "shop.localhost/second", "--total-active-users", "1", "--queue-all")
	first := a.Get("shop/sale")
	cookie := roomCookie(first)
	equal(t, "the first is in", isIn(first), true)
	contains(t, first.Header["Set-Cookie"], "own=1", "HttpOnly")
	equal(t, "in at another node and route", isIn(b.Get("other/pay", "Cookie", cookie)), true)
	equal(t, "outside the room", isIn(b.Get("shop/free")), true)

	for _, url := range []string{"shop/sale", "shop//sale", "shop/x/%2e%2e/sale/a", "SHOP.localhost./sale", "other/pay"} {
		page := b.Get(url, "Cookie", cookie[:len(cookie)-4]+"AAAA")
		contains(t, page, "202 ")
		contains(t, page.Header, "no-store", "Refresh")
	}
	_, value, _ := strings.Cut(cookie, "=")
	name, _, _ := strings.Cut(roomCookie(a.Get("shop/second")), "=")
	equal(t, "in with another room's cookie", isIn(a.Get("shop/second", "Cookie", name+"="+value)), false)
	contains(t, a.Get("shop/sale", "Accept", "application/json").Body, `{"cfWaitingRoom":{`, `"inWaitingRoom":true`, `"waitTimeKnown":false`)
	eventually(t, "the status counts them", func() bool {
		return strings.Contains(cli.Run("room", "status", "sale", "--json"), `"estimated_queued_users": 6`)
	})

	contains(t, cli.Fail("room", "rule", "add", "sale", `cf.bot_management.score gt 3`), "cannot evaluate")
	cli.Run("room", "rule", "add", "sale", `http.user_agent eq "monitor"`)
	equal(t, "in by a rule", isIn(b.Get("shop/sale", "User-Agent", "monitor")), true)

	done := a.Get("shop/sale/done", "Cookie", cookie)
	equal(t, "the cookie and command after revoking", roomCookie(done)+done.Header.Get("Cf-Waiting-Room-Command"), "__cf_waitingroom=")
	eventually(t, "the old cookie is refused everywhere", func() bool { return !isIn(b.Get("shop/sale", "Cookie", cookie)) })

	template := filepath.Join(testbed.WriteFiles(t, t.TempDir(), "page.html", "\ufeff{{queueingMethod}} {{queueIsFull}}"), "page.html")
	cli.Run("room", "update", "sale", "--method", "reject", "--template", template)
	contains(t, cli.With("Patientez, s'il vous pla\xeet").Fail("room", "update", "sale", "--template", "-"), "not UTF-8")
	equal(t, "a custom page", b.Get("shop/sale").Body, "reject true")
	cli.Run("room", "update", "sale", "--method", "passthrough")
	equal(t, "in by passthrough", isIn(a.Get("shop/sale")) && isIn(b.Get("shop/sale")), true)
	cli.Run("room", "update", "second", "--suspended")
	equal(t, "in while suspended", isIn(b.Get("shop/second")), true)
	for _, policy := range []string{"even", "curve", "counters"} {
		cli.Run("room", "create", policy, "shop.localhost/"+policy, "--total-active-users", "10000", "--policy", policy)
		eventually(t, "in under "+policy, func() bool { return isIn(b.Get("shop/" + policy)) })
	}
	contains(t, cli.Fail("zone", "remove", "localhost"), "waiting room")
	cli.Run("room", "delete", "sale")
	equal(t, "a cookie with no room", roomCookie(b.Get("shop/sale")), "")
}

func TestABrowserWaitsAndGetsIn(t *testing.T) {
	t.Parallel()
	c, cli := startShop(t, 1)
	cli.Run("room", "create", "sale", "shop.localhost", "--total-active-users", "10")
	ctx := browser(t)

	after := func(d time.Duration) string { return time.Now().Add(d).Format(time.RFC3339) }
	cli.Run("room", "event", "add", "sale", "launch", "--prequeue", after(-time.Minute), "--start", after(12*time.Second), "--end", after(time.Hour), "--shuffle")
	contains(t, cli.Run("room", "event", "list", "sale"), "launch")
	must(t, chromedp.Do(ctx, chromedp.Navigate("http://"+strings.Replace(c.Nodes[0].Listen, "127.0.0.1", "shop.localhost", 1))))
	page, err := chromedp.Run(ctx, chromedp.Evaluate[string](`[document.compatMode, document.documentElement.lang, ...[...document.querySelectorAll("main h1, [role=status]")].map(e => e.textContent)].join()`))
	must(t, err)
	equal(t, "the page", page, "CSS1Compat,en-US,You are in the queue,The event starts in 1 minute")
	screenshot(t, ctx, "room")
	eventually(t, "the page has reloaded into the site", func() bool {
		title, _ := chromedp.Run(ctx, chromedp.Title())
		return title == "Shop"
	})
	equal(t, "status", c.Nodes[0].Get("shop").Status, http.StatusOK)
}

func TestThePageReloadsUnderAnyURL(t *testing.T) {
	t.Parallel()
	c, cli := startShop(t, 1)
	strict := `<!DOCTYPE html><html><head><meta http-equiv="Content-Security-Policy" content="script-src 'none'"><title>Wait</title></head><!-- `
	template := filepath.Join(testbed.WriteFiles(t, t.TempDir(), "page.html", strict), "page.html")
	cli.Run("room", "create", "default", "shop.localhost", "--total-active-users", "10", "--queue-all")
	cli.Run("room", "create", "custom", "other.localhost", "--total-active-users", "10", "--queue-all", "--template", template)
	port := strings.TrimPrefix(c.Nodes[0].Listen, "127.0.0.1")
	first := browser(t)
	second, closeTab := chromedp.NewContext(first)
	defer closeTab()
	tabs := []struct {
		tab          context.Context
		url, waiting string
	}{{first, "http://shop.localhost" + port + "/#/checkout", "Waiting room"}, {second, "http://other.localhost" + port + "/seats?row=4#map", "Wait"}}
	shown := func(tab context.Context) string {
		text, _ := chromedp.Run(tab, chromedp.Evaluate[string](`document.title + " " + location.href`))
		return text
	}
	for _, one := range tabs {
		must(t, chromedp.Do(one.tab, chromedp.Navigate(one.url)))
		equal(t, "at first", shown(one.tab), one.waiting+" "+one.url)
	}
	cli.Run("room", "update", "default", "--method", "passthrough", "--queue-all=false")
	cli.Run("room", "update", "custom", "--method", "passthrough", "--queue-all=false")
	for _, one := range tabs {
		eventually(t, one.url+" has reloaded into the site", func() bool { return shown(one.tab) == "Shop "+one.url })
	}
}

func TestAPostThatMeetsTheQueueIsToldSo(t *testing.T) {
	t.Parallel()
	c, cli := startShop(t, 1)
	n := c.Nodes[0]
	cli.Run("room", "create", "sale", "shop.localhost/pay", "--total-active-users", "10", "--queue-all", "--json-response", "--language", "de-DE")
	contains(t, post(n, "shop/pay"), "503 ", "has not reached the site")
	contains(t, n.Do(http.MethodPost, "shop/pay", nil, "Accept", "application/json").Body, `"requestNotSent":true`)
	contains(t, n.Get("shop/pay").Body, `lang="de-DE"`, "Sie sind in der Warteschlange")
	contains(t, n.Get("shop/pay", "Accept-Language", "ja").Body, `lang="ja-JP"`, "ただいま順番待ちです")
	foreign := n.Do(http.MethodPost, "shop/pay", nil, "Accept", "text/html", "Referer", "http://elsewhere.test/")
	equal(t, "where a form from another site leads", foreign.Header.Get("Refresh"), "")

	tab := browser(t)
	shop := "http://" + strings.Replace(n.Listen, "127.0.0.1", "shop.localhost", 1)
	shows := func(want string) {
		eventually(t, "the browser shows "+want, func() bool {
			text, _ := chromedp.Run(tab, chromedp.Evaluate[string](`location.href + " " + document.body.innerText`))
			return strings.Contains(text, want)
		})
	}
	postFrom := func(page string) {
		must(t, chromedp.Do(tab, chromedp.Navigate(shop+page)))
		_, err := chromedp.Run(tab, chromedp.Evaluate[bool](`document.body.innerHTML = "<form method=post action=/pay>", document.forms[0].submit(), true`))
		must(t, err)
		shows("What you sent has not reached the site")
	}
	// The page of this form is outside the room, and would take no turn in its queue.
	postFrom("/cart")
	shows("This page does not reload. Go back")
	equal(t, "a place is promised", strings.Contains(pageText(t, tab), "queue"), false)
	postFrom("/pay/card?id=1")
	shows("You are in the queue")
	shows(shop + "/pay/card?id=1 You are in the queue")
}
