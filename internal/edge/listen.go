package edge

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/pace"
	"github.com/hearth-workers/hearth/internal/parallel"
)

// Serve takes visitors on the listeners, of which secure may be nil. The
// function that it returns stops that, and waits for requests while its ctx lasts.
func (e *Edge) Serve(plain, secure net.Listener) (stop func(context.Context)) {
	return serveVisitors(e, e.Log, plain, secure)
}

func serveVisitors(handler http.Handler, log *slog.Logger, plain, secure net.Listener) (stop func(context.Context)) {
	upgraded := &http2Listener{conns: make(chan net.Conn), closed: make(chan struct{}), address: plain.Addr()}
	http1 := &h1.Server{
		Handler:    handler,
		Log:        log,
		MaxHead:    maxURL + maxHeaders,
		IdleFor:    idleTimeout,
		StallLimit: pace.StallLimit,
		HTTP2:      upgraded.give,
	}
	http2 := &http.Server{
		// An HTTP/2 client can stop reading one stream. The batches of h1.NewTLSListener cut off one that reads nothing at all.
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			parallel.GrowStack()
			guarded, stop := pace.Response(w)
			defer stop()
			handler.ServeHTTP(guarded, r)
		}),
		MaxHeaderBytes: maxURL + maxHeaders,
		IdleTimeout:    idleTimeout,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	listeners := []net.Listener{plain}
	if secure != nil {
		listeners = append(listeners, secure)
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = http2.Serve(upgraded) })
	for _, listener := range listeners {
		serving.Go(func() { http1.Serve(listener) })
	}
	return func(ctx context.Context) {
		for _, listener := range listeners {
			_ = listener.Close()
		}
		serving.Go(func() { http1.Shutdown(ctx) })
		if http2.Shutdown(ctx) != nil {
			_ = http2.Close()
		}
		serving.Wait()
	}
}

// http2Listener is the listener by which net/http gets the connections that speak HTTP/2.
type http2Listener struct {
	conns   chan net.Conn
	closed  chan struct{}
	address net.Addr
}

func (h *http2Listener) give(conn *tls.Conn) {
	select {
	case h.conns <- conn:
	case <-h.closed:
		_ = conn.Close()
	}
}

func (h *http2Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *http2Listener) Addr() net.Addr { return h.address }

func (h *http2Listener) Close() error {
	close(h.closed)
	return nil
}
