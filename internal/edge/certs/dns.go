package certs

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/libdns/rfc2136"
	"go.uber.org/zap"
)

var tsigAlgorithms = []string{"hmac-sha1", "hmac-sha224", "hmac-sha256", "hmac-sha384", "hmac-sha512"}

// NewDNSSolver answers challenges by updates to a name server, as in RFC 2136. The key is a TSIG key, in the
// form that nsupdate -y takes. If the resolver is valid, it is asked whether a record has spread, in place of the zone's servers.
func NewDNSSolver(server, key string, resolver netip.AddrPort) (*certmagic.DNS01Solver, error) {
	server = strings.TrimSpace(server)
	if _, _, err := net.SplitHostPort(server); err != nil || strings.Contains(server, "/") {
		return nil, fmt.Errorf("--acme-dns %.200q: give the name server and its port, as in ns1.example.com:53", server)
	}
	parts := strings.Split(strings.TrimSpace(key), ":")
	if len(parts) == 2 {
		parts = slices.Insert(parts, 0, "hmac-sha256")
	}
	if len(parts) != 3 || parts[1] == "" {
		return nil, errors.New("--acme-dns needs a TSIG key in HEARTH_ACME_DNS_KEY, as ALGORITHM:NAME:SECRET")
	}
	provider := &rfc2136.Provider{Server: server, KeyAlg: strings.ToLower(parts[0]), KeyName: strings.ToLower(parts[1]), Key: parts[2]}
	if !slices.Contains(tsigAlgorithms, provider.KeyAlg) {
		return nil, fmt.Errorf("HEARTH_ACME_DNS_KEY: the algorithm must be one of %s", strings.Join(tsigAlgorithms, ", "))
	}
	if secret, err := base64.StdEncoding.DecodeString(provider.Key); err != nil || len(secret) == 0 {
		return nil, errors.New("HEARTH_ACME_DNS_KEY: the secret must be in base64, as the name server's config has it")
	}
	solver := &certmagic.DNS01Solver{DNSManager: certmagic.DNSManager{DNSProvider: provider, TTL: time.Minute, Logger: zap.NewNop()}}
	if resolver.IsValid() {
		solver.Resolvers = []string{resolver.String()}
	}
	return solver, nil
}
