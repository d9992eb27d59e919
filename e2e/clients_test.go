package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/cloudflare/cloudflare-go/v7/d1"
	"github.com/cloudflare/cloudflare-go/v7/kv"
	"github.com/cloudflare/cloudflare-go/v7/option"
	"github.com/cloudflare/cloudflare-go/v7/queues"
	"github.com/cloudflare/cloudflare-go/v7/r2"
	"github.com/cloudflare/cloudflare-go/v7/shared"
	"github.com/cloudflare/cloudflare-go/v7/workers"
	platforms "github.com/cloudflare/cloudflare-go/v7/workers_for_platforms"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestCloudflaresJavaScriptClients(t *testing.T) {
	t.Parallel()
	for _, major := range []string{"5", "7"} {
		t.Run(major, func(t *testing.T) {
			t.Parallel()
			c := homeAndForward(t)
			node := exec.Command("node", "--test", "--test-reporter=tap", "sdk.test.js")
			node.Dir = testbed.Root("e2e", "testdata", "clients")
			node.Env = append(testbed.Variables(c.Nodes[1].API), "SDK="+major, "VISITORS="+c.Nodes[0].Listen+","+c.Nodes[1].Listen)
			said, _ := node.CombinedOutput()
			contains(t, string(said), "# pass 10\n", "# fail 0\n")
		})
	}
}

// namedFile is a module, as the Go client wants one.
type namedFile struct{ io.Reader }

func (namedFile) Filename() string    { return "lib/a.mjs" }
func (namedFile) ContentType() string { return client.ESModule }

// set fills in one of the Go client's fields.
func set[Field, T any](field *Field, value T) { *field = fieldsLike[T](*field)(value) }

