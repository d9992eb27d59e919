package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"github.com/miekg/dns"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// pebble is Let's Encrypt's test CA. For it, every name leads to one node.
type pebble struct {
	testbed.Process // Its log.
	flags           []string
	roots           *x509.CertPool
}

func startPebble(t *testing.T, plain, secure string) *pebble {
	must(t, os.Setenv("PEBBLE_VA_NOSLEEP", "1"))
	must(t, os.Setenv("PEBBLE_WFE_NONCEREJECT", "0"))
	resolver, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { resolver.Close() })
	go func() {
		_ = dns.ActivateAndServe(resolver, nil, dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
			answer := new(dns.Msg).SetReply(question)
			if q := question.Question[0]; q.Qtype == dns.TypeA {
				answer.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: q.Qclass}, A: net.IPv4(127, 0, 0, 1)}}
			}
			_ = w.WriteMsg(answer)
		}))
	}()
	p := &pebble{roots: x509.NewCertPool()}
	kept := db.NewMemoryStore()
	logger := log.New(p, "", 0)
	port := func(address string) int { return int(netip.MustParseAddrPort(address).Port()) }
	issuer := ca.New(logger, kept, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {}})
	front := wfe.New(logger, kept, va.New(logger, port(plain), port(secure), false, resolver.Addr().String(), kept), issuer, []string{"pebble.test"}, false, false, 0, 0)
	server := httptest.NewTLSServer(front.Handler())
	t.Cleanup(server.Close)
	p.roots.AddCert(issuer.GetRootCert(0).Cert)
	dir := testbed.WriteFiles(t, t.TempDir(), "root.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	p.flags = []string{"--acme", "ops@example.com", "--acme-directory", server.URL + wfe.DirectoryPath, "--acme-root", filepath.Join(dir, "root.pem")}
	return p
}

// serial returns that of the certificate which a node shows for a name, if the CA signed it.
func (p *pebble) serial(n *testbed.Node, host string) (string, error) {
	conn, err := tls.Dial("tcp", n.TLSListen, &tls.Config{RootCAs: p.roots, ServerName: host})
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0].SerialNumber.String(), nil
}

func TestACertificateIsIssuedOnceForTheCluster(t *testing.T) {
	t.Parallel()
	for _, challenge := range []string{"HTTP", "TLS"} {
		t.Run(challenge, func(t *testing.T) {
			t.Parallel()
			c := testbed.NewCluster(t, "--domain", "workers.example.com")
			a := c.Add()
			b := c.Add()
			challenged := c.Add()
			// The CA reaches only the third node, and only for one kind of challenge.
			ports := map[string]string{"HTTP": testbed.Address(), "TLS": testbed.Address()}
			ports[challenge] = map[string]string{"HTTP": challenged.Listen, "TLS": challenged.TLSListen}[challenge]
			p := startPebble(t, ports["HTTP"], ports["TLS"])
			c.Flags = append(c.Flags, p.flags...)
			for _, n := range c.Nodes {
				n.Start()
			}
			c.Deploy("app", says("secure"))

			const host = "app.workers.example.com"
			var handshakes sync.WaitGroup
			serials := make([]string, 6)
			failures := make([]error, 6)
			for i := range serials {
				handshakes.Go(func() { serials[i], failures[i] = p.serial([]*testbed.Node{a, b}[i%2], host) })
			}
			handshakes.Wait()
			b.Kill()
			must(t, os.RemoveAll(b.Data))
			for _, n := range []*testbed.Node{challenged, b.Start()} {
				serial, err := p.serial(n, host)
				serials = append(serials, serial)
				failures = append(failures, err)
			}
			for i, serial := range serials {
				must(t, failures[i])
				equal(t, "the certificate", serial, serials[0])
			}
			_, err := p.serial(a, "nobody.workers.example.com")
			contains(t, err, "unknown authority")
			equal(t, "certificates issued", strings.Count(p.Output(), "Issued certificate"), 1)
			for _, path := range filesIn(t, c.Store, "certificates") {
				content, _ := os.ReadFile(path)
				equal(t, path+" has a plain key", strings.Contains(string(content), "PRIVATE KEY"), false)
			}
		})
	}
}

func TestTheAPIOverTLS(t *testing.T) {
	t.Parallel()
	n := testbed.NewCluster(t, "--api-tls").Add()
	n.Launch()
	eventually(t, "the node serves", func() bool { return strings.Contains(n.Output(), "wrangler deploy") })
	cli := testbed.CLI(t, n.API)
	n.API = clientFrom(cli.Run("env", "--data", n.Data))
	contains(t, n.API.BaseURL, "https://")
	cli = testbed.CLI(t, n.API)
	contains(t, cli.Fail("status"), "certificate")
	cli.Env = append(cli.Env, "SSL_CERT_FILE="+filepath.Join(n.Data, "ca.pem"))
	contains(t, cli.Run("status"), "serving")
	wrangler := project(t, n, "app", "", "index.js", says("sent in secret"))
	wrangler.Env = append(wrangler.Env, "NODE_EXTRA_CA_CERTS="+filepath.Join(n.Data, "ca.pem"))
	wrangler.Run("deploy")
	equal(t, "the Worker", n.Do(http.MethodGet, "app", nil).Body, "sent in secret")
}

func TestAPublicAPIWithoutTLSIsWarnedOf(t *testing.T) {
	t.Parallel()
	n := testbed.NewCluster(t).Add("--api-listen", ":0")
	// In a network of its own, it is public to nobody.
	n.Wrap = []string{"unshare", "--map-root-user", "--net"}
	n.Flags = append(n.Flags, "--listen", ":0", "--tls-listen", ":0", "--peer-listen", ":7946", "--peer-advertise", "127.0.0.1:7946")
	n.Launch()
	eventually(t, "the node serves", func() bool { return n.Ended() || strings.Contains(n.Output(), "wrangler deploy") })
	contains(t, n.Output(), "level=WARN", "Add --api-tls")
}
