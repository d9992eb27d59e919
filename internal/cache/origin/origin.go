// Package origin sends requests out of the cluster: to a zone's origin, which
// the operator chose, or to wherever a Worker asks, if that is a public address.
package origin

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

const (
	dialTimeout = 15 * time.Second
	// Few servers close an idle connection in under 5 s.
	idleConnection = 4 * time.Second
	keptServers    = 4096
)

// Server is where a request goes.
type Server struct {
	// URL is a scheme and a host.
	URL string `json:"url"`
	// Via, if it is set, is the hostname that is connected to in place of the URL's.
	Via string `json:"via,omitempty"`
	// Trusted lets it be at a private address.
	Trusted bool `json:"trusted,omitempty"`
}

// Origins holds the connections.
type Origins struct {
	allowed []netip.Prefix
	clients *lru.Cache[Server, *relay.Client]
}

// New lets Workers reach the allowed ranges besides public addresses.
func New(allowed []netip.Prefix) *Origins {
	clients, _ := lru.NewWithEvict(keptServers, func(_ Server, c *relay.Client) { c.Close() })
	return &Origins{allowed, clients}
}

// Close closes idle connections.
func (o *Origins) Close() { o.clients.Purge() }

var (
	errPrivate = &fault.Fault{
		Status:  http.StatusForbidden,
		Code:    1002,
		Message: "Workers may not reach private addresses. The operator can allow some with --allow-outbound.",
	}
	errNoAnswer = &fault.Fault{
		Status:  http.StatusBadGateway,
		Message: "The origin could not be reached, or did not answer.",
	}
)

// reserved are ranges that netip calls global, but that lead nowhere public.
var reserved = func() (all []netip.Prefix) {
	for _, text := range []string{
		"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4",
		"::/96", "64:ff9b::/96", "64:ff9b:1::/48", "2001::/32", "2002::/16", "fec0::/10",
	} {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}()

func (o *Origins) permits(ip netip.Addr) bool {
	ip = ip.Unmap().WithZone("")
	holds := func(p netip.Prefix) bool { return p.Contains(ip) }
	return slices.ContainsFunc(o.allowed, holds) ||
		ip.IsGlobalUnicast() && !ip.IsPrivate() && !slices.ContainsFunc(reserved, holds)
}

// Dial connects to host:port. Unless trusted, it checks each address after DNS, as it connects.
func (o *Origins) Dial(ctx context.Context, address string, trusted bool) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		if to, err := netip.ParseAddrPort(resolved); !trusted && (err != nil || !o.permits(to.Addr())) {
			return errPrivate
		}
		return nil
	}}
	return dialer.DialContext(ctx, "tcp", address)
}

func (o *Origins) client(server Server) *relay.Client {
	if c, ok := o.clients.Get(server); ok {
		return c
	}
	c := &relay.Client{IdleFor: idleConnection, Dial: func(ctx context.Context) (net.Conn, error) {
		u, err := url.Parse(server.URL)
		if err != nil {
			return nil, err
		}
		address := net.JoinHostPort(cmp.Or(server.Via, u.Hostname()), cmp.Or(u.Port(), u.Scheme))
		conn, err := o.Dial(ctx, address, server.Trusted)
		if err != nil || u.Scheme != "https" {
			return conn, err
		}
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		secure := tls.Client(conn, &tls.Config{ServerName: u.Hostname()})
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return secure, nil
	}}
	o.clients.Add(server, c)
	return c
}

// Do sends a request, and follows no redirect. The error is a fault.
func (o *Origins) Do(ctx context.Context, server Server, req *relay.Request) (*relay.Response, error) {
	resp, err := o.client(server).Do(ctx, req)
	if errors.Is(err, relay.ErrIdleClosed) && ctx.Err() == nil && req.Repeatable() && req.Rewind() {
		resp, err = o.client(server).Do(ctx, req)
	}
	if _, known := errors.AsType[*fault.Fault](err); err != nil && !known {
		err = errors.Join(errNoAnswer, err)
	}
	return resp, err
}
