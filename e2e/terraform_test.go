package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// Cloudflare's Terraform provider compares what it reads with what it wrote. A field that is missing, or
// that it did not ask for, is a change that never ends.
func TestTheAPIReadsBackAsTerraformNeeds(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	api := c.Nodes[0].API
	call := func(method, path string, body any) string {
		t.Helper()
		var result json.RawMessage
		must(t, api.Call(t.Context(), method, path, body, &result))
		return string(result)
	}
	lacks := func(text, field string) {
		t.Helper()
		equal(t, field+" is in "+text, strings.Contains(text, field), false)
	}
	const account = "/accounts/{account}/"
	owner := customer{Client: api, t: t}

	c.Deploy("plain", says("plain"))
	settings := call(http.MethodGet, account+"workers/scripts/plain/settings", nil)
	contains(t, settings, `"placement":{"region":null}`, `"usage_model":"standard"`)
	lacks(settings, "observability")
	contains(t, call(http.MethodGet, account+"workers/workers/plain/versions/latest", nil), `"usage_model":"standard"`, `"bindings":[]`)
	const observability = `{"enabled":true,"head_sampling_rate":1,"logs":{"enabled":false,"head_sampling_rate":0.5}}`
	call(http.MethodPost, account+"workers/workers", object{"name": "watched", "observability": json.RawMessage(observability)})
	contains(t, call(http.MethodGet, account+"workers/workers/watched", nil), observability)

	database := account + "d1/database/" + owner.create("d1/database", object{"name": "db"})
	contains(t, call(http.MethodPut, database, object{"name": "db"}), `"read_replication":{"mode":"disabled"}`)
	contains(t, fmt.Sprint(api.Call(t.Context(), http.MethodPut, database, object{"name": "other"}, nil)), "cannot rename")

	owner.create("r2/buckets", object{"name": "files"})
	expiry := object{"condition": object{"type": "Age", "maxAge": 86400}}
	rule := object{"id": "all", "enabled": true, "conditions": object{"prefix": ""}, "deleteObjectsTransition": expiry}
	call(http.MethodPut, account+"r2/buckets/files/lifecycle", object{"rules": []object{rule}})
	contains(t, call(http.MethodGet, account+"r2/buckets/files/lifecycle", nil), `"prefix":""`)

	store := account + "secrets_store/stores/" + owner.create("secrets_store/stores", object{"name": "main"})
	contains(t, call(http.MethodGet, store, nil), `"name":"main"`)
	lacks(call(http.MethodPost, store+"/secrets", []object{{"name": "KEY", "value": "v", "scopes": []string{"workers"}}}), "comment")

	zone := "/zones/" + giveZone(t, api, api, "shop.test").ID
	contains(t, call(http.MethodPatch, zone, object{"type": "full"}), `"name":"shop.test"`)
	lacks(call(http.MethodPost, zone+"/custom_hostnames", object{"hostname": "a.shop.test", "ssl": object{"method": "http", "type": "dv"}}), "wildcard")
	putRoute := func(method, path, pattern string) string {
		return decode[struct{ ID string }](t, call(method, zone+"/workers/routes"+path, object{"pattern": pattern, "script": "plain"})).ID
	}
	id := putRoute(http.MethodPost, "", "shop.test/old/*")
	equal(t, "the ID of a route with a new pattern", putRoute(http.MethodPut, "/"+id, "shop.test/new/*"), id)
	equal(t, "another route with the old pattern has that ID", putRoute(http.MethodPost, "", "shop.test/old/*") == id, false)
	contains(t, call(http.MethodGet, zone+"/workers/routes/"+id, nil), "shop.test/new/*")

	room := object{"name": "sale", "host": "shop.test", "new_users_per_minute": 200, "total_active_users": 200,
		"turnstile_mode": "invisible", "turnstile_action": "infinite_queue"}
	contains(t, fmt.Sprint(api.Call(t.Context(), http.MethodPost, zone+"/waiting_rooms", room, nil)), "needs Turnstile")
	room["turnstile_action"] = "log"
	contains(t, call(http.MethodPost, zone+"/waiting_rooms", room), `"turnstile_mode":"invisible"`)

	// The provider destroys a Workflow before its Worker.
	c.Deploy("flows", `import { WorkflowEntrypoint } from "cloudflare:workers";
		export class Flow extends WorkflowEntrypoint { run() {} }
		export default { fetch: (_, env) => new Response(Object.keys(env).join()) }`,
		"bindings", bindings(
			object{"type": "workflow", "name": "FLOW", "workflow_name": "flow", "class_name": "Flow"},
			object{"type": "secret_text", "name": "SECRET", "text": "kept"}))
	c.Nodes[0].Expect("flows", "FLOW,SECRET")
	must(t, api.Call(t.Context(), http.MethodDelete, account+"workflows/flow", nil, nil))
	equal(t, "the Workflows", call(http.MethodGet, account+"workflows", nil), "[]")
	c.Nodes[0].Expect("flows", "SECRET")
}
