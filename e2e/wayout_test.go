package e2e

import (
	"compress/gzip"
	_ "embed"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/wayout.js
var wayOutWorker string

// recorder is a server that notes what it is sent. Each is used for one way out, and so begins with no connection.
type recorder struct {
	*httptest.Server
	handling sync.WaitGroup
	// begun is closed once the request has arrived that the Worker is about to abort.
	begun chan struct{}

	mu   sync.Mutex
	seen []string
}

// addedHeaders are those that the edge gives a fetch(), as Cloudflare does, and those that are random or name the server.
var addedHeaders = regexp.MustCompile(`^(Cf-.*|Cdn-Loop|X-Forwarded-.*|Sec-Websocket-Key|Server)$`)

// rawAnswers are written as they are, and the connection is then closed.
var rawAnswers = map[string]string{
	"/reason":      "HTTP/1.1 200 Quite Fine\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok",
	"/until-close": "HTTP/1.0 200 OK\r\n\r\nall of it",
	"/short":       "HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf",
	"/short.css":   "HTTP/1.1 200 OK\r\nCache-Control: max-age=60\r\nContent-Length: 100\r\n\r\nhalf",
	"/short-chunk": "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
	"/silent":      "",
	"/silent.css":  "",
}

func startRecorder(t *testing.T) *recorder {
	rec := &recorder{begun: make(chan struct{})}
	rec.Server = httptest.NewServer(rec)
	t.Cleanup(rec.Close)
	return rec
}

func (rec *recorder) note(format string, args ...any) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.seen = append(rec.seen, fmt.Sprintf(format, args...))
}

// record returns all that the server has seen, once its handlers have ended.
func (rec *recorder) record() string {
	rec.handling.Wait()
	return strings.Join(rec.seen, "\n")
}

func (rec *recorder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/await-") {
		<-rec.begun
		return
	}
	rec.handling.Add(1)
	defer rec.handling.Done()
	header := r.Header.Clone()
	for name := range header {
		if addedHeaders.MatchString(name) {
			delete(header, name)
		}
	}
	rec.note("%s %s %v %v", r.Method, r.RequestURI, r.TransferEncoding, header)
	if r.URL.Path == "/upload" {
		close(rec.begun)
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		rec.note("the body broke off")
		return
	}
	rec.note("%d bytes: %.20q", len(body), body)
	if raw, isRaw := rawAnswers[r.URL.Path]; isRaw {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, raw)
		_ = conn.Close()
		return
	}
	rec.answer(w, r, body)
}

func (rec *recorder) answer(w http.ResponseWriter, r *http.Request, body []byte) {
	code, _ := strconv.Atoi(r.URL.Query().Get("code"))
	switch r.URL.Path {
	case "/echo":
		fmt.Fprintf(w, "got %s", body)
	case "/length":
		fmt.Fprint(w, len(body))
	case "/file.css":
		w.Header().Set("Cache-Control", "max-age=60")
		fmt.Fprint(w, "a {}")
	case "/cookies":
		w.Header()["Set-Cookie"] = []string{"a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT", "b=2"}
	case "/status":
		w.WriteHeader(code)
	case "/redirect":
		http.Redirect(w, r, "/echo", code)
	case "/gzip":
		w.Header().Set("Content-Encoding", "gzip")
		zip := gzip.NewWriter(w)
		fmt.Fprint(zip, strings.Repeat("squeeze ", 20))
		_ = zip.Close()
	case "/trailers":
		w.Header().Set("Trailer", "X-Sum")
		fmt.Fprint(w, "text")
		w.Header().Set("X-Sum", "4")
	case "/drip":
		fmt.Fprint(w, "first")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		rec.note("the client left")
	case "/hang":
		close(rec.begun)
		<-r.Context().Done()
		rec.note("the client left")
	case "/socket", "/socket.js":
		rec.echoSocket(w, r)
	}
}

func (rec *recorder) echoSocket(w http.ResponseWriter, r *http.Request) {
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"chat"}})
	if err != nil {
		return
	}
	defer func() { _ = socket.CloseNow() }()
	for {
		kind, message, err := socket.Read(r.Context())
		rec.note("%v %q", kind, message)
		if err != nil || string(message) == "bye" {
			_ = socket.Close(4321, "done")
			return
		}
		_ = socket.Write(r.Context(), kind, message)
	}
}

// As at Cloudflare, a server that does not answer gives the Worker an error page. Plain workerd throws.
var unansweredWays = []string{"close-unanswered", "close-unanswered-static-file", "close-unanswered-put"}

func TestTheWayOutIsAsOnPlainWorkerd(t *testing.T) {
	t.Parallel()
	plain := startPlainWorkerd(t, wayOutWorker, "")
	c := homeAndForward(t, "--allow-outbound", "127.0.0.1/32")
	c.Deploy("direct", wayOutWorker)
	// With a limit on subrequests, each fetch() passes through the shim.
	c.Deploy("counted", wayOutWorker, "limits", object{"subrequests": 100})

	try := func(n *testbed.Node, worker, way string) (got, seen string) {
		server := startRecorder(t)
		if way != "pass-on" {
			return n.Get(worker+"/"+way, "Server", server.URL).Body, server.record()
		}
		options := &websocket.DialOptions{
			Host:       worker + ".localhost",
			HTTPHeader: http.Header{"Server": {server.URL}, "Accept-Encoding": {"br, gzip"}},
		}
		socket, _, err := websocket.Dial(t.Context(), "ws://"+n.Listen+"/pass-on", options) //nolint:bodyclose // The socket owns it.
		if err != nil {
			return err.Error(), server.record()
		}
		defer func() { _ = socket.CloseNow() }()
		echo, _ := exchange(socket, "hello")
		_, err = exchange(socket, "bye")
		return fmt.Sprint(echo, websocket.CloseStatus(err)), server.record()
	}
	ways := append(decode[[]string](t, plain.Get("plain").Body), "pass-on")
	for _, way := range ways {
		want, wantSeen := try(plain, "plain", way)
		if strings.Contains(way, "socket-by") || way == "pass-on" {
			contains(t, want, "hello", "4321")
		}
		for _, worker := range []string{"direct", "counted"} {
			for _, n := range c.Nodes {
				got, seen := try(n, worker, way)
				if slices.Contains(unansweredWays, way) && strings.HasPrefix(got, `{"status":502`) {
					got = `"(threw)"`
				}
				if got != want {
					t.Errorf("%s, by %s through %s, the Worker got\n  workerd: %.600s\n  Hearth:  %.600s", way, worker, n.Name, want, got)
				}
				if seen != wantSeen {
					t.Errorf("%s, by %s through %s, the server saw\n  workerd: %s\n  Hearth:  %s", way, worker, n.Name, wantSeen, seen)
				}
			}
		}
	}
}
