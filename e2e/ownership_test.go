package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"regexp"
	"testing"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

var namedRecord = regexp.MustCompile(`the name (\S+) and the value (\w+)`)

func TestATenantGetsAHostnameOnlyByProofOrFromTheOperator(t *testing.T) {
	t.Parallel()
	dns := testbed.StartDNS(t)
	c := testbed.NewCluster(t, "--dns-resolver", dns.Address).Grow(2)
	hearth := testbed.CLI(t, c.Nodes[0].API)
	tenant := func(name string) client.Client {
		api := clientFrom(hearth.Run("account", "create", name))
		must(t, api.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(says(name))))
		must(t, api.Call(t.Context(), http.MethodPost, "/accounts/{account}/r2/buckets", object{"name": "files"}, nil))
		return api
	}
	acme := tenant("acme")
	rival := tenant("rival")
	expect := func(url, want string) {
		t.Helper()
		for _, n := range c.Nodes {
			reply := n.Get(url)
			if want == "" {
				equal(t, url, reply.Status, http.StatusNotFound)
			} else {
				equal(t, url, reply.Body, want)
			}
		}
	}
	addBucketDomain := func(api client.Client, host string) error {
		return api.Call(t.Context(), http.MethodPost, "/accounts/{account}/r2/buckets/files/domains/custom", object{"domain": host, "enabled": true}, nil)
	}
	everyWayIsRefused := func(api client.Client, why string) {
		t.Helper()
		contains(t, setRoutes(t, api, "app", "*acme-shop.test/*"), why)
		contains(t, api.Call(t.Context(), http.MethodPost, "/zones", object{"name": "acme-shop.test"}, nil), why)
		contains(t, api.Call(t.Context(), http.MethodPut, "/accounts/{account}/workers/domains", object{"hostname": "www.acme-shop.test", "service": "app"}, nil), why)
		contains(t, addBucketDomain(api, "files.acme-shop.test"), why)
	}
	everyWayIsRefused(rival, "_hearth-challenge.acme-shop.test")
	expect("acme-shop.test", "")

	site := project(t, &testbed.Node{API: acme}, "app", `"routes": ["*acme-shop.test/*"]`, "index.js", says("acme"))
	record := namedRecord.FindStringSubmatch(site.Fail("deploy"))
	dns.Add(record[1] + ". TXT " + record[2])
	everyWayIsRefused(rival, "prove that it is yours")
	site.Run("deploy")
	expect("www.acme-shop.test", "acme")
	everyWayIsRefused(rival, "another account")

	// The record is needed only once.
	dns.Clear(record[1])
	site.Run("deploy")
	must(t, acme.Call(t.Context(), http.MethodPost, "/zones", object{"name": "eu.acme-shop.test"}, nil))
	must(t, addBucketDomain(acme, "files.acme-shop.test"))
	testbed.CLI(t, acme).Run("room", "create", "sale", "eu.acme-shop.test/sale", "--total-active-users", "1", "--queue-all")
	hearth.Run("zone", "add", "acme.test", "--account", "acme")
	must(t, setRoutes(t, acme, "app", "*acme-shop.test/*", "eu.acme-shop.test/*", "acme.test/*"))

	contains(t, hearth.Fail("zone", "add", "acme-shop.test", "--account", "rival"), "hearth zone move")
	contains(t, hearth.Fail("zone", "move", "eu.acme-shop.test", "rival"), "within the zone acme-shop.test")
	hearth.Run("zone", "move", "acme-shop.test", "rival")
	for _, url := range []string{"acme-shop.test", "eu.acme-shop.test/sale", "files.acme-shop.test"} {
		expect(url, "")
	}
	expect("acme.test", "acme")
	everyWayIsRefused(acme, "another account")
	must(t, setRoutes(t, rival, "app", "*acme-shop.test/*", "eu.acme-shop.test/*"))
	must(t, addBucketDomain(rival, "files.acme-shop.test"))
	expect("eu.acme-shop.test/sale", "rival")

	contains(t, hearth.Fail("zone", "remove", "acme-shop.test"), "--force")
	hearth.Run("zone", "remove", "acme-shop.test", "--force")
	expect("eu.acme-shop.test", "")
	everyWayIsRefused(rival, "prove that it is yours")

	c.Deploy("own", says("the first account"))
	must(t, setRoutes(t, c.Nodes[0].API, "own", "acme-shop.test/*"))
	expect("acme-shop.test", "the first account")
	contains(t, hearth.Run("store", "check", c.Store), "No damage")
}

