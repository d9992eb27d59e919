package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func expectSuspended(t *testing.T, c *testbed.Cluster, url string) {
	t.Helper()
	for _, n := range c.Nodes {
		reply := n.Get(url)
		equal(t, url+" at "+n.Name, reply.Status, http.StatusServiceUnavailable)
		contains(t, reply.Body, "suspended")
	}
}

func TestASuspendedAccountServesNothingAndKeepsItsData(t *testing.T) {
	t.Parallel()
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=3600")
		fmt.Fprint(w, "origin")
	}))
	defer origin.Close()
	c := testbed.NewCluster(t, "--allow-outbound", "127.0.0.1/32").Grow(2)
	n := c.Nodes[0]
	cli := testbed.CLI(t, n.API)
	c.DeployStores()
	n.Do(http.MethodPut, "stores/upload?key=photo", strings.NewReader("pixels"))
	zone := addZone(t, c, "example.com", apitypes.ZoneSettings{Origin: origin.URL})
	create(c, "r2/buckets/loads/domains/custom", object{"domain": "files.example.com", "zoneId": zone.ID, "enabled": true})
	owner := clientFrom(cli.Run("token", "create", "default", "owner"))
	presigned := presign(t, testbed.AccessKey(t, owner), http.MethodGet, "http://"+owner.Account+".r2.localhost/loads/photo", time.Now())
	presigned = strings.TrimPrefix(presigned, "http://")
	answers := map[string]string{"stores/download?key=photo": "pixels", "files.example.com/photo": "pixels", "example.com/a.css": "origin"}
	expectServed := func() {
		for url, body := range answers {
			n.Expect(url, body)
		}
		n.Expect(presigned, "pixels")
		must(t, owner.Call(t.Context(), http.MethodGet, client.ScriptPath("stores")+"/deployments", nil, nil))
	}
	expectServed()
	acme := clientFrom(cli.Run("account", "create", "acme"))
	must(t, acme.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(says("acme"))))
	contains(t, testbed.CLI(t, acme).Fail("account", "suspend", "default"), "needs an operator's token")
	contains(t, cli.Fail("account", "suspend", "default", "--worker", ""), "as in users/ann")

	c.Deploy("socket", `export default { fetch() {
		const [client, server] = Object.values(new WebSocketPair());
		server.accept();
		server.addEventListener("message", (event) => server.send(event.data));
		return new Response(null, { status: 101, webSocket: client });
	} }`)
	socket := openSocket(t, n, "socket", "/")

	cli.Run("account", "suspend", "default")
	eventually(t, "the WebSocket is cut", func() bool {
		_, err := exchange(socket, "hello")
		return err != nil
	})
	for url := range answers {
		expectSuspended(t, c, url)
	}
	contains(t, n.Get(presigned).Body, "AccountProblem")
	contains(t, owner.Deploy(t.Context(), "other", testbed.Metadata(), testbed.Module(says(""))), "the account is suspended")
	contains(t, testbed.CLI(t, owner).Fail("account", "resume", "default"), "needs an operator's token")
	n.Expect("app.acme.localhost", "acme")
	eventually(t, "only acme's Worker takes memory", func() bool {
		for _, node := range c.Describe() {
			for _, resident := range node.Workers {
				if resident.Worker.Account() != acme.Account {
					return false
				}
			}
		}
		return true
	})

	cli.Run("account", "resume", "default")
	expectServed()
	contains(t, cli.Run("account", "audit", "default"), "PUT /hearth/v1/accounts/default/suspension", "DELETE /hearth/v1/accounts/default/suspension")
}

