package e2e

import (
	"errors"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// tableUnder returns the rows of the table below one of the compatibility page's headings.
func tableUnder(t *testing.T, heading string) (rows []string) {
	page, err := os.ReadFile(testbed.Root("docs", "compatibility.md"))
	must(t, err)
	_, section, _ := strings.Cut(string(page), "## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, row := range regexp.MustCompile(`(?m)^\| (.*) \|$`).FindAllStringSubmatch(section, -1) {
		rows = append(rows, row[1])
	}
	equal(t, heading+" has rows", len(rows) > 1, true)
	return rows[1:]
}

func TestTheCompatibilityPageIsTrue(t *testing.T) {
	t.Parallel()
	for _, row := range tableUnder(t, "Works") {
		expectTestsExist(t, row)
	}

	c := testbed.NewCluster(t).Grow(1)
	api := c.Nodes[0].API
	const code = `import { WorkflowEntrypoint } from "cloudflare:workers"; export class Flow extends WorkflowEntrypoint {}; export default { queue() {} }`
	upload := func(pairs ...any) error {
		return api.Deploy(t.Context(), "app", testbed.Metadata(pairs...), testbed.Module(code))
	}
	call := func(method, path string, body any) error {
		return api.Call(t.Context(), method, "/accounts/"+api.Account+path, body, nil)
	}
	post := func(path string, body object) error { return call(http.MethodPost, path, body) }
	get := func(path string) error { return call(http.MethodGet, path, nil) }
	workflow := func(setting string, value any) error {
		return call(http.MethodPut, "/workflows/flow", object{"script_name": "app", "class_name": "Flow", setting: value})
	}
	must(t, errors.Join(upload(), post("/queues", object{"queue_name": "jobs"})))

	accepted := map[string][]error{
		"`placement`":                           {upload("placement", object{"mode": "smart"}), upload("placement", object{"region": "aws:us-east-1"})},
		"`code_update_strategy`, `usage_model`": {upload("code_update_strategy", object{"mode": "deferred"}, "usage_model", "standard")},
		"A D1 or R2 location": {
			post("/d1/database", object{"name": "shop", "primary_location_hint": "weur"}),
			post("/r2/buckets", object{"name": "files", "locationHint": "weur"}),
		},
		"D1 read replication":                 {call(http.MethodPatch, "/d1/database/shop", object{"read_replication": object{"mode": "auto"}})},
		"R2 storage classes":                  {post("/r2/buckets", object{"name": "cold", "storageClass": "InfrequentAccess"})},
		"`persist` in `observability.traces`": {upload("observability", object{"traces": object{"persist": true}})},
	}
	for _, row := range tableUnder(t, "Accepted, with no effect") {
		equal(t, row+" is tried", len(accepted[row]) > 0, true)
		must(t, errors.Join(accepted[row]...))
	}

	// Each row has the words that name it, with the call that is to say them.
	refused := map[string]map[string]error{
		"Experimental compatibility flags":  {"experimental": upload("compatibility_flags", []string{"experimental"})},
		"Python 3.12":                       {"Python 3.12": deployPython(c, "app", testbed.PythonMain("pass"), "compatibility_date", "2025-01-01")},
		"`cache.enabled`":                   {`"cache.enabled"`: upload("cache_options", object{"enabled": true})},
		"`logpush`":                         {`"logpush"`: upload("logpush", true)},
		"`streaming_tail_consumers`":        {`"streaming_tail_consumers"`: upload("streaming_tail_consumers", []object{{"service": "a"}})},
		"`destinations` in `observability`": {`"observability.traces.destinations"`: upload("observability", object{"traces": object{"destinations": []string{"a"}}})},
		"Containers":                        {`"containers"`: upload("containers", []object{{"class_name": "Box"}})},
		"A binding that no Worker supplies, such as `pipelines` or `mtls_certificates`": {
			`"pipelines"`:         upload("bindings", []object{{"name": "A", "type": "pipelines", "pipeline": "a"}}),
			`"mtls_certificates"`: upload("bindings", []object{{"name": "A", "type": "mtls_certificate", "certificate_id": "a"}}),
		},
		"`schedules` and `concurrency` of a Workflow": {
			`"workflows.schedules"`:   workflow("schedules", []object{{"cron": "* * * * *"}}),
			`"workflows.concurrency"`: workflow("concurrency", object{"limit": 1}),
		},
		"Jurisdictions": {`"jurisdiction"`: post("/d1/database", object{"name": "eu", "jurisdiction": "eu"})},
		"R2's locks, event notifications and Sippy": {
			"/lock": get("/r2/buckets/files/lock"), "/sippy": get("/r2/buckets/files/sippy"),
			"/event_notifications": get("/event_notifications/r2/files/configuration"),
		},
		"Pages, DNS, the WAF, Access": {
			"Worker with assets": get("/pages/projects"), "/dns_settings": get("/dns_settings"), "/rulesets": get("/rulesets"), "/access": get("/access/apps"),
		},
		"The GraphQL API": {"hearth account usage": api.Call(t.Context(), http.MethodPost, "/graphql", object{"query": "{ viewer }"}, nil)},
	}
	for _, row := range tableUnder(t, "Refused by name") {
		equal(t, row+" is tried", len(refused[row]) > 0, true)
		for words, err := range refused[row] {
			contains(t, err, words)
		}
	}
}
