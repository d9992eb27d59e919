package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/store/dir"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// clientFrom reads the three variables that a command printed.
func clientFrom(exports string) client.Client {
	values := regexp.MustCompile(`=(\S+)`).FindAllStringSubmatch(exports, -1)
	return client.Client{BaseURL: values[0][1], Token: values[1][1], Account: values[2][1]}
}

func TestTokensAreBoundedAndAudited(t *testing.T) {
	t.Parallel()
	n := testbed.NewCluster(t).Grow(1).Nodes[0]
	cli := testbed.CLI(t, n.API)
	cli.Run("account", "create", "acme")
	deploy := func(as client.Client) error {
		return as.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(says("acme")))
	}
	ci := clientFrom(cli.Run("token", "create", "acme", "ci", "--scopes", "workers", "--expires", "90d"))
	project(t, &testbed.Node{API: ci}, "app", "", "index.js", says("acme")).Run("deploy")
	contains(t, ci.Call(t.Context(), http.MethodPost, "/accounts/{account}/d1/database", object{"name": "db"}, nil), `needs the scope "storage"`)
	reader := clientFrom(cli.Run("token", "create", "acme", "reader", "--scopes", "workers:read"))
	must(t, reader.Call(t.Context(), http.MethodGet, client.ScriptPath("app")+"/deployments", nil, nil))
	contains(t, deploy(reader), "workers:read")
	contains(t, cli.Fail("token", "create", "acme", "odd", "--scopes", "all"), "workers", "storage", "zones")
	brief := clientFrom(cli.Run("token", "create", "acme", "brief", "--expires", "2s"))
	time.Sleep(2 * time.Second)
	contains(t, deploy(brief), "expired")

	for range 3 {
		n.Expect("app.acme.localhost", "acme")
	}
	used := decode[apitypes.Usage](t, cli.Run("account", "usage", "acme", "--json"))
	equal(t, "requests", used.Counts[catalog.WorkerKey(ci.Account+"/app")].Requests, 3)
	n.Stop()
	n.Start()
	contains(t, regexp.MustCompile(`\s+`).ReplaceAllString(cli.Run("account", "usage", "acme"), " "), "has 1 Workers", "app 3 ")
	audit := cli.Run("account", "audit", "acme")
	contains(t, audit, "ci ", "127.0.0.1", "/workers/scripts/app", "POST /hearth/v1/tokens")
	equal(t, "the audit log has a secret", strings.Contains(audit, ci.Token), false)
}

func TestUsageIsOfThePeriodThatIsAskedFor(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	cli := testbed.CLI(t, n.API)
	users := createNamespace(n, t, "users")
	files, err := dir.Open(c.Store)
	must(t, err)
	for i, day := range []string{"2026-11-30", "2026-12-01", "2026-12-31", "2027-01-01"} {
		at, err := time.Parse(time.DateOnly, day)
		must(t, err)
		count := usage.Count{Requests: 1 << i, CPU: time.Second}
		earlierNode := usage.Log{Store: files}
		for meter, used := range (usage.Counts{
			catalog.KeyOf(n.API.Account, "app"):           count,
			catalog.KeyOf(n.API.Account+":"+users, "app"): count.Plus(count, 9),
			catalog.KeyOf("another", "app"):               count,
		}) {
			earlierNode.Add(meter, used)
		}
		must(t, earlierNode.Flush(t.Context(), at))
	}
	const december = "account,from,to,namespace,worker,requests,waited,errors,cpu_ms,bytes_out,object_ms,kv_reads,kv_writes,r2_reads,r2_writes," +
		"queue_sends,d1_queries,rows_read,rows_written,stored_byte_days\n" +
		"default,2026-12-01,2026-12-31,,app,6,0,0,2000,0,0,0,0,0,0,0,0,0,0,0\n" +
		"default,2026-12-01,2026-12-31,users,app,60,0,0,20000,0,0,0,0,0,0,0,0,0,0,0\n"
	equal(t, "the command's CSV", cli.Run("account", "usage", "--from", "2026-12-01", "--to", "2026-12-31", "--csv"), december)
	contains(t, cli.Run("account", "usage", "--to", "2026-12-31", "--days", "31"), "From 2026-12-01 to 2026-12-31", "users/app")
	contains(t, cli.Fail("account", "usage", "--from", "December"), "as in 2027-01-31")

	request := apiRequest(t, n, "?from=2026-12-01&days=31&format=csv")
	request.URL.Path = "/hearth/v1/accounts/default/usage"
	equal(t, "the API's CSV", testbed.Send(http.DefaultClient, request).Body, december)
}

