package edge

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pires/go-proxyproto"
)

// Proxies are the load balancers that may say who a visitor is.
type Proxies []netip.Prefix

func (p Proxies) has(ip netip.Addr) bool {
	return slices.ContainsFunc(p, func(prefix netip.Prefix) bool { return prefix.Contains(ip.Unmap().WithZone("")) })
}

// Listen takes the PROXY protocol's header from them, and from nobody else. They must send one.
func (p Proxies) Listen(listener net.Listener) net.Listener {
	return &proxyproto.Listener{
		Listener:          listener,
		ReadHeaderTimeout: 15 * time.Second,
		ConnPolicy: func(c proxyproto.ConnPolicyOptions) (proxyproto.Policy, error) {
			if p.has(c.Upstream.(*net.TCPAddr).AddrPort().Addr()) {
				return proxyproto.REQUIRE, nil
			}
			return proxyproto.SKIP, nil
		},
	}
}

// visitor returns the last address in X-Forwarded-For that is no proxy, as far back as proxies vouch for it.
func (p Proxies) visitor(r *http.Request) (ip, scheme string) {
	scheme = "http"
	if r.TLS != nil {
		scheme = "https"
	}
	ip, _, _ = net.SplitHostPort(r.RemoteAddr)
	if len(p) == 0 {
		return ip, scheme
	}
	at, err := netip.ParseAddr(ip)
	if err != nil || !p.has(at) {
		return ip, scheme
	}
	if said := strings.ToLower(r.Header.Get("X-Forwarded-Proto")); said == "http" || said == "https" {
		scheme = said
	}
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header["X-Forwarded-For"], ","), ",")) {
		hop = strings.TrimSpace(hop)
		if withPort, err := netip.ParseAddrPort(hop); err == nil {
			hop = withPort.Addr().String()
		}
		earlier, err := netip.ParseAddr(hop)
		if err != nil || !p.has(at) {
			break
		}
		at = earlier.Unmap().WithZone("")
	}
	return at.String(), scheme
}
