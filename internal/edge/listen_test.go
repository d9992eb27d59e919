package edge

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
)

// pipeListener is a listener in memory.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func newPipeListener() *pipeListener {
	return &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

func (l *pipeListener) Close() error {
	close(l.closed)
	return nil
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	l.conns <- far
	return near, nil
}

// overEachProtocol serves a handler as for visitors, and gives its response to read.
func overEachProtocol(t *testing.T, newHandler func() http.HandlerFunc, read func(*testing.T, *http.Response)) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/1.1 with TLS", "HTTP/2.0"} {
		t.Run(protocol, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				authority, _ := certs.NewAuthority(catalogtest.Key())
				config := &tls.Config{
					NextProtos:     []string{"h2", "http/1.1"},
					GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return authority.Issue("shop") },
				}
				plain := newPipeListener()
				secure := newPipeListener()
				stop := serveVisitors(newHandler(), slog.New(slog.DiscardHandler), plain, h1.NewTLSListener(secure, config))
				t.Cleanup(func() { stop(t.Context()) })

				url := "https://shop/"
				transport := &http.Transport{
					DialContext:       secure.dial,
					TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
					ForceAttemptHTTP2: protocol == "HTTP/2.0",
				}
				if protocol == "HTTP/1.1" {
					url = "http://shop/"
					transport.DialContext = plain.dial
				}
				defer transport.CloseIdleConnections()
				resp, err := (&http.Client{Transport: transport}).Get(url)
				if err != nil || !strings.HasPrefix(protocol, resp.Proto) {
					t.Fatalf("got %v, %v", resp, err)
				}
				defer resp.Body.Close()
				read(t, resp)
			})
		})
	}
}

func TestAVisitorWhoStopsReadingIsCutOff(t *testing.T) {
	var cutOff atomic.Bool
	endless := func() http.HandlerFunc {
		cutOff.Store(false)
		return func(w http.ResponseWriter, _ *http.Request) {
			defer cutOff.Store(true)
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 32<<10))
			}
		}
	}
	overEachProtocol(t, endless, func(t *testing.T, resp *http.Response) {
		for range 20 {
			time.Sleep(30 * time.Second)
			if _, err := io.CopyN(io.Discard, resp.Body, 1<<20); err != nil || cutOff.Load() {
				t.Fatalf("a slow reader was cut off (%v)", err)
			}
		}
		time.Sleep(62 * time.Second)
		if !cutOff.Load() {
			t.Fatal("the handler still waits")
		}
	})
}

func TestAQuietStreamIsNotCutOff(t *testing.T) {
	events := func() http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			for range 3 {
				fmt.Fprint(w, "tick ")
				_ = http.NewResponseController(w).Flush()
				time.Sleep(3 * time.Minute)
			}
		}
	}
	overEachProtocol(t, events, func(t *testing.T, resp *http.Response) {
		if body, err := io.ReadAll(resp.Body); err != nil || string(body) != "tick tick tick " {
			t.Fatalf("got %q, %v", body, err)
		}
	})
}
