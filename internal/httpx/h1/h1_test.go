package h1

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

// sameAsStandard fails unless both readers gave the same headers and body, and left the same bytes.
func sameAsStandard(t *testing.T, header, standard http.Header, body, standardBody io.Reader, rest, standardRest *bufio.Reader) {
	for _, name := range []string{"Host", "Cache-Control", "Trailer", "Connection", "Content-Length"} { // net/http rewrites these.
		delete(header, name)
		delete(standard, name)
	}
	if !maps.EqualFunc(header, standard, slices.Equal) {
		t.Fatalf("headers %q, net/http has %q", header, standard)
	}
	got, err := io.ReadAll(body)
	if err != nil {
		return
	}
	want, err := io.ReadAll(standardBody)
	after, _ := io.ReadAll(rest)
	standardAfter, _ := io.ReadAll(standardRest)
	if err != nil || string(got) != string(want) || string(after) != string(standardAfter) {
		t.Fatalf("body %q then %q, net/http has %q then %q (%v)", got, after, want, standardAfter, err)
	}
}

func readers(text string, slowly bool) (ours, standard *bufio.Reader) {
	var source io.Reader = strings.NewReader(text)
	if slowly {
		source = iotest.OneByteReader(source)
	}
	return bufio.NewReader(source), bufio.NewReaderSize(strings.NewReader(text), len(text)+64)
}

// net/http refuses some announcements of trailers, which h1 drops unread.
var announcesTrailers = regexp.MustCompile(`(?i)\ntrailer:`)

func FuzzRequest(f *testing.F) {
	f.Add("GET /a%2F?b HTTP/1.1\r\nHost: x\r\nA: 1\r\na:  2 \r\n\r\nnext", true)
	f.Add("POST http://y/ HTTP/1.0\nContent-Length: 2\nContent-Length: 2\n\nabnext", false)
	f.Add("PUT / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: Chunked\r\n\r\n2;x\r\nab\r\n0\r\nT: 1\r\n\r\nnext", true)
	f.Fuzz(func(t *testing.T, text string, slowly bool) {
		in, standardIn := readers(text, slowly)
		r := &http.Request{Header: http.Header{}, URL: new(url.URL)}
		head, err := readHead(in, 1<<16, nil)
		if err != nil || parseRequest(head, r) != nil || announcesTrailers.MatchString(head) {
			return
		}
		want, err := http.ReadRequest(standardIn)
		if err != nil || r.Method != want.Method || r.RequestURI != want.RequestURI || r.Host != want.Host || r.URL.Path != want.URL.Path || r.Close != want.Close {
			t.Fatalf("read %+v, net/http has %+v (%v)", r, want, err)
		}
		sameAsStandard(t, r.Header, want.Header, new(newBody(in, r.ContentLength)), want.Body, in, standardIn)
	})
}

func FuzzResponse(f *testing.F) {
	f.Add("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\r\nabnext", true)
	f.Add("HTTP/1.0 404\r\n\r\nto the end", false)
	f.Add("HTTP/1.1 304 x\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", false)
	f.Fuzz(func(t *testing.T, text string, slowly bool) {
		in, standardIn := readers(text, slowly)
		got, err := ReadResponse(in, "GET")
		if err != nil || announcesTrailers.MatchString(text) {
			return
		}
		want, err := http.ReadResponse(standardIn, nil)
		if err != nil || got.Status != want.StatusCode || got.Close != want.Close {
			t.Fatalf("read %+v, net/http has %+v (%v)", got, want, err)
		}
		defer want.Body.Close()
		sameAsStandard(t, got.Header, want.Header, &got.Body, want.Body, in, standardIn)
	})
}

func serve(t *testing.T, handler http.HandlerFunc) (*Server, func() *net.TCPConn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{Handler: handler, Log: slog.New(slog.DiscardHandler), MaxHead: 8000, IdleFor: time.Minute}
	go s.Serve(listener)
	t.Cleanup(func() {
		listener.Close()
		s.Shutdown(t.Context())
	})
	return s, func() *net.TCPConn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		return conn.(*net.TCPConn)
	}
}

