package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestTheDashboardRecoversWithItsNode(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--drain-delay", "0s").Grow(1)
	n := c.Nodes[0]
	deployWatched(c)
	c.Deploy("busy", says("busy"))
	c.DeployStores()
	n.Get("stores/put?key=greeting&value=hello")
	for range 100 {
		n.Expect("busy", "busy")
	}
	for range 12 {
		equal(t, "the status", n.Get("app/status/502").Status, http.StatusBadGateway)
	}
	account := "/accounts/" + n.API.Account
	app := account + "/workers/app"
	both := dashboards(t, n)
	each := func(do func(d dashboard)) {
		for _, d := range both {
			do(d)
		}
	}
	// outage has the pages do something while the node is away.
	outage := func(meanwhile func(d dashboard)) {
		n.Stop()
		each(func(d dashboard) {
			meanwhile(d)
			d.shows("The node does not answer.")
		})
		n.Start()
		each(func(d dashboard) { eventually(t, "the page has recovered", func() bool { return !d.has("Try again") }) })
	}

	each(func(d dashboard) { d.open(app + "/live") })
	each(func(d dashboard) { d.shows("Waiting for requests") })
	outage(func(dashboard) {})
	n.Expect("app/arm/0", "done")
	each(func(d dashboard) {
		d.shows("Invocations may be missing here", "about to ring", "Bell alarm", "exception", "Error: the bell is cracked")
		d.snap("live")
		equal(t, "what is called ok", d.eval(`[...document.querySelectorAll(".records li")]
			.filter((e) => e.innerText.includes("· ok")).map((e) => e.querySelector("b").innerText.split("/").at(-2))`), "arm")

		// The Worker that was busiest has had no request since the restart.
		d.open("/")
		d.shows("busy")
		contains(t, d.eval(`document.querySelector("tbody tr").innerText`), "busy\t", "\t100\t")
		d.open(app)
		d.shows("Answered with 502\t12\t", "1 waited for data")
		d.open(app + "/logs")
		d.shows("502")
	})
	outage(func(d dashboard) { d.click("Refresh") })
	each(func(d dashboard) {
		d.shows("502")
		d.open(account + "/storage/kv/loads")
		d.shows("greeting")
	})
	outage(func(d dashboard) {
		d.click("greeting")
		d.shows("The node does not answer.")
		equal(t, "an error is shown as a value", d.eval(`document.querySelector(".preview")`), "null")
	})
	each(func(d dashboard) { d.shows("text, 5 bytes") })
	outage(func(d dashboard) { d.click("Accounts") })
	each(func(d dashboard) { d.shows("Quota") })
}

func TestTheDashboardShowsARoomWithNoCounterAsUnknown(t *testing.T) {
	t.Parallel()
	c, cli := startShop(t, 2)
	cli.Run("room", "create", "sale", "shop.localhost/sale", "--total-active-users", "40")
	var overview apitypes.Overview
	must(t, c.Nodes[0].API.Call(t.Context(), http.MethodGet, "/hearth/v1/overview?only=rooms", nil, &overview))
	counter := c.Named(overview.Rooms[0].Counter)
	survivor := c.Others(counter)[0]
	survivor.Get("shop/sale")
	both := dashboards(t, survivor)
	for _, d := range both {
		d.open("/rooms")
		d.shows("1 active of 40")
		// Another node takes the counter over soon, so the page is watched for all that it shows meanwhile.
		d.eval(`window.seen = new Set(), new MutationObserver(() => seen.add(document.querySelector("figcaption").innerText))
			.observe(document.body, {subtree: true, childList: true, characterData: true})`)
	}
	counter.Kill()
	for _, d := range both {
		eventually(t, "the visitors are unknown", func() bool { return strings.Contains(d.eval("[...seen]"), "The visitors are unknown") })
		equal(t, "they are shown as none", strings.Contains(d.eval("[...seen]"), "0 active"), false)
	}
}

