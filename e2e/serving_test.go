package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// Every case runs at the Worker's home, and through a forward.
func TestServing(t *testing.T) {
	c := testbed.NewCluster(t, "--datacenter", "lab").Grow(2)
	c.Deploy("probe", probe, "compatibility_flags", []string{"enable_request_signal"})
	must(t, c.Live().API.Call(t.Context(), "PUT", "/accounts/{account}/workers/scripts/probe/routes", []any{map[string]string{"pattern": "shop.example.com/*"}}, nil))
	home := homeOf(c, "probe")
	for way, n := range map[string]*testbed.Node{"home": home, "forward": c.Others(home)[0]} {
		for name, run := range map[string]func(*testing.T, *testbed.Node){
			"unread body": unreadBody, "events": events, "disconnect": disconnect, "gzip": gzipped, "cookies": cookies,
			"odd URL over TLS": oddURL, "forged headers": forgedHeaders, "bodiless and ranges": bodiless, "expect": expectContinue,
			"WebSocket": webSocket, "duplex": duplex, "broken stream": brokenStream, "limits": visitorLimits, "HTTP/2": http2,
		} {
			t.Run(way+"/"+name, func(t *testing.T) { run(t, n) })
		}
	}
}

func dial(t *testing.T, n *testbed.Node) (net.Conn, *bufio.Reader) {
	conn, err := net.Dial("tcp", n.Listen)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn, bufio.NewReader(conn)
}

func readReply(t *testing.T, in *bufio.Reader) testbed.Reply {
	t.Helper()
	resp, err := http.ReadResponse(in, nil)
	must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	return testbed.Reply{Status: resp.StatusCode, Header: resp.Header, Body: string(body)}
}

func unreadBody(t *testing.T, n *testbed.Node) {
	for _, size := range []int{10, 16_000, 100_000, 5_000_000} {
		conn, in := dial(t, n)
		request := fmt.Sprintf("POST /deny HTTP/1.1\r\nHost: probe.localhost\r\nContent-Length: %d\r\n\r\n%s", size, strings.Repeat("x", size))
		for i := range 40 {
			_, err := io.WriteString(conn, request)
			must(t, err)
			equal(t, fmt.Sprintf("request %d of %d bytes", i, size), readReply(t, in).Status, 401)
		}
		fmt.Fprint(conn, "POST /echo HTTP/1.1\r\nHost: probe.localhost\r\nContent-Length: 5\r\n\r\nafter")
		equal(t, "the next request", readReply(t, in).Body, "after")
	}
}

// The Worker writes an event only once the test has seen the one before.
func events(t *testing.T, n *testbed.Node) {
	resp, err := testbed.Visitor.Do(n.Request("GET", "probe/events?id="+n.Name, nil, "Accept-Encoding", "gzip"))
	must(t, err)
	defer resp.Body.Close()
	for i := range 3 {
		event := make([]byte, len("data: 0\n\n"))
		_, err := io.ReadFull(resp.Body, event)
		must(t, err)
		equal(t, "event", string(event), fmt.Sprintf("data: %d\n\n", i))
		n.Get(fmt.Sprintf("probe/note?text=%s-%d", n.Name, i))
	}
}

func disconnect(t *testing.T, n *testbed.Node) {
	resp, err := testbed.Visitor.Do(n.Request("GET", "probe/forever?id="+n.Name, nil))
	must(t, err)
	_, err = resp.Body.Read(make([]byte, 1))
	must(t, errors.Join(err, resp.Body.Close()))
	eventually(t, "request.signal fires", func() bool { return strings.Contains(n.Get("probe/notes").Body, "aborted-"+n.Name) })
}