func TestCloudflaresGoClient(t *testing.T) {
	t.Parallel()
	c := homeAndForward(t)
	api := c.Nodes[1].API
	ctx := t.Context()
	options := []option.RequestOption{option.WithBaseURL(api.BaseURL), option.WithAPIToken(api.Token), option.WithMaxRetries(0)}
	text := fieldsLike[string](kv.NamespaceNewParams{}.Title)
	number := fieldsLike[int64](workers.ScriptUpdateParamsMetadataLimits{}.CPUMs)
	account := text(api.Account)
	expect := func(url, body string) {
		t.Helper()
		for _, n := range c.Nodes {
			n.Expect(url, body)
		}
	}
	files := func(code string) []io.Reader { return []io.Reader{namedFile{strings.NewReader(code)}} }

	namespaces := kv.NewNamespaceService(options...)
	notes, err := namespaces.New(ctx, kv.NamespaceNewParams{AccountID: account, Title: text("notes")})
	must(t, err)
	pair := kv.NamespaceValueUpdateParams{AccountID: account}
	set(&pair.Value, kv.NamespaceValueUpdateParamsValueUnion(shared.UnionString("hello")))
	set(&pair.Metadata, any(object{"owner": "bob"}))
	_, err = namespaces.Values.Update(ctx, notes.ID, "a key", pair)
	must(t, err)

	w := workers.NewWorkerService(options...)
	script := workers.ScriptUpdateParams{AccountID: account}
	metadata := workers.ScriptUpdateParamsMetadata{MainModule: text("lib/a.mjs"), CompatibilityDate: text(testbed.Date)}
	binding := workers.ScriptUpdateParamsMetadataBinding{Name: text("KV"), NamespaceID: text(notes.ID)}
	set(&binding.Type, workers.ScriptUpdateParamsMetadataBindingsTypeKVNamespace)
	set(&metadata.Bindings, []workers.ScriptUpdateParamsMetadataBindingUnion{binding})
	set(&script.Metadata, metadata)
	set(&script.Files, files(`export default { async fetch(request, env) {
		const { value, metadata } = await env.KV.getWithMetadata("a key");
		return new Response(value + " " + metadata.owner);
	} }`))
	_, err = w.Scripts.Update(ctx, "app", script)
	must(t, err)
	source, err := w.Scripts.Get(ctx, "app", workers.ScriptGetParams{AccountID: account})
	must(t, err)
	contains(t, *source, "lib/a.mjs", "getWithMetadata")
	domain, err := w.Domains.Update(ctx, workers.DomainUpdateParams{AccountID: account, Hostname: text("www.shop.test"), Service: text("app")})
	must(t, err)
	zone := text(domain.ZoneID)
	route, err := w.Routes.New(ctx, workers.RouteNewParams{ZoneID: zone, Pattern: text("shop.test/*"), Script: text("app")})
	must(t, err)
	expect("www.shop.test", "hello bob")
	expect("shop.test", "hello bob")

	version := workers.ScriptVersionNewParams{AccountID: account}
	set(&version.Metadata, workers.ScriptVersionNewParamsMetadata{MainModule: text("lib/a.mjs")})
	set(&version.Files, files(says("second")))
	second, err := w.Scripts.Versions.New(ctx, "app", version)
	must(t, err)
	must(t, api.Call(ctx, http.MethodPost, "/accounts/"+api.Account+"/workers/scripts/app/deployments",
		object{"versions": []object{{"version_id": second.ID, "percentage": 100}}}, nil))
	expect("shop.test", "second")
	content := workers.ScriptContentUpdateParams{AccountID: account}
	set(&content.Metadata, workers.ScriptContentUpdateParamsMetadata{MainModule: text("lib/a.mjs")})
	set(&content.Files, files(says("third")))
	_, err = w.Scripts.Content.Update(ctx, "app", content)
	must(t, err)
	expect("shop.test", "third")
	var limits workers.ScriptScriptAndVersionSettingEditParamsSettings
	set(&limits.Limits, workers.ScriptScriptAndVersionSettingEditParamsSettingsLimits{CPUMs: number(70)})
	change := workers.ScriptScriptAndVersionSettingEditParams{AccountID: account}
	set(&change.Settings, limits)
	settings, err := w.Scripts.ScriptAndVersionSettings.Edit(ctx, "app", change)
	must(t, err)
	equal(t, "the limit", settings.Limits.CPUMs, 70)

	dispatch := platforms.NewDispatchNamespaceService(options...)
	_, err = dispatch.New(ctx, platforms.DispatchNamespaceNewParams{AccountID: account, Name: text("customers")})
	must(t, err)
	user := platforms.DispatchNamespaceScriptUpdateParams{AccountID: account}
	set(&user.Metadata, platforms.DispatchNamespaceScriptUpdateParamsMetadata{MainModule: text("lib/a.mjs")})
	set(&user.Files, files(says("a user's")))
	uploaded, err := dispatch.Scripts.Update(ctx, "customers", "one", user)
	must(t, err)
	equal(t, "the user Worker", uploaded.ID, "one")

	databases := d1.NewDatabaseService(options...)
	database, err := databases.New(ctx, d1.DatabaseNewParams{AccountID: account, Name: text("shop")})
	must(t, err)
	rows, err := databases.Query(ctx, database.UUID, d1.DatabaseQueryParams{AccountID: account, Body: d1.DatabaseQueryParamsBody{Sql: text("SELECT 7 AS n")}})
	must(t, err)
	equal(t, "the rows", fmt.Sprint(rows.Result[0].Results), "[map[n:7]]")
	buckets := r2.NewBucketService(options...)
	_, err = buckets.New(ctx, r2.BucketNewParams{AccountID: account, Name: text("files")})
	must(t, err)
	jobs := queues.NewQueueService(options...)
	queue, err := jobs.New(ctx, queues.QueueNewParams{AccountID: account, QueueName: text("jobs")})
	must(t, err)

	deleted := func(_ any, err error) {
		t.Helper()
		must(t, err)
	}
	deleted(jobs.Delete(ctx, queue.QueueID, queues.QueueDeleteParams{AccountID: account}))
	deleted(buckets.Delete(ctx, "files", r2.BucketDeleteParams{AccountID: account}))
	deleted(databases.Delete(ctx, database.UUID, d1.DatabaseDeleteParams{AccountID: account}))
	deleted(dispatch.Scripts.Delete(ctx, "customers", "one", platforms.DispatchNamespaceScriptDeleteParams{AccountID: account}))
	deleted(w.Routes.Delete(ctx, route.ID, workers.RouteDeleteParams{ZoneID: zone}))
	deleted(w.Domains.Delete(ctx, domain.ID, workers.DomainDeleteParams{AccountID: account}))
	deleted(w.Scripts.Delete(ctx, "app", workers.ScriptDeleteParams{AccountID: account}))
	deleted(namespaces.Delete(ctx, notes.ID, kv.NamespaceDeleteParams{AccountID: account}))
	left, err := w.Scripts.List(ctx, workers.ScriptListParams{AccountID: account})
	must(t, err)
	equal(t, "Workers left", len(left.Result), 0)
}