func TestTheDashboardShowsEachTokenItsOwn(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	cli := testbed.CLI(t, n.API)
	c.DeployStores()
	n.Get(testbed.Query("DB", "SELECT 1"))
	acme := clientFrom(cli.Run("account", "create", "acme"))
	call := func(method, path string, body any) { must(t, acme.Call(t.Context(), method, path, body, nil)) }
	call(http.MethodPost, namespaces, object{"name": "users"})
	must(t, acme.Upload(t.Context(), namespaces+"/users/scripts/ann", testbed.Metadata(), testbed.Module(says(""))))
	for range 25 {
		must(t, acme.Deploy(t.Context(), "theirs", testbed.Metadata(), testbed.Module(says(""))))
	}
	var last struct{ ID string }
	for i := range 6 {
		must(t, acme.Call(t.Context(), http.MethodPost, "/accounts/{account}/storage/kv/namespaces", object{"title": fmt.Sprint("cache-", i)}, &last))
	}
	call(http.MethodDelete, "/accounts/{account}/storage/kv/namespaces/"+last.ID, nil)
	cli.Run("account", "quota", "acme", "--workers", "10")
	cli.Run("account", "quota", "acme", "--workers", "20")
	giveZone(t, n.API, acme, "saas.test").add(object{"hostname": "shop.ann.test"})
	limited := func(scope string) client.Client {
		return clientFrom(cli.Run("token", "create", "acme", scope, "--scopes", scope))
	}
	onlyStorage := limited("storage")
	onlyZones := limited("zones")
	isSuspended := func() bool {
		var accounts []catalog.Account
		must(t, n.API.Call(t.Context(), http.MethodGet, "/hearth/v1/accounts", nil, &accounts))
		return accounts[0].Suspended || accounts[1].Suspended
	}

	for _, d := range dashboards(t, n) {
		d.open("/")
		d.shows("Storage: D1 database loads", "Storage: all KV namespaces")
		equal(t, "Hearth's own names are shown", d.has("storage-"), false)
		d.open("/accounts/" + n.API.Account + "/usage")
		d.shows("stores", "\nD1 database loads")
		equal(t, "Hearth's own names are shown", d.has("storage-"), false)
		contains(t, string(d.download("Download as CSV")), "account,from,to", ",stores,1,")
		d.eval(`document.forms[0].from.value = "2020-02-01", document.forms[0].to.value = "2020-02-29"`)
		d.click("Show")
		d.shows("from 2020-02-01 to 2020-02-29", "No Worker has run")

		d.open("/?search=users/ann")
		d.shows("users/ann\tacme")
		d.open("/accounts?search=acme")
		d.click("Suspend")
		d.click("Confirm")
		d.shows("acme is suspended.")
		d.snap("suspend")
		d.click("Close")
		equal(t, "it is suspended", isSuspended(), true)
		d.click("Resume")
		d.click("Confirm")
		d.shows("acme is resumed.")
		d.click("Close")
		equal(t, "it is suspended", isSuspended(), false)
		d.eval(`[...document.querySelectorAll("td a")][0].click()`)
		d.shows("These are only of the account acme", "theirs")
		equal(t, "another account's Worker is shown", d.has("stores"), false)
		d.click("Show all accounts")
		d.shows("stores")

		d.open("/accounts/" + acme.Account + "/usage")
		d.shows("namespaces\tcache-0", "namespaces\tcache-4", last.ID+"\tcache-5", "workers: none → 10", "workers: 10 → 20", "suspended: false → true")
		d.open("/accounts/%E0")
		d.shows("This page was not found")

		d.open("/accounts/" + n.API.Account + "/workers/stores")
		d.shows("Errors, by cause", "There were none")
		for _, as := range []struct {
			token string
			parts []string
		}{
			{onlyStorage.Token, []string{"cache-0"}},
			{onlyZones.Token, []string{"shop.ann.test\tpending", "_cf-custom-hostname.shop.ann.test TXT"}},
			{acme.Token, []string{"theirs"}},
		} {
			d.click("Sign out")
			d.signIn(as.token)
			d.shows(as.parts...)
		}
		d.look("hostnames", "/accounts/"+acme.Account+"/hostnames", "shop.ann.test")
		d.open("/accounts/" + n.API.Account + "/usage")
		d.shows("This page is another account's")

		// The refusal of the last row's rollback is where the user is looking.
		d.resize(390)
		d.open("/accounts/" + acme.Account + "/workers/theirs/deployments")
		d.placeOf("Roll back")
		d.eval(`[...document.querySelectorAll("td button")].at(-1).click()`)
		d.placeOf("Confirm")
		cli.Run("account", "suspend", "acme")
		d.click("Confirm")
		eventually(t, "the dialog has the refusal", func() bool {
			return strings.Contains(d.eval(`document.querySelector("dialog").innerText`), "the account is suspended")
		})
		equal(t, "the dialog is on the screen", d.eval(`((box) => box.top >= 0 && box.bottom <= innerHeight && box.right <= 390)(
			document.querySelector("dialog").getBoundingClientRect())`), "true")
		cli.Run("account", "resume", "acme")
	}
}

func TestTheDashboardTellsWaitsForCodeFromWaitsForData(t *testing.T) {
	t.Parallel()
	// Under this policy a deploy starts nothing.
	c := testbed.NewCluster(t, "--policy", "home").Grow(2)
	n := c.Nodes[0]
	deployWatched(c)
	c.Deploy("front", `export default { fetch: (request, env) => env.APP.fetch(request) }`, "bindings", bindings(serviceBinding("APP", "app")))
	n.Expect("front", "done")
	n.Expect("front/arm/3600000", "done")
	d := newDashboard(t, "http://"+n.APIListen)
	d.open("/accounts/" + n.API.Account + "/workers/front")
	d.signIn(n.API.Token)
	d.shows("2 requests", "1 waited for code, for ", "1 waited for data, for ")
}

func TestTheDashboardShowsBackgroundWork(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	deployWatched(c)
	must(t, n.API.Call(t.Context(), http.MethodPut, client.ScriptPath("app")+"/schedules", []object{{"cron": "0 3 1 1 *"}}, nil))
	consume(c, "jobs", object{})
	for _, path := range []string{"arm/3600000", "order/20", "order/500"} {
		n.Expect("app/"+path, "done")
	}
	d := newDashboard(t, "http://"+n.APIListen)
	account := "/accounts/" + n.API.Account
	d.open("/")
	d.signIn(n.API.Token)
	d.look("workflow-instance", account+"/workflows/flow/order-500", "errored", `{"price":500}`, `{"total":1000}`, "failed", "RangeError: the card is declined")
	d.look("workflows", account+"/workflows", "flow\tapp\tFlow")
	d.look("workflow", account+"/workflows/flow", "order-20\tcomplete", "order-500\terrored")
	d.open(account + "/workflows/flow?status=complete")
	d.click("order-20")
	d.shows(`{"total":40}`, "charge")
	d.look("background", account+"/workers/app/background", "0 3 1 1 *\tnone yet", "Jan 1", "The first is due at", "jobs\ton time")
}
