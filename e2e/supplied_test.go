package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// startModelServer speaks enough of OpenAI's API to say what it was asked. A stream has a line split across writes.
func startModelServer(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var asked struct {
			Model, User string
			Stream      bool
			Input       []string
			Messages    []struct{ Content string }
		}
		switch err := json.NewDecoder(r.Body).Decode(&asked); {
		case err != nil || asked.Model == "broken":
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.URL.Path == "/v1/embeddings":
			fmt.Fprintf(w, `{"data": [{"embedding": [%d, 0.5]}]}`, len(asked.Input[0]))
		case asked.Stream:
			for _, piece := range []string{`data: {"choices": [{"del`, `ta": {"content": "a word"}}]}` + "\r\n\r\n", "data: [DONE]\n\n"} {
				fmt.Fprint(w, piece)
				_ = http.NewResponseController(w).Flush()
			}
		default:
			fmt.Fprintf(w, `{"choices": [{"message": {"content": "%s to %s by %s"}}]}`, asked.Messages[0].Content, asked.User, asked.Model)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/v1"
}

func TestAnOperatorSuppliesBindings(t *testing.T) {
	t.Parallel()
	c := homeAndForward(t, "--allow-outbound", "127.0.0.1/32")
	operator := c.Nodes[0].API
	hearth := testbed.CLI(t, operator)
	var account struct {
		ID string `json:"account"`
	}
	must(t, operator.Call(t.Context(), http.MethodPost, "/hearth/v1/accounts", object{"name": "acme"}, &account))
	tenant := operator
	tenant.Account = account.ID
	w := testbed.Wrangler(t, tenant, testbed.WriteFiles(t, t.TempDir(), "wrangler.json", `{"name": "app", "main": "index.js",
		"compatibility_date": "`+testbed.Date+`", "ai": {"binding": "AI"}, "images": {"binding": "IMAGES"}, "browser": {"binding": "BROWSER"},
		"vectorize": [{"binding": "INDEX", "index_name": "docs"}], "send_email": [{"name": "MAIL"}],
		"analytics_engine_datasets": [{"binding": "EVENTS", "dataset": "clicks"}]}`,
		"index.js", `import { EmailMessage } from "cloudflare:email";
		const uses = {
			chat: async (env) => (await env.AI.run("@cf/meta/llama", { prompt: "hello" })).response,
			stream: async (env) => new Response(await env.AI.run("@cf/meta/llama", { messages: [], stream: true })).text(),
			embed: async (env) => JSON.stringify(await env.AI.run("@cf/baai/bge", { text: "four" })),
			vectors: async (env) => (await env.INDEX.query([1, 2])).matches[0].id,
			images: async (env) => (await env.IMAGES.info(new Blob(["x"]).stream())).format,
			browser: async (env) => (await env.BROWSER.fetch("https://browser/v1/acquire")).text(),
			point: (env) => String(env.EVENTS.writeDataPoint({ blobs: ["a click"] })),
			points: (env) => env.MAIL.points(),
			mail: (env) => env.MAIL.send(new EmailMessage("a@example.com", "b@example.com", "a letter")),
		};
		export default { async fetch(request, env) {
			try { return new Response(await uses[new URL(request.url).pathname.slice(1)](env)) } catch (error) { return new Response("failed: " + error.message) }
		} }`))
	contains(t, w.Fail("deploy"), "no Worker supplies", "ask the operator")

	example := testbed.Wrangler(t, operator, testbed.Root("examples", "ai"))
	models := "BASE_URL:" + startModelServer(t)
	example.Run("deploy", "--var", models)
	hearth.Run("binding", "supply", "ai", "ai")
	c.Deploy("rest", `import { WorkerEntrypoint } from "cloudflare:workers";
		const points = [];
		export class Rest extends WorkerEntrypoint {
			fetch(request) {
				const { type, accountName, worker, binding, settings } = this.ctx.props;
				if (type === "vectorize") return Response.json({ count: 1, matches: [{ id: settings.index_name, score: 1 }] });
				if (type === "images") return Response.json({ format: "image/png", file_size: 1, width: 1, height: 1 });
				return new Response([accountName, worker, binding, new URL(request.url).pathname].join());
			}
			writeDataPoint(point) { points.push(this.ctx.props.settings.dataset + ": " + point.blobs) }
			points() { return points.join() }
			send(message) { return message.raw + " to " + message.to }
		}`)
	for _, kind := range []string{"vectorize", "images", "browser", "analytics_engine", "send_email"} {
		hearth.Run("binding", "supply", kind, "rest", "--entrypoint", "Rest")
	}
	contains(t, hearth.Run("binding", "list"), "analytics_engine", "Rest")
	contains(t, hearth.Fail("binding", "supply", "d1", "rest"), "itself")
	contains(t, hearth.Fail("binding", "supply", "ai", "nobody"), `no Worker "nobody"`)
	w.Run("deploy")

	const app = "app.acme.localhost/"
	for _, n := range c.Nodes {
		n.Expect(app+"chat", "hello to "+account.ID+" by llama3.1")
		n.Expect(app+"stream", `data: {"response":"a word"}`+"\n\ndata: [DONE]\n\n")
		n.Expect(app+"embed", `{"shape":[1,2],"data":[[4,0.5]]}`)
		n.Expect(app+"vectors", "docs")
		n.Expect(app+"images", "image/png")
		n.Expect(app+"browser", "acme,app,BROWSER,/v1/acquire")
		n.Expect(app+"mail", "a letter to b@example.com")
		n.Expect(app+"point", "undefined")
	}
	n := c.Nodes[0]
	eventually(t, "the data points arrive", func() bool { return n.Get(app+"points").Body == "clicks: a click,clicks: a click" })

	example.Run("deploy", "--var", models, "--var", "CHAT_MODEL:broken")
	contains(t, n.Get(app+"chat").Body, "failed: ", "answered 503")
	hearth.Run("binding", "remove", "ai")
	contains(t, n.Get(app+"chat").Body, "failed: ", "No Worker supplies")
}
