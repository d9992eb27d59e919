package edge

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"github.com/hearth-workers/hearth/internal/httpx/h1"
)

// Serve takes visitors on the listeners, of which secure may be nil. The
// function that it returns stops that, and waits for requests while its ctx lasts.
func (e *Edge) Serve(plain, secure net.Listener) (stop func(context.Context)) {
	handOver := &handOver{conns: make(chan net.Conn), closed: make(chan struct{}), address: plain.Addr()}
	http1 := &h1.Server{Handler: e, Log: e.Log, MaxHead: maxURL + maxHeaders, IdleFor: idleTimeout, HTTP2: handOver.give}
	http2 := &http.Server{Handler: e, MaxHeaderBytes: maxURL + maxHeaders, IdleTimeout: idleTimeout, ErrorLog: slog.NewLogLogger(e.Log.Handler(), slog.LevelDebug)}
	listeners := []net.Listener{plain}
	if secure != nil {
		listeners = append(listeners, secure)
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = http2.Serve(handOver) })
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

// handOver is the listener by which net/http gets the connections that speak HTTP/2.
type handOver struct {
	conns   chan net.Conn
	closed  chan struct{}
	address net.Addr
}

func (h *handOver) give(conn *tls.Conn) {
	select {
	case h.conns <- conn:
	case <-h.closed:
		_ = conn.Close()
	}
}

func (h *handOver) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handOver) Addr() net.Addr { return h.address }

func (h *handOver) Close() error {
	close(h.closed)
	return nil
}