func TestConversations(t *testing.T) {
	_, dial := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Date"] = nil
		switch r.URL.Path {
		case "/short":
			w.Header().Set("Content-Length", "9")
		case "/split":
			w.Header().Set("X", "a\r\nInjected: 1")
		case "/panic":
			panic("in a handler")
		}
		fmt.Fprint(w, r.URL.Path, r.Header["A"])
	})
	const ok, last = "HTTP/1.1 200 OK|Transfer-Encoding: chunked||", "GET /z HTTP/1.0||"
	const closing = "HTTP/1.1 200 OK|Connection: close||/z[]"
	for sent, want := range map[string]string{
		"GET /a HTTP/1.1|Host: x|A: 1||" + last:                                            ok + "5|/a[1]|0||" + closing,
		"POST /a HTTP/1.1|Host: x|Content-Length: 3||abc|" + last:                          ok + "4|/a[]|0||" + closing,
		"HEAD /a HTTP/1.1|Host: x||" + last:                                                "HTTP/1.1 200 OK||" + closing,
		"GET /split HTTP/1.1|Host: x||" + last:                                             ok + "8|/split[]|0||" + closing,
		"GET /short HTTP/1.1|Host: x||":                                                    "HTTP/1.1 200 OK|Content-Length: 9||/short[]",
		"GET /panic HTTP/1.1|Host: x||":                                                    "",
		"GET / HTTP/1.1||":                                                                 "400",
		"GET / HTTP/1.1|Host: x|A : 1||":                                                   "400",
		"GET / HTTP/1.1|Host: x|A: 1| folded||":                                            "400",
		"POST / HTTP/1.1|Host: x|Content-Length: 1|Content-Length: 2||":                    "400",
		"POST / HTTP/1.1|Host: x|Content-Length: +1||":                                     "400",
		"POST / HTTP/1.1|Host: x|Content-Length: 4|Transfer-Encoding: chunked||0||" + last: "400",
		"GET / HTTP/1.1|Host: x|A: " + strings.Repeat("a", 9000):                           "431",
	} {
		conn := dial()
		fmt.Fprint(conn, strings.ReplaceAll(sent, "|", "\r\n"))
		data, _ := io.ReadAll(conn)
		got := strings.ReplaceAll(string(data), "\r\n", "|")
		if len(want) == 3 && strings.Count(got, "HTTP/1.1 ") <= 2 && !strings.Contains(got, "200 OK") {
			got = got[9:12]
		}
		if got != want {
			t.Errorf("%.100s\n got %s\nwant %s", sent, got, want)
		}
	}
}

func TestDisconnectEndsTheContext(t *testing.T) {
	ended := make(chan bool)
	_, dial := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		<-r.Context().Done()
		ended <- true
	})
	for _, request := range []string{"GET / HTTP/1.0\r\n\r\n", "PUT / HTTP/1.0\r\nContent-Length: 1\r\n\r\nx"} {
		conn := dial()
		fmt.Fprint(conn, request)
		conn.Close()
		<-ended
	}
}

func TestShutdownLetsARequestFinish(t *testing.T) {
	running := make(chan bool)
	var s *Server
	s, dial := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		running <- true
		for !s.stopping.Load() {
			time.Sleep(time.Millisecond)
		}
		fmt.Fprint(w, "done")
	})
	idle := dial()
	busy := dial()
	fmt.Fprint(busy, "GET / HTTP/1.1\r\nHost: x\r\n\r\n")
	<-running
	s.Shutdown(context.Background())
	if reply, _ := io.ReadAll(busy); !strings.Contains(string(reply), "Connection: close") || !strings.Contains(string(reply), "done") {
		t.Errorf("got %q", reply)
	}
	if _, err := idle.Read(make([]byte, 1)); err != io.EOF {
		t.Errorf("the idle connection got %v", err)
	}
}