// sendForm takes parts as their Content-Disposition's parameters, their type and their content.
func sendForm(t *testing.T, api client.Client, method, path string, parts ...[3]string) testbed.Reply {
	var body strings.Builder
	for _, part := range parts {
		fmt.Fprintf(&body, "--b\r\nContent-Disposition: form-data; %s\r\n", part[0])
		if part[1] != "" {
			fmt.Fprintf(&body, "Content-Type: %s\r\n", part[1])
		}
		fmt.Fprintf(&body, "\r\n%s\r\n", part[2])
	}
	req, err := http.NewRequest(method, api.BaseURL+"/accounts/"+api.Account+path, strings.NewReader(body.String()+"--b--\r\n"))
	must(t, err)
	req.Header.Set("Authorization", "Bearer "+api.Token)
	req.Header.Set("Content-Type", "multipart/form-data; boundary=b")
	return testbed.Send(testbed.Visitor, req)
}

func TestEveryFormRefusesAFieldThatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	c := homeAndForward(t)
	api := c.Nodes[1].API
	var notes struct{ ID string }
	inOwnAccount(t, c.Nodes[0], http.MethodPost, "/storage/kv/namespaces", object{"title": "notes"}, &notes)
	upload := [][3]string{{`name="metadata"`, "", `{"main_module": "a.mjs"}`}, {`name="script"; filename="a.mjs"`, client.ESModule, says("by its filename")}}
	forms := []struct {
		method, path string
		parts        [][3]string
	}{
		{http.MethodPut, "/workers/scripts/app", upload},
		{http.MethodPut, "/workers/scripts/app/content", upload},
		{http.MethodPost, "/workers/scripts/app/versions", upload},
		{http.MethodPost, "/workers/scripts/app/edge-preview", upload},
		{http.MethodPatch, "/workers/scripts/app/settings", [][3]string{{`name="settings[tags][]"`, "", "a"}}},
		{http.MethodPut, "/storage/kv/namespaces/" + notes.ID + "/values/key", [][3]string{{`name="value"`, "", "hello"}}},
	}
	for _, form := range forms {
		refused := sendForm(t, api, form.method, form.path, append(form.parts, [3]string{`name="stray"`, "", "x"})...)
		equal(t, form.path+" with a stray field", refused.Status, http.StatusBadRequest)
		contains(t, refused.Body, `the form field \"stray\"`)
		contains(t, sendForm(t, api, form.method, form.path, form.parts...).Body, `"success":true`)
	}
	inOwnAccount(t, c.Nodes[0], http.MethodPost, "/workers/scripts/app/subdomain", object{"enabled": true}, nil)
	for _, n := range c.Nodes {
		n.Expect("app", "by its filename")
	}

	var session struct{ JWT string }
	inOwnAccount(t, c.Nodes[0], http.MethodPost, "/workers/scripts/app/assets-upload-session", object{"manifest": object{"/a": object{"hash": "h", "size": 1}}}, &session)
	api.Token = session.JWT
	contains(t, sendForm(t, api, http.MethodPost, "/workers/assets/upload", [3]string{`name="stray"`, "", "x"}).Body, `the form field \"stray\"`)
}