func TestEachOperatorHasATokenOfTheirOwn(t *testing.T) {
	t.Parallel()
	n := testbed.NewCluster(t).Grow(1).Nodes[0]
	cli := testbed.CLI(t, n.API)
	ann := testbed.CLI(t, clientFrom(cli.Run("token", "operator", "ann@example.com", "--expires", "90d")))
	acme := testbed.CLI(t, clientFrom(ann.Run("account", "create", "acme")))
	contains(t, cli.Run("account", "audit", "acme"), "ann@example.com", "POST /hearth/v1/accounts")

	contains(t, acme.Fail("token", "operator", "mallory"), "needs an operator's token")
	contains(t, ann.Fail("token", "operator", "ann2"), "only the cluster's token")
	contains(t, cli.Fail("token", "operator", "Ann@example.com"), "already")
	contains(t, cli.Fail("token", "operator", "operator"), "already")
	contains(t, cli.Fail("token", "operator", "ann smith"), "use letters")

	contains(t, n.API.Call(t.Context(), http.MethodPost, "/hearth/v1/operators", object{"name": "bo", "scopes": []string{"zones"}}, nil), "reaches everything")

	// A start finds the cluster's token among the others.
	n.Stop()
	n.Start()
	ids := map[string]string{}
	for _, token := range decode[[]catalog.Token](t, ann.Run("token", "list", "--json")) {
		ids[token.Name] = token.ID
	}
	contains(t, ann.Fail("token", "revoke", ids["operator"]), "cannot be revoked")
	cli.Run("token", "revoke", ids["ann@example.com"])
	contains(t, ann.Fail("account", "list"), "does not know the API token")
	acme.Run("account", "usage")
}

func TestQuotas(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--memory", "1GiB").Grow(1)
	n := c.Nodes[0]
	cli := testbed.CLI(t, n.API)
	acme := clientFrom(cli.Run("account", "create", "acme"))
	contains(t, cli.Run("account", "quota", "acme", "--workers", "3", "--memory-share", "10"), "3 Workers, 10% of memory")
	const heavy = `const held = new Uint8Array(60 << 20).fill(1); export default { fetch: () => new Response("" + held[7]) }`
	deploy := func(i int) error {
		return acme.Deploy(t.Context(), fmt.Sprint("w", i), testbed.Metadata(), testbed.Module(heavy))
	}
	c.Deploy("neighbour", heavy)
	n.Expect("neighbour", "1")
	for i := range 3 {
		must(t, deploy(i))
		n.Expect(fmt.Sprint("w", i, ".acme.localhost"), "1")
	}
	contains(t, deploy(3), "quota")
	must(t, deploy(0))
	running := func(worker string) int { return c.Instances(worker) - c.Frozen(worker) }
	eventually(t, "the account keeps to its share", func() bool { return running("w0")+running("w1")+running("w2") <= 1 })
	equal(t, "its neighbour's running instances", running("neighbour"), 1)

	deployStored(c)
	put := func(name string) int {
		return n.Do(http.MethodPut, "app/stream/"+name, strings.NewReader(strings.Repeat("x", 3<<20))).Status
	}
	equal(t, "with no quota", put("first"), http.StatusOK)
	contains(t, cli.Run("account", "quota", n.API.Account, "--storage", "2MiB"), "which it is over")
	equal(t, "over the quota", put("second"), http.StatusInternalServerError)
	equal(t, "what it has", len(n.Get("app/stream/first").Body), 3<<20)
	cli.Run("account", "quota", n.API.Account, "--storage", "0")
	equal(t, "with the quota lifted", put("second"), http.StatusOK)
}
