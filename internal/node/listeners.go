package node

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hearth-workers/hearth/internal/control/dashboard"
	"github.com/hearth-workers/hearth/internal/edge"
	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/edge/geo"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/telemetry/accesslog"
)

// dialable turns an address that is bound on all interfaces into one on loopback.
func dialable(address string) string {
	host, port, _ := net.SplitHostPort(address)
	if ip := net.ParseIP(host); host == "" || ip != nil && ip.IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return address
}

// listen binds early, so that a port in use fails the start before anything is written.
func (n *Node) listen(ctx context.Context) error {
	for _, l := range []struct {
		flag    string
		address *string
		into    *net.Listener
	}{{"listen", &n.Listen, &n.visitors}, {"tls-listen", &n.TLSListen, &n.secure}, {"api-listen", &n.APIListen, &n.api}} {
		if *l.address == "" && l.into == &n.secure {
			continue
		}
		listener, err := h1.Listen(ctx, *l.address)
		if err != nil {
			return fmt.Errorf("%w. Give another address with --%s HOST:PORT", err, l.flag)
		}
		*l.into = listener
		*l.address = listener.Addr().String()
		n.onClose(func(context.Context) { _ = listener.Close() })
	}
	return nil
}

func (n *Node) buildEdge() error {
	accessLog, err := n.openAccessLog()
	if err != nil {
		return err
	}
	places, err := geo.Open(n.GeoIP, n.Data)
	if err != nil {
		return fmt.Errorf("--geoip %w", err)
	}
	n.edge = edge.New(edge.Config{
		Name:         n.Name,
		Datacenter:   n.Datacenter,
		Domain:       n.Domain,
		R2Host:       n.R2Host,
		Buckets:      n.buckets,
		Catalog:      n.catalog,
		Dispatcher:   n.dispatcher,
		Cache:        n.cache,
		Rooms:        n.rooms,
		Log:          n.log,
		AccessLog:    accessLog,
		DebugHeaders: n.DebugHeaders,
		Proxies:      n.TrustedProxies,
		Listen:       n.Listen,
		TLSListen:    n.TLSListen,
		Places:       places,
		Metrics:      n.metrics,
		Tracer:       n.tracer,
	})
	// Workers fetch the cluster's own URLs.
	n.calls.Edge = n.edge
	return nil
}

func (n *Node) serve(context.Context) (err error) {
	var config *tls.Config
	n.uploads = certs.NewUploads(n.store, n.key)
	if n.secure != nil || n.APITLS {
		if config, err = n.tlsConfig(); err != nil {
			return err
		}
	}
	forVisitors := func(l net.Listener) net.Listener {
		if n.ProxyProtocol {
			return n.edge.Proxies.Listen(l)
		}
		return l
	}
	var secure net.Listener
	if n.secure != nil {
		secure = h1.NewTLSListener(forVisitors(n.secure), config)
	}
	n.onClose(n.edge.Serve(forVisitors(n.visitors), secure))

	server := n.apiServer()
	listener := n.api
	if n.APITLS {
		// A tail's WebSocket needs HTTP/1.1.
		config = config.Clone()
		config.NextProtos = []string{"http/1.1"}
		config.GetConfigForClient = nil
		listener = tls.NewListener(listener, config)
	} else if !n.api.Addr().(*net.TCPAddr).IP.IsLoopback() {
		n.log.Warn("the API is open to the network without TLS, so tokens and secrets travel in plain text. Add --api-tls",
			"address", n.APIListen)
	}
	go func() { _ = server.Serve(listener) }() // Shutdown ends it.
	n.onClose(func(ctx context.Context) {
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
	})
	return nil
}

func (n *Node) apiServer() *http.Server {
	mux := http.NewServeMux()
	mux.Handle("/", n.newAPI())
	mux.Handle("GET "+dashboard.Path, dashboard.Handler())
	mux.Handle("GET /{$}", http.RedirectHandler(dashboard.Path, http.StatusFound))
	mux.Handle("GET /metrics", promhttp.HandlerFor(n.metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if !n.healthy.Load() {
			http.Error(w, "starting, drained or stopping", http.StatusServiceUnavailable)
			return
		}
		if err := n.diskProblem(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return &http.Server{
		Handler: mux, ReadHeaderTimeout: 15 * time.Second, ReadTimeout: 10 * time.Minute, IdleTimeout: 5 * time.Minute,
		MaxHeaderBytes: 128 << 10, ErrorLog: slog.NewLogLogger(n.log.Handler(), slog.LevelWarn),
	}
}

func (n *Node) openAccessLog() (*accesslog.Writer, error) {
	if n.AccessLog == "" {
		return nil, nil
	}
	file := os.Stdout
	if n.AccessLog != "-" {
		var err error
		if file, err = os.OpenFile(n.AccessLog, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600); err != nil {
			return nil, fmt.Errorf("--access-log: %w", err)
		}
		n.onClose(func(context.Context) { _ = file.Close() })
	}
	writer := accesslog.NewWriter(file)
	n.onClose(func(context.Context) { writer.Close() })
	n.metrics.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "hearth_access_log_dropped_total", Help: "Lines that the access log could not keep up with.",
	}, func() float64 { return float64(writer.Dropped.Load()) }))
	return writer, nil
}
