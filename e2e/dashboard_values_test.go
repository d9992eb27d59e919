package e2e

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// runSQL types a text into the page of a database, and runs it.
func (d dashboard) runSQL(sql string) {
	d.t.Helper()
	d.typeSQL(sql)
	d.click("Run")
}

func (d dashboard) typeSQL(sql string) {
	d.t.Helper()
	d.placeOf("Run")
	d.eval(fmt.Sprintf(`document.querySelector("textarea").value = %q`, sql))
}

// cells lists the values in the page's tables, each with its element and its kind.
func (d dashboard) cells() string {
	return d.eval(`[...document.querySelectorAll(".cell")].map((e) => e.localName + " " + e.title + " " + e.innerText).join("|")`)
}

func TestTheDashboardShowsCellsExactly(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	c.DeployStores()
	n.Get(testbed.Query("DB", "CREATE TABLE users (id INTEGER PRIMARY KEY, visits)"))
	n.Get(testbed.Query("DB", "INSERT INTO users VALUES (9007199254740992, 0), (9007199254740993, 0)"))
	for _, d := range dashboards(t, n) {
		d.open("/accounts/" + n.API.Account + "/storage/d1/loads")
		d.runSQL("SELECT id FROM users ORDER BY id DESC; -- newest first")
		d.shows("Rows returned: 2")
		equal(t, "the IDs", d.cells(), "code integer 9007199254740993|code integer 9007199254740992")

		d.runSQL(`SELECT NULL AS a, 'null' AS a, 1e999, 1.0, x'00ff10', '[0,255,16]', 'a  b', '', CAST(x'e9' AS TEXT), 'a' || char(0)`)
		d.shows("blob, 3 bytes")
		equal(t, "the kinds", d.cells(), "code null NULL|q text null|code real 9.0e+999|code real 1.0|code blob 00 ff 10|"+
			"q text [0,255,16]|q text a  b|q text |code text e9|code text 61 00")
		d.snap("d1")

		d.runSQL("SELECT printf('%.2997c', 'x') || 'end' AS long")
		d.shows("x…")
		d.click("text, 3,000 bytes")
		d.shows(strings.Repeat("x", 2997) + "end")
		d.snap("d1-cell")
		d.click("Close")

		d.runSQL("CREATE TABLE t (n); INSERT INTO t VALUES (9007199254740993), (7) RETURNING n; " +
			"WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r LIMIT 600) SELECT i FROM r; DROP TABLE t")
		d.shows("about 9007199254740992. For all digits", "Rows changed: 2", "Rows returned: 600, of which these are the first 500")
		d.runSQL("DELETE FROM users; SELECT * FROM nowhere")
		d.shows("no such table: nowhere")
		equal(t, "an error says that it may have run", d.has("may have run"), false)

		d.typeSQL("UPDATE users SET visits = visits + 1")
		x, y := d.placeOf("Run")
		d.do(chromedp.MouseClickXY(x, y))
		d.shows("Rows changed: 2")
		d.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
		d.shows("Rows changed: 2")
	}
	visits := testbed.Query("DB", "SELECT max(visits) FROM users")
	n.Expect(visits, "[2]")

	// The answer is lost with its connection, after which Chromium sends a request again, or behind a proxy's own error.
	var isLosing atomic.Bool
	lose := func(w http.ResponseWriter, r *http.Request, node http.Handler) {
		if r.Method != http.MethodPost || !isLosing.Swap(false) {
			node.ServeHTTP(w, r)
			return
		}
		node.ServeHTTP(httptest.NewRecorder(), r)
		if r.TLS == nil {
			panic(http.ErrAbortHandler)
		}
		http.Error(w, "<h1>Bad gateway</h1>", http.StatusBadGateway)
	}
	d := newDashboard(t, "")
	for _, withTLS := range []bool{false, true} {
		d.url = proxyTo(t, n, withTLS, lose)
		d.open("/accounts/" + n.API.Account + "/storage/d1/loads")
		d.signIn(n.API.Token)
		isLosing.Store(true)
		d.runSQL("UPDATE users SET visits = visits + 1")
		d.shows("The answer was lost, so this may have run")
	}
	n.Expect(visits, "[4]")
}