func gzipped(t *testing.T, n *testbed.Node) {
	for _, status := range []int{200, 404} {
		reply := n.Get(fmt.Sprint("probe/gzip?status=", status), "Accept-Encoding", "gzip")
		must(t, reply.Err)
		equal(t, "status and encoding", fmt.Sprint(reply.Status, reply.Header["Content-Encoding"]), fmt.Sprint(status, " [gzip]"))
		zip, err := gzip.NewReader(strings.NewReader(reply.Body))
		must(t, err)
		text, err := io.ReadAll(zip)
		must(t, err)
		equal(t, "body", string(text), strings.Repeat("squeeze ", 1000))
	}
}

func cookies(t *testing.T, n *testbed.Node) {
	equal(t, "cookies", strings.Join(n.Get("probe/cookies").Header["Set-Cookie"], "|"), "a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT|b=2|c=3")
}

type seen struct {
	URL     string
	Headers map[string]string
	CF      struct{ Colo, TLSVersion, HTTPProtocol string }
}

func oddURL(t *testing.T, n *testbed.Node) {
	conn, err := tls.Dial("tcp", n.TLSListen, n.Trust("Shop.Example.com."))
	must(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "GET /a%2Fb//c?x=%zz HTTP/1.1\r\nHost: Shop.Example.com.:8443\r\n\r\n")
	got := decode[seen](t, readReply(t, bufio.NewReader(conn)).Body)
	equal(t, "request.url", got.URL, "https://shop.example.com:8443/a%2Fb//c?x=%zz")
	equal(t, "request.cf", got.CF.Colo+" "+got.CF.TLSVersion, "lab TLSv1.3")
}

func forgedHeaders(t *testing.T, n *testbed.Node) {
	reply := n.Get("probe/show", "CF-Connecting-IP", "203.0.113.9", "X-Forwarded-Proto", "https", "Hearth-Cf", `{"colo":"forged"}`,
		"hearth-scheme", "https", "Hearth-Offer", "x", "Hearth-Control", "1", "Hearth-Kind", "x", "Connection", "cf-connecting-ip, x-hop", "X-Hop", "1", "X-Kept", "é")
	got := decode[seen](t, reply.Body)
	equal(t, "what the Worker saw", strings.Join([]string{got.URL, got.CF.Colo, got.Headers["cf-connecting-ip"], got.Headers["x-forwarded-proto"], got.Headers["x-hop"], got.Headers["x-kept"]}, " "),
		"http://probe.localhost/show lab 127.0.0.1 http  é")
	for name := range got.Headers {
		if strings.HasPrefix(name, "hearth-") {
			t.Errorf("the Worker saw %s", name)
		}
	}
	forged := n.Get("probe/forge")
	equal(t, "a Worker's own Hearth- headers", fmt.Sprint(forged.Body, forged.Header["Hearth-Refused"], forged.ServedBy()), "mine[]"+reply.ServedBy())
}

func bodiless(t *testing.T, n *testbed.Node) {
	head := n.Do("HEAD", "probe/bytes", nil)
	equal(t, "HEAD", fmt.Sprint(head.Status, head.Header["Content-Length"], head.Header["Content-Type"], head.Body), "200 [10] []")
	for _, code := range []int{204, 304} {
		reply := n.Get(fmt.Sprint("probe/status?code=", code))
		equal(t, "bodiless status", fmt.Sprint(reply.Status, reply.Header["Etag"], reply.Body, reply.Err), fmt.Sprint(code, ` ["v1"]<nil>`))
	}
	part := n.Get("probe/bytes", "Range", "bytes=2-4")
	equal(t, "Range", fmt.Sprint(part.Status, part.Header["Content-Range"], part.Header["Content-Type"], part.Body), "206 [bytes 2-4/10] []234")
}

func expectContinue(t *testing.T, n *testbed.Node) {
	conn, in := dial(t, n)
	fmt.Fprint(conn, "POST /digest HTTP/1.1\r\nHost: probe.localhost\r\nExpect: 100-continue\r\nContent-Length: 3\r\n\r\n")
	equal(t, "first status", readReply(t, in).Status, 100)
	fmt.Fprint(conn, "abc")
	contains(t, readReply(t, in).Body, "ba7816bf8f01cfea")
}

