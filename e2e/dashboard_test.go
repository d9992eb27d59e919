package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestTheDashboard(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror="document.title='run'">`
	c, cli := startShop(t, 3)
	n := c.Nodes[0]
	contains(t, n.API.Deploy(t.Context(), markup, testbed.Metadata(), testbed.Module(says(""))), "name")
	c.Deploy("api", fmt.Sprintf(`export default { fetch() { console.log(%q); return new Response("old") } }`, markup), "annotations", object{"workers/message": markup})
	c.Deploy("api", fmt.Sprintf(`export default { fetch() { console.log(%q); return new Response("new") } }`, markup))
	c.Deploy("flaky", `export default { fetch() { if (Math.random() < 0.2) throw new Error("no"); return new Response("") } }`)
	addZone(t, c, "site.test", apitypes.ZoneSettings{Origin: startSite(t).URL})
	cli.Run("room", "create", "sale", "shop.localhost/sale", "--total-active-users", "40", "--new-users-per-minute", "1000", "--description", "Tickets")
	cli.Run("ring", "migrate", "--scheme", "ketama-compact", "--percent", "25", "--datacenters", "all")
	startTraffic(t, 2, func(turn int) testbed.Reply {
		time.Sleep(40 * time.Millisecond)
		return c.Nodes[turn%3].Get([]string{"api", "other", "flaky", "shop/sale", fmt.Sprint("site.test/", turn%40), "api", "site.test/"}[turn%7])
	})

	tab := browser(t)
	press := func(keys string) { must(t, chromedp.Do(tab, chromedp.KeyEvent(keys))) }
	shows := func(parts ...string) {
		t.Helper()
		for _, part := range parts {
			eventually(t, "the page shows "+part, func() bool { return strings.Contains(pageText(t, tab), part) })
		}
	}
	tabTo := func(text string) {
		t.Helper()
		for range 30 {
			press(kb.Tab)
			if evaluate(t, tab, "document.activeElement.textContent") == text {
				return
			}
		}
		t.Fatalf("the keyboard does not reach %q", text)
	}
	must(t, chromedp.Do(tab, chromedp.Navigate("http://"+n.APIListen+"/")))
	shows("The operator's token")
	press(clientFrom(cli.Run("account", "create", "acme")).Token + kb.Enter)
	shows("That is not the operator's token")
	press(n.API.Token + kb.Enter)
	shows("n3", "33", "25% of keys have moved", "1 on "+homeOf(c, "api").Name, "waiting", "hits")
	eventually(t, "the plots move", func() bool { return evaluate(t, tab, `document.querySelector("#plots svg").innerHTML`) != "" })
	if screenshotsWanted() {
		time.Sleep(time.Minute)
	}
	background := func() string { return evaluate(t, tab, "getComputedStyle(document.body).color") }
	light := background()
	screenshot(t, tab, "dashboard-light")
	tabTo("Light or dark")
	press(kb.Enter)
	equal(t, "the colours stay", background() == light, false)
	screenshot(t, tab, "dashboard-dark")

	cli.Run("room", "update", "sale", "--description", markup)
	shows(markup)
	tabTo("api")
	press(kb.Enter)
	for _, id := range []string{"logs", "deployments"} {
		eventually(t, "markup is text in "+id, func() bool { return strings.Contains(evaluate(t, tab, id+".textContent"), markup) })
	}
	equal(t, "markup that took effect", evaluate(t, tab, "document.title + document.images.length"), "Hearth0")
	tabTo("Roll back")
	press(kb.Enter + kb.Enter)
	shows("Rolled back to")
	n.Expect("api", "old")
	screenshot(t, tab, "dashboard-worker")
	press(kb.Escape)
	eventually(t, "the focus is back", func() bool { return evaluate(t, tab, "document.activeElement.textContent") == "api" })
}
