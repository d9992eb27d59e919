package h1

import (
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func testServer(t *testing.T, handler http.HandlerFunc) *Server {
	s := &Server{Handler: handler, Log: slog.New(slog.DiscardHandler), MaxHead: 1 << 10, IdleFor: time.Minute}
	t.Cleanup(s.Close)
	return s
}

// get sends a request over a real socket, which sendfile needs.
func get(t *testing.T, s *Server) (*http.Response, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go s.Serve(listener)
	return http.Get("http://" + listener.Addr().String())
}

func TestAPanicInATLSCallbackEndsOnlyItsConnection(t *testing.T) {
	near, far := net.Pipe()
	panics := func(*tls.ClientHelloInfo) (*tls.Certificate, error) { panic("a bug") }
	testServer(t, nil).ServeConn(tls.Server(far, &tls.Config{GetCertificate: panics}))
	if err := tls.Client(near, &tls.Config{ServerName: "example.com"}).Handshake(); err == nil {
		t.Fatal("the handshake succeeded")
	}
}

// Without the head, a node that relays for another would take that one for dead.
func TestAnAbortedResponseKeepsItsHead(t *testing.T) {
	resp, err := get(t, testServer(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusAccepted)
		panic(http.ErrAbortHandler)
	}))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if _, err := io.ReadAll(resp.Body); resp.StatusCode != http.StatusAccepted || err == nil {
		t.Fatalf("got %d, and the body ended with %v", resp.StatusCode, err)
	}
}

type wrapper struct{ http.ResponseWriter }

func (w wrapper) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestReasonsAndFilesPassThroughWrappers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "body")
	if err := os.WriteFile(path, []byte("hello"), 0o600); err != nil {
		t.Fatal(err)
	}
	resp, err := get(t, testServer(t, func(w http.ResponseWriter, _ *http.Request) {
		w = wrapper{wrapper{w}}
		SetReason(w, "Quite All Right")
		w.Header().Set("Content-Length", "5")
		w.WriteHeader(http.StatusOK)
		file, _ := os.Open(path)
		defer file.Close()
		if sent, _ := SendFile(w, file); !sent {
			fmt.Fprint(w, "slow!")
		}
	}))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if body, _ := io.ReadAll(resp.Body); resp.Status != "200 Quite All Right" || string(body) != "hello" {
		t.Fatalf("got %q and %q", resp.Status, body)
	}
}