func TestASuspendedAccountsWorkWaitsAndThenCatchesUp(t *testing.T) {
	withLedger(t, nil, func(t *testing.T, c *testbed.Cluster, l *ledger) {
		n := c.Grow(2).Nodes[0]
		cli := testbed.CLI(t, n.API)
		l.deploy(c)
		consumeOnce(c, nil)
		const notice = 20 * time.Second
		var later []string
		for _, kind := range []string{"alarm", "message", "step"} {
			l.begin(n, job{Kind: kind, ID: "cut-" + kind, Lasting: 15_000})
			l.awaitStart("cut-" + kind)
		}
		for _, kind := range []string{"alarm", "message", "step"} {
			l.begin(n, job{Kind: kind, ID: "later-" + kind, After: notice.Milliseconds()})
			later = append(later, "later-"+kind)
		}
		at, cron := nextMinute(notice)
		setCrons(t, n.API, "work", cron)
		later = append(later, l.expectTick("work", cron, at))

		l.during(func() {
			cli.Run("account", "suspend", "default")
			// Nothing can tell when work would have started but the time that it was due.
			time.Sleep(time.Until(at) + 5*time.Second)
			for _, id := range later {
				equal(t, "the starts of "+id, len(l.piece(id).starts), 0)
			}
			cli.Run("account", "resume", "default")
		})
		l.expectWhole(time.Minute)
	})
}

// remembersItsAlarm sets an alarm at /arm, and answers with when that rang.
const remembersItsAlarm = `import { DurableObject } from "cloudflare:workers";
	export class Bell extends DurableObject {
		arm() { return this.ctx.storage.setAlarm(Date.now() + 10_000) }
		alarm() { return this.ctx.storage.put("rang", Date.now()) }
		rang() { return this.ctx.storage.get("rang") }
	}
	export default { async fetch(request, env) {
		const bell = env.BELLS.getByName("a");
		if (request.url.endsWith("/arm")) await bell.arm();
		return new Response(String(await bell.rang() ?? 0));
	} }`

func TestAPlatformSuspendsOneUserWorker(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	n := c.Nodes[0]
	cli := testbed.CLI(t, n.API)
	createNamespace(n, t, "users")
	bells := bindings(object{"type": "durable_object_namespace", "name": "BELLS", "class_name": "Bell"})
	deployUser(c, "users", "ann", remembersItsAlarm, "bindings", bells, "migrations", object{"new_tag": "v1", "new_sqlite_classes": []string{"Bell"}})
	deployUser(c, "users", "bo", says("bo"))
	c.Deploy("front", `export default { fetch: (request, env) => env.USERS.get(new URL(request.url).pathname.split("/")[1])
		.fetch(request).catch((error) => new Response(error.message, { status: 503 })) }`,
		"bindings", bindings(object{"type": "dispatch_namespace", "name": "USERS", "namespace": "users"}))
	platform := testbed.CLI(t, clientFrom(cli.Run("token", "create", "default", "platform")))
	ann := clientFrom(cli.Run("token", "create", "default", "ann", "--workers", "users/ann"))
	acme := testbed.CLI(t, clientFrom(cli.Run("account", "create", "acme")))
	contains(t, acme.Fail("account", "suspend", "default", "--worker", "users/ann"), "is for the account acme")
	contains(t, platform.Fail("account", "suspend", "default", "--worker", "users/nobody"), "no Worker")

	n.Expect("front/ann/arm", "0")
	due := time.Now().Add(10 * time.Second)
	platform.Run("account", "suspend", "default", "--worker", "users/ann")
	expectSuspended(t, c, "front/ann")
	equal(t, "how the error begins", strings.HasPrefix(n.Get("front/ann").Body, "This service is suspended"), true)
	n.Expect("front/bo", "bo")
	contains(t, acme.Fail("account", "resume", "default", "--worker", "users/ann"), "is for the account acme")
	contains(t, testbed.CLI(t, ann).Fail("account", "resume", "default", "--worker", "users/ann"), "only for the Workers")
	contains(t, ann.Call(t.Context(), http.MethodDelete, namespaces+"/users/scripts/ann?force=true", nil, nil), "the Worker is suspended")
	deployUser(c, "users", "ann", remembersItsAlarm+"\n// The next version.", "bindings", bells)
	expectSuspended(t, c, "front/ann")
	time.Sleep(time.Until(due) + 3*time.Second)

	resumed := time.Now()
	platform.Run("account", "resume", "default", "--worker", "users/ann")
	eventually(t, "the alarm rings", func() bool { return n.Get("front/ann").Body != "0" })
	equal(t, "it rang after the resumption", decode[int64](t, n.Get("front/ann").Body) >= resumed.UnixMilli(), true)
}