func openSocket(t *testing.T, n *testbed.Node, host, path string) *websocket.Conn {
	t.Helper()
	socket, _, err := websocket.Dial(t.Context(), "ws://"+n.Listen+path, &websocket.DialOptions{Host: host + ".localhost"}) //nolint:bodyclose // The socket owns it.
	must(t, err)
	t.Cleanup(func() { _ = socket.CloseNow() })
	return socket
}

func exchange(socket *websocket.Conn, text string) (string, error) {
	if err := socket.Write(context.Background(), websocket.MessageText, []byte(text)); err != nil {
		return "", err
	}
	_, reply, err := socket.Read(context.Background())
	return string(reply), err
}

func webSocket(t *testing.T, n *testbed.Node) {
	socket := openSocket(t, n, "probe", "/socket")
	reply, err := exchange(socket, "hello")
	must(t, err)
	equal(t, "echo", reply, "hello")
	_, err = exchange(socket, "bye")
	closed, _ := errors.AsType[websocket.CloseError](err)
	equal(t, "the Worker's close", closed, websocket.CloseError{Code: 4321, Reason: "done"})

	_ = openSocket(t, n, "probe", "/socket").Close(4999, n.Name)
	eventually(t, "the Worker sees the close", func() bool { return strings.Contains(n.Get("probe/notes").Body, "closed-4999-"+n.Name) })
}

// Each part of the upload is sent only once the one before has come back.
func duplex(t *testing.T, n *testbed.Node) {
	upload, write := io.Pipe()
	defer write.Close()
	resp, err := testbed.Visitor.Do(n.Request("POST", "probe/echo", upload))
	must(t, err)
	defer resp.Body.Close()
	for i := range 8 {
		part := bytes.Repeat([]byte{byte(i)}, 20_000)
		back := make([]byte, 20_000)
		_, err := write.Write(part)
		must(t, err)
		_, err = io.ReadFull(resp.Body, back)
		must(t, err)
		equal(t, "echoed", bytes.Equal(part, back), true)
	}
}

func brokenStream(t *testing.T, n *testbed.Node) {
	if reply := n.Get("probe/broken"); reply.Err == nil {
		t.Fatalf("a stream that broke looked whole: %v", reply)
	}
	conn, in := dial(t, n)
	fmt.Fprint(conn, "POST /digest HTTP/1.1\r\nHost: probe.localhost\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\nnot a size\r\n")
	equal(t, "a malformed upload", readReply(t, in).Status, 400)
	if _, err := in.ReadByte(); err == nil {
		t.Fatal("the rest of a malformed upload was taken for a request")
	}
}

func visitorLimits(t *testing.T, n *testbed.Node) {
	equal(t, "a long URL", n.Get("probe/?"+strings.Repeat("q", 16_000)).Status, 200)
	contains(t, n.Get("probe/?"+strings.Repeat("q", 17_000)), "414", "16384")
	equal(t, "long headers", n.Get("probe/", "Cookie", strings.Repeat("c", 120_000)).Status, 200)
	contains(t, n.Get("probe/", "Cookie", strings.Repeat("c", 140_000)), "431", "131072")
	contains(t, n.Get("nobody/"), "404", "nobody.localhost")
}

func http2(t *testing.T, n *testbed.Node) {
	transport := &http.Transport{TLSClientConfig: n.Trust("probe.localhost"), ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	send := func(path string, body io.Reader) testbed.Reply {
		req := n.Request("POST", "probe"+path, body)
		req.URL.Scheme = "https"
		req.URL.Host = n.TLSListen
		return testbed.Send(&http.Client{Transport: transport}, req)
	}
	equal(t, "protocol", decode[seen](t, send("/show", nil).Body).CF.HTTPProtocol, "HTTP/2")
	large := strings.Repeat("0123456789", 300_000)
	equal(t, "echo", send("/echo", strings.NewReader(large)).Body == large, true)
	equal(t, "unread body", send("/deny", strings.NewReader(large)).Status, 401)
}