func TestTheDashboardShowsValuesAndMessagesExactly(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	c.DeployStores()
	var picture bytes.Buffer
	must(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 48, 32))))
	values := map[string][]byte{
		"latin":   {0xe9},
		"picture": picture.Bytes(),
		"long":    []byte(strings.Repeat("é", 100_000)),
		"large":   bytes.Repeat([]byte{0, 1}, 5_000_000),
		"drawing": []byte(`<svg xmlns="http://www.w3.org/2000/svg" onload="document.title='run'"/>`),
	}
	const kv = "/accounts/{account}/storage/kv/namespaces/loads"
	for key, value := range values {
		n.Do(http.MethodPut, "stores/upload?key="+key, bytes.NewReader(value))
		pair := object{"key": key, "value": value, "base64": true, "metadata": object{"id": 9007199254740993}}
		must(t, n.API.Call(t.Context(), http.MethodPut, kv+"/bulk", []object{pair}, nil))
	}

	deployWatched(c)
	consume(c, "jobs", object{"dead_letter_queue": "dead", "settings": object{"max_wait_time_ms": 0, "max_retries": 1}})
	n.Expect("app/send/poison", "done")
	eventually(t, "the message is a dead letter", func() bool {
		var backlog struct {
			Count int `json:"backlog_count"`
		}
		must(t, n.API.Call(t.Context(), http.MethodGet, "/accounts/{account}/queues/dead/metrics", nil, &backlog))
		return backlog.Count == 1
	})
	must(t, n.API.Call(t.Context(), http.MethodPatch, "/accounts/{account}/queues/jobs", object{"settings": object{"delivery_paused": true}}, nil))
	for _, path := range []string{"send/bytes", "send/v8", "send/json", "send/empty", "send/delayed", "fill"} {
		n.Expect("app/"+path, "done")
	}

	storage := "/accounts/" + n.API.Account + "/storage"
	for i, d := range dashboards(t, n) {
		for _, kind := range []string{"kv", "r2"} {
			d.open(storage + "/" + kind + "/loads")
			for _, value := range [][]string{
				{"latin", "bytes, 1 byte, in hex", "e9"},
				{"long", "text, 200,000 bytes", "éé", "Cut after 64,000 bytes"},
				{"large", "bytes, 10,000,000 bytes", "00 01 00 01", "Cut after"},
				{"drawing", "text, 71 bytes", "<svg"},
				{"picture", fmt.Sprintf("PNG image, %d bytes", picture.Len())},
			} {
				d.click(value[0])
				d.shows(value[1:]...)
				equal(t, "the download of "+value[0], bytes.Equal(d.download("Download"), values[value[0]]), true)
			}
			equal(t, "the picture's width", d.eval(`document.querySelector("img.preview").naturalWidth`), "48")
			d.snap(kind)
		}

		absent := fmt.Sprint("not yet ", i)
		d.open(storage + "/kv/loads?key=" + url.QueryEscape(absent))
		d.shows(`{"id":9007199254740993}`, "Try again")
		equal(t, "an error is shown as a value", d.eval(`document.querySelector(".preview")`), "null")
		n.Get("stores/put?value=there+now&key=" + url.QueryEscape(absent))
		d.click("Try again")
		d.shows("text, 9 bytes")

		d.look("queues", storage+"/queues", "paused", "dead: 1 waiting")
		d.open(storage + "/queues/dead")
		d.shows(`"poison"`, "2 in jobs, which gave it up; 0 here")
		d.open(storage + "/queues/jobs")
		d.shows("Delivery: paused", "105 waiting", "00 ff 10", "v8, ", "delayed until", `"number 95"`)
		d.click("bytes, 3 bytes")
		equal(t, "the message's download", string(d.download("Download")), "\x00\xff\x10")
		d.click("Close")
		d.click("json, 5,028 bytes")
		d.shows(`"last":"the end"}`)
		d.click("Close")
		d.snap("queue")
		d.click("Next")
		d.shows(`"number 96"`, `"number 100"`)
		equal(t, "the second page repeats the first", d.has(`"number 95"`), false)
	}
}