func TestATokenForOneWorkerAddsOnlyWhatItsScopesAllow(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	vault := create(c, "secrets_store/stores", object{"name": "main"})
	must(t, n.API.Call(t.Context(), http.MethodPost, "/accounts/{account}/secrets_store/stores/"+vault+"/secrets",
		[]object{{"name": "KEY", "value": "stored", "scopes": []string{"workers"}}}, nil))
	create(c, "r2/buckets", object{"name": "bucket"})
	create(c, "queues", object{"queue_name": "jobs"})
	create(c, "workers/dispatch/namespaces", object{"name": "users"})
	deployCounters(c, "counters", true)
	c.Deploy("shop", says("shop"))
	must(t, setRoutes(t, n.API, "shop", "shop.test/*"))
	own := object{"type": "kv_namespace", "name": "OWN", "namespace_id": create(c, "storage/kv/namespaces", object{"title": "blog"})}
	asReader := object{"type": "service", "name": "SHOP", "service": "shop", "props": object{"role": "reader"}}
	c.Deploy("blog", says("blog"), "bindings", bindings(own, asReader))
	must(t, setRoutes(t, n.API, "blog", "shop.test/blog*"))

	limited := clientFrom(hearth.Run("token", "create", "default", "blog", "--workers", "blog"))
	deploy := func(as client.Client, more ...object) error {
		metadata := testbed.Metadata("bindings", append(bindings(own, asReader), more...))
		return as.Deploy(t.Context(), "blog", metadata, testbed.Module(says("changed")))
	}
	stored := []object{
		{"type": "secrets_store_secret", "name": "NEW", "store_id": vault, "secret_name": "KEY"},
		{"type": "kv_namespace", "name": "NEW", "namespace_id": create(c, "storage/kv/namespaces", object{"title": "shop"})},
		{"type": "d1", "name": "NEW", "id": create(c, "d1/database", object{"name": "db"})},
		{"type": "r2_bucket", "name": "NEW", "bucket_name": "bucket"},
		{"type": "queue", "name": "NEW", "queue_name": "jobs"},
		{"type": "ratelimit", "name": "NEW", "namespace_id": "1", "simple": object{"limit": 2, "period": 60}},
	}
	others := []object{
		{"type": "service", "name": "NEW", "service": "counters"},
		{"type": "service", "name": "NEW", "service": "shop", "props": object{"role": "admin"}},
		{"type": "durable_object_namespace", "name": "NEW", "class_name": "Counter", "script_name": "counters"},
		{"type": "dispatch_namespace", "name": "NEW", "namespace": "users"},
	}
	for _, binding := range append(others, stored...) {
		contains(t, deploy(limited, binding), `the binding "NEW" is new`)
	}
	tailed := testbed.Metadata("tail_consumers", []object{{"service": "shop"}})
	contains(t, limited.Deploy(t.Context(), "blog", tailed, testbed.Module(says(""))), `the tail consumer "shop" is new`)
	contains(t, setRoutes(t, limited, "blog", "shop.test/blog*", "shop.test/login*"), "the route shop.test/login* is new")
	domain := object{"origins": []object{{"hostname": "login.shop.test"}}}
	contains(t, limited.Call(t.Context(), http.MethodPut, client.ScriptPath("blog")+"/domains/records", domain, nil), "login.shop.test is new")
	n.Expect("shop.test/login", "shop")

	project(t, &testbed.Node{API: limited}, "blog", fmt.Sprintf(`"routes": ["shop.test/blog*"], "vars": {"NEW": "free"},
		"kv_namespaces": [{"binding": "RENAMED", "id": %q}], "services": [{"binding": "SHOP", "service": "shop", "props": {"role": "reader"}}]`,
		own["namespace_id"]), "index.js", says("by wrangler")).Run("deploy")
	n.Expect("shop.test/blog", "by wrangler")

	wider := clientFrom(hearth.Run("token", "create", "default", "wider", "--workers", "blog", "--scopes", "workers,storage,zones"))
	for _, binding := range others {
		contains(t, deploy(wider, binding), `the binding "NEW" is new`)
	}
	for _, binding := range stored {
		must(t, deploy(wider, binding))
	}
	must(t, setRoutes(t, wider, "blog", "shop.test/news*"))

	// A remote session takes nothing from the one before it.
	session := func(as client.Client, worker string, binding object) string {
		module := testbed.Module(showsItsSecret)
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		metadata, _ := json.Marshal(testbed.Metadata("main_module", module.Name, "bindings", bindings(binding)))
		must(t, form.WriteField("metadata", string(metadata)))
		part, err := form.CreatePart(textproto.MIMEHeader{
			"Content-Disposition": {multipart.FileContentDisposition(module.Name, module.Name)}, "Content-Type": {module.Type},
		})
		must(t, err)
		_, err = part.Write(module.Data)
		must(t, errors.Join(err, form.Close()))
		request, err := http.NewRequest(http.MethodPost, as.BaseURL+"/accounts/"+as.Account+"/workers/scripts/"+worker+"/edge-preview", &body)
		must(t, err)
		request.Header = http.Header{"Authorization": {"Bearer " + as.Token}, "Content-Type": {form.FormDataContentType()}}
		return testbed.Send(http.DefaultClient, request).Body
	}
	contains(t, session(n.API, "shop", withSecret("sealed")[0]), "preview_token")
	contains(t, session(limited, "blog", object{"type": "inherit", "name": "WORD"}), "no binding of that name")

	// A rollback must not bring back a binding that was taken away.
	must(t, deploy(wider))
	rollback := project(t, &testbed.Node{API: limited}, "blog", "", "index.js", says(""))
	contains(t, rollback.Fail("rollback", "--yes"), `the binding "NEW" is new`)
}
