package e2e

import (
	_ "embed"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cloudflare/cloudflare-go/v7/accounts"
	"github.com/cloudflare/cloudflare-go/v7/custom_hostnames"
	"github.com/cloudflare/cloudflare-go/v7/option"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

//go:embed testdata/customer.js
var customerWorker string

// customer is an account that has customer.js as "app".
type customer struct {
	client.Client
	t        *testing.T
	database string
}

func (c customer) create(path string, body any) string {
	c.t.Helper()
	var made struct{ ID, UUID string }
	must(c.t, c.Call(c.t.Context(), http.MethodPost, "/accounts/{account}/"+path, body, &made))
	return made.ID + made.UUID
}

// newCustomer deploys the app, with a mark in its code and in a variable.
func newCustomer(t *testing.T, api client.Client, mark string) customer {
	c := customer{Client: api, t: t}
	c.database = c.create("d1/database", object{"name": "db"})
	must(t, c.Call(t.Context(), http.MethodPost, "/accounts/{account}/d1/database/"+c.database+"/query", object{"sql": "CREATE TABLE notes (note)"}, nil))
	c.create("r2/buckets", object{"name": "bucket"})
	c.create("queues", object{"queue_name": "jobs"})
	metadata := testbed.Metadata("observability", object{"enabled": true}, "migrations", object{"new_tag": "v1", "new_sqlite_classes": []string{"Notes"}},
		"bindings", bindings(
			object{"type": "kv_namespace", "name": "KV", "namespace_id": c.create("storage/kv/namespaces", object{"title": "kv"})},
			object{"type": "d1", "name": "DB", "id": c.database},
			object{"type": "r2_bucket", "name": "R2", "bucket_name": "bucket"},
			object{"type": "queue", "name": "QUEUE", "queue_name": "jobs"},
			object{"type": "durable_object_namespace", "name": "NOTES", "class_name": "Notes"},
			object{"type": "plain_text", "name": "MARK", "text": mark}))
	must(t, c.Deploy(t.Context(), "app", metadata, testbed.Module(customerWorker+"// "+mark)))
	return c
}

func usageOf(t *testing.T, operator client.Client, account string) (used apitypes.Usage) {
	t.Helper()
	must(t, operator.Call(t.Context(), http.MethodGet, "/hearth/v1/accounts/"+account+"/usage?days=2", nil, &used))
	return used
}

// signUp makes an account and a token for it, with Cloudflare's client.
func signUp(t *testing.T, operator client.Client, name string) client.Client {
	service := accounts.NewAccountService(option.WithBaseURL(operator.BaseURL), option.WithAPIToken(operator.Token), option.WithMaxRetries(0))
	text := fieldsLike[string](accounts.AccountNewParams{}.Name)
	account, err := service.New(t.Context(), accounts.AccountNewParams{Name: text(name)})
	must(t, err)
	groups, err := service.Tokens.PermissionGroups.List(t.Context(), accounts.TokenPermissionGroupListParams{AccountID: text(account.ID)})
	must(t, err)
	var all []object
	for _, group := range groups.Result {
		all = append(all, object{"id": group.ID})
	}
	policy := object{"effect": "allow", "permission_groups": all, "resources": object{"com.cloudflare.api.account." + account.ID: "*"}}
	token, err := service.Tokens.New(t.Context(), accounts.TokenNewParams{AccountID: text(account.ID), Name: text("app")}, option.WithJSONSet("policies", []object{policy}))
	must(t, err)
	return client.Client{BaseURL: operator.BaseURL, Token: token.Value, Account: account.ID}
}

func TestACustomersWholeLife(t *testing.T) {
	t.Parallel()
	dns := testbed.StartDNS(t, "*.acme-app A 127.0.0.1")
	c, ca := withPebble(t, dns, 3)
	operator := c.Nodes[1].API
	admin := func(method, path string, out any) {
		t.Helper()
		must(t, operator.Call(t.Context(), method, path, nil, out))
	}
	const mark = "the-customers-own"
	acme := newCustomer(t, signUp(t, operator, "acme"), mark)
	neighbour := newCustomer(t, signUp(t, operator, "neighbour"), "another")
	must(t, acme.Deploy(t.Context(), "old", testbed.Metadata(), testbed.Module(says(mark))))
	must(t, acme.Call(t.Context(), http.MethodDelete, client.ScriptPath("old"), nil, nil))
	for _, tenant := range []customer{acme, neighbour} {
		must(t, tenant.Deploy(t.Context(), "template", testbed.Metadata(), testbed.Module(says("the same code"))))
	}

	zone := giveZone(t, operator, acme.Client, "acme-app.test")
	must(t, zone.call(http.MethodPost, "/workers/routes", object{"pattern": "*/*", "script": "app"}, nil))
	params := custom_hostnames.CustomHostnameNewParams{}
	set(&params.ZoneID, zone.ID)
	set(&params.Hostname, "www.acme.test")
	set(&params.CustomMetadata, map[string]string{"plan": mark})
	added, err := custom_hostnames.NewCustomHostnameService(option.WithBaseURL(acme.BaseURL), option.WithAPIToken(acme.Token)).New(t.Context(), params)
	must(t, err)
	dns.Add("www.acme.test. CNAME in.acme-app.test.")
	zone.await(customHostname{ID: added.ID}, "status=active []", "ssl=active []")

	var want usage.Count
	visit := func(i int, path string) testbed.Reply {
		reply := getURL(overTLS(c.Nodes[i%3], ca.roots), "https://www.acme.test/"+path)
		if reply.Status == http.StatusOK {
			want = want.Plus(usage.Count{Requests: 1, BytesOut: int64(len(reply.Body))}, 1)
		}
		return reply
	}
	const notes = 6
	for i := range notes {
		equal(t, "keeping", visit(i, "keep/"+mark).Body, "kept")
		want = want.Plus(usage.Count{KVWrites: 1, R2Writes: 1, QueueSends: 1, Queries: 1, RowsWritten: 1}, 1)
	}
	read := func(i int) {
		t.Helper()
		equal(t, "reading", visit(i, "read").Body, fmt.Sprint(mark, " ", notes, " ", 2000*len(mark)))
		want = want.Plus(usage.Count{KVReads: 1, R2Reads: 1, Queries: 1, RowsRead: notes}, 1)
	}
	read(0)
	c.Nodes[0].Expect("app.neighbour.workers.test/keep/another", "kept")
	expectInvoice := func() {
		t.Helper()
		got := usageOf(t, operator, acme.Account).Counts[catalog.KeyOf(acme.Account, "app")]
		if got.CPU <= 0 || got.ObjectTime < notes*50*time.Millisecond {
			t.Errorf("CPU is %v, and the objects' time %v", got.CPU, got.ObjectTime)
		}
		equal(t, "the invoice", got.Plus(usage.Count{CPU: got.CPU, ObjectTime: got.ObjectTime, Waited: got.Waited, StoredByteDays: got.StoredByteDays}, -1), want)
	}
	expectInvoice()
	if stored := usageOf(t, operator, acme.Account).Stored; stored < int64(2000*len(mark)) {
		t.Errorf("it stores only %d bytes", stored)
	}

	admin(http.MethodPut, "/hearth/v1/accounts/acme/suspension", nil)
	for i := range c.Nodes {
		equal(t, "while suspended", visit(i, "read").Status, http.StatusServiceUnavailable)
	}
	admin(http.MethodDelete, "/hearth/v1/accounts/acme/suspension", nil)
	read(1)

	eventually(t, "the logs are stored", func() bool { return strings.Contains(fmt.Sprint(filesWith(t, c.Store, mark)), "logs/") })
	contains(t, fmt.Sprint(filesWith(t, c.Store, mark)), "blobs/", "catalog/", "/objects/", "/chunks/")
	admin(http.MethodDelete, "/accounts/"+acme.Account, nil)
	contains(t, acme.Call(t.Context(), http.MethodGet, "/accounts", nil, nil), "does not know the API token")
	for _, host := range []string{"www.acme.test", "app.acme.workers.test"} {
		equal(t, host, c.Nodes[2].Get(host+"/read").Status, http.StatusNotFound)
	}
	var purge apitypes.Purge
	admin(http.MethodDelete, "/hearth/v1/deleted-accounts/acme", &purge)
	equal(t, "the purge is done", purge.Done, true)
	// The last invoice can still be made.
	expectInvoice()

	c.Nodes[2].Expect("template.neighbour.workers.test", "the same code")
	contains(t, c.Nodes[2].Get("app.neighbour.workers.test/read").Body, "another 1")
	must(t, neighbour.Deploy(t.Context(), "later", testbed.Metadata(), testbed.Module(says("after the purge"))))
	hearth := testbed.CLI(t, operator)
	contains(t, hearth.Run("account", "audit", acme.Account), "DELETE /hearth/v1/deleted-accounts/acme")
	// A node that stops writes what it has in memory.
	for _, n := range c.Nodes {
		n.Stop()
	}
	equal(t, "files with the customer's code or data", fmt.Sprint(filesWith(t, c.Store, mark)), "[]")
	equal(t, "files of the account", fmt.Sprint(filesIn(t, c.Store, acme.Account), filesIn(t, c.Store, "www.acme.test/")), "[] []")
	contains(t, hearth.Run("store", "check", c.Store), "No damage")
}

func TestADeletedAccountComesBackUntilItIsPurged(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	acme := newCustomer(t, clientFrom(hearth.Run("account", "create", "acme")), "mark")
	n.Expect("app.acme.localhost/keep/note", "kept")
	contains(t, hearth.Fail("account", "delete", "acme"), "--yes")
	contains(t, hearth.Fail("account", "delete", "default", "--yes"), "the operator's")
	contains(t, hearth.Fail("account", "purge", "acme", "--yes"), "no deleted account")
	hearth.Run("account", "delete", "acme", "--yes")
	contains(t, hearth.Run("account", "list"), "deleted, kept until")
	eventually(t, "it runs nothing", func() bool { return len(c.Describe()[0].Workers) == 0 })

	hearth.Run("account", "create", "acme")
	contains(t, hearth.Fail("account", "undelete", "acme"), "already an account")
	back := clientFrom(hearth.Run("account", "undelete", "acme", "--as", "acme2"))
	equal(t, "its ID", back.Account, acme.Account)
	n.Expect("app.acme2.localhost/read", "note 1 8000")

	contains(t, hearth.Run("account", "delete", "acme2", "--yes", "--purge"), "is purged")
	contains(t, hearth.Fail("account", "undelete", acme.Account), "no deleted account")
	n.Stop()
	n.Start()
	equal(t, "accounts", len(decode[[]catalog.Account](t, hearth.Run("account", "list", "--json"))), 2)
}

func TestAnOperatorManagesTokensByCloudflaresRoutes(t *testing.T) {
	t.Parallel()
	n := testbed.NewCluster(t).Grow(1).Nodes[0]
	acme := signUp(t, n.API, "acme")
	tokens := "/accounts/" + acme.Account + "/tokens"
	operator := func(method, path string, in, out any) error { return n.API.Call(t.Context(), method, path, in, out) }
	var listed, groups []struct{ ID string }
	must(t, operator(http.MethodGet, tokens, nil, &listed))
	must(t, operator(http.MethodGet, tokens+"/permission_groups?name="+url.QueryEscape("Workers Read"), nil, &groups))
	one := tokens + "/" + listed[0].ID
	withPolicy := func(group, resource string) object {
		return object{"name": "reader", "policies": []object{{"effect": "allow", "permission_groups": []object{{"id": group}}, "resources": object{resource: "*"}}}}
	}
	whole := "com.cloudflare.api.account." + acme.Account
	contains(t, acme.Call(t.Context(), http.MethodPost, tokens, withPolicy(groups[0].ID, whole), nil), "an operator's token")
	contains(t, operator(http.MethodPost, tokens, withPolicy("of-cloudflare", whole), nil), "no permission group")
	contains(t, operator(http.MethodPost, tokens, withPolicy(groups[0].ID, "com.cloudflare.api.account.zone.1"), nil), "no narrower")
	byAddress := withPolicy(groups[0].ID, whole)
	byAddress["condition"] = object{"request_ip": object{"in": []string{"10.0.0.0/8"}}}
	contains(t, operator(http.MethodPost, tokens, byAddress, nil), "condition.request_ip")
	contains(t, operator(http.MethodDelete, "/accounts/{account}/tokens/"+listed[0].ID, nil, nil), "no token")

	must(t, operator(http.MethodPut, one, withPolicy(groups[0].ID, whole), nil))
	list := func(api client.Client) error {
		return api.Call(t.Context(), http.MethodGet, "/accounts/{account}/workers/scripts", nil, nil)
	}
	must(t, list(acme))
	contains(t, acme.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(says(""))), "needs the scope")
	rolled := acme
	must(t, operator(http.MethodPut, one+"/value", object{}, &rolled.Token))
	contains(t, list(acme), "does not know")
	must(t, list(rolled))
	must(t, operator(http.MethodDelete, one, nil, nil))
	contains(t, list(rolled), "does not know")
}

