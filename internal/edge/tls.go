package edge

import (
	"crypto/tls"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/edge/certs"
)

// TLSConfig chooses certificates by SNI, and starts the Worker that a
// ClientHello names while the handshake goes on.
func (e *Edge) TLSConfig(files *certs.Files, uploads *certs.Uploads, authority *certs.Authority) *tls.Config {
	config := &tls.Config{
		MinVersion: tls.VersionTLS12,
		NextProtos: []string{"h2", "http/1.1", certs.ChallengeProtocol},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			host, _ := route.SplitHost(hello.ServerName)
			snapshot := e.Catalog.Snapshot()
			if hostname := snapshot.ActiveHostname(host); hostname != nil && hostname.Uploaded != nil {
				return uploads.Certificate(hello, hostname)
			}
			if certificate := files.Find(host, hello); certificate != nil {
				return certificate, nil
			}
			if order, isOrdered := e.ACME.OrderFor(host); isOrdered {
				return e.ACME.Certificate(hello, order)
			}
			if host == "" {
				host, _, _ = net.SplitHostPort(hello.Conn.LocalAddr().String())
			} else if _, err := route.ParseHost(host); err != nil ||
				!route.Within(host, e.Domain) && !route.Within(host, e.R2Host) && snapshot.ZoneServing(host) == nil {
				// Whoever trusts the CA must not be handed a certificate for a stranger's name.
				host = e.Domain
			}
			return authority.Issue(host)
		},
	}
	// Unlike GetCertificate, this also runs when a session is resumed.
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		host, _ := route.SplitHost(hello.ServerName)
		e.prewarm(host)
		return narrowed(config, e.Catalog.Snapshot().ActiveHostname(host)), nil
	}
	return config
}

// narrowed returns a config with a custom hostname's settings, or nil if the usual one will do.
func narrowed(usual *tls.Config, hostname *catalog.Hostname) *tls.Config {
	if hostname == nil || hostname.TLS.MinVersion != "1.3" && hostname.TLS.TLS13 != "off" && hostname.TLS.HTTP2 != "off" {
		return nil
	}
	config := usual.Clone()
	if hostname.TLS.MinVersion == "1.3" {
		config.MinVersion = tls.VersionTLS13
	}
	if hostname.TLS.TLS13 == "off" {
		config.MaxVersion = tls.VersionTLS12
	}
	if hostname.TLS.HTTP2 == "off" {
		config.NextProtos = []string{"http/1.1", certs.ChallengeProtocol}
	}
	return config
}

// redirectToHTTPS reports whether a visitor came by HTTP to a zone that allows only HTTPS, and has been sent there.
func (e *Edge) redirectToHTTPS(v *visit, snapshot *catalog.Snapshot) bool {
	if v.scheme != "http" || snapshot.Zones.Len() == 0 {
		return false
	}
	zone := snapshot.ZoneServing(v.host)
	if zone == nil || !zone.AlwaysHTTPS || !e.mayOwn(snapshot, zone.Account, v.host) {
		return false
	}
	authority := v.host
	// A visitor who named the node's own port needs the other.
	if _, port, _ := net.SplitHostPort(e.TLSListen); port != "" && strings.HasSuffix(e.Listen, strings.TrimPrefix(v.req.Host, v.host)) && v.req.Host != v.host {
		authority = net.JoinHostPort(v.host, port)
	}
	v.w.Header().Set("Location", "https://"+authority+v.req.Target)
	// After a 301, a client would send a GET in place of any other method.
	if v.req.Method == http.MethodGet || v.req.Method == http.MethodHead {
		v.w.WriteHeader(http.StatusMovedPermanently)
	} else {
		v.w.WriteHeader(http.StatusPermanentRedirect)
	}
	return true
}

// prewarm guesses the Worker from the host alone: that of its front page, or else of any route.
func (e *Edge) prewarm(host string) {
	snapshot := e.Catalog.Snapshot()
	w := e.find(snapshot, host, func(p route.Pattern) bool { return p.Matches("https", host, "/") })
	if w == nil {
		w = e.find(snapshot, host, func(p route.Pattern) bool { return p.Scheme != "http" && p.MatchesHost(host) })
	}
	if w != nil {
		live, _ := w.LiveVersion("", rand.Float64())
		e.Dispatcher.Prewarm(catalog.Ref{Worker: w.Key, Manifest: live.Manifest})
	}
}
