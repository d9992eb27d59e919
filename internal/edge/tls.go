package edge

import (
	"crypto/tls"
	"math/rand/v2"
	"net"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/edge/certs"
)

// TLSConfig chooses certificates by SNI, and starts the Worker that a
// ClientHello names while the handshake goes on.
func (e *Edge) TLSConfig(files *certs.Files, authority *certs.Authority) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		NextProtos: []string{"h2", "http/1.1", certs.ChallengeProtocol},
		// Unlike GetCertificate, this also runs when a session is resumed.
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			host, _ := route.SplitHost(hello.ServerName)
			e.prewarm(host)
			return nil, nil
		},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			host, _ := route.SplitHost(hello.ServerName)
			if certificate := files.Find(host, hello); certificate != nil {
				return certificate, nil
			}
			if e.ACME.Wants(host) {
				return e.ACME.Certificate(hello)
			}
			if host == "" {
				host, _, _ = net.SplitHostPort(hello.Conn.LocalAddr().String())
			} else if _, err := route.ParseHost(host); err != nil ||
				!route.Within(host, e.Domain) && !route.Within(host, e.R2Host) && e.Catalog.Snapshot().ZoneOf(host) == nil {
				// Whoever trusts the CA must not be handed a certificate for a stranger's name.
				host = e.Domain
			}
			return authority.Issue(host)
		},
	}
}

// Names reports whether a Worker, a route, a bucket or an origin names this very host. A wildcard
// does not count, or a stranger could have a certificate ordered for each name below it.
func (e *Edge) Names(host string) bool {
	snapshot := e.Catalog.Snapshot()
	if host == e.Domain || e.find(snapshot, host, func(p route.Pattern) bool { return p.Host == host }) != nil {
		return true
	}
	if host == e.R2Host || e.publicBucket(snapshot, host) != nil {
		return true
	}
	zone := e.originZone(snapshot, host)
	return zone != nil && strings.TrimPrefix(host, "www.") == zone.Name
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