func TestAKilledNodeHasWrittenItsUsage(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	acme := newCustomer(t, n.API, "mark")
	n.Expect("app/keep/note", "kept")
	n.Expect("app/fill/10", "ok")
	// A response that goes on is counted as it goes.
	c.Deploy("stream", `export default { fetch: () => new Response(new ReadableStream({
		start: (to) => to.enqueue(new Uint8Array(1000)), pull: () => scheduler.wait(100000) })) }`)
	stream, err := testbed.Visitor.Do(n.Request(http.MethodGet, "stream", nil))
	must(t, err)
	defer stream.Body.Close()
	eventually(t, "it is written unasked", func() bool { return len(filesWith(t, c.Store, `"bytes_out":1000`)) > 0 })
	n.Kill()
	// The day's sample of what is stored is taken again.
	for _, path := range filesIn(t, c.Store, "stored.json") {
		must(t, os.Remove(path))
	}
	n.Start()
	var counts usage.Counts
	eventually(t, "what is stored is measured", func() bool {
		counts = usageOf(t, n.API, "default").Counts
		return counts[catalog.KeyOf(acme.Account, "app")].StoredByteDays >= 10*60_000
	})
	equal(t, "requests", counts[catalog.KeyOf(acme.Account, "app")].Requests, 2)
	equal(t, "bytes of the stream", counts[catalog.KeyOf(acme.Account, "stream")].BytesOut, 1000)
	database := catalog.Resource{Account: acme.Account, Kind: catalog.KindD1, ID: acme.database}
	equal(t, "the database has its own bytes", counts[database.Meter()].StoredByteDays > 0, true)
}
