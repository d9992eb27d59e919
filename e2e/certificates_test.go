package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log"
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

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// pebble is Let's Encrypt's test CA. It sends the challenges of all names to one node.
type pebble struct {
	testbed.Process // Its log.
	flags           []string
	roots           *x509.CertPool
}

func startPebble(t *testing.T, dns *testbed.DNS, plain, secure string) *pebble {
	must(t, os.Setenv("PEBBLE_VA_NOSLEEP", "1"))
	must(t, os.Setenv("PEBBLE_WFE_NONCEREJECT", "0"))
	p := &pebble{roots: x509.NewCertPool()}
	kept := db.NewMemoryStore()
	logger := log.New(p, "", 0)
	port := func(address string) int { return int(netip.MustParseAddrPort(address).Port()) }
	issuer := ca.New(logger, kept, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {}})
	front := wfe.New(logger, kept, va.New(logger, port(plain), port(secure), false, dns.Address, kept), issuer, []string{"pebble.test"}, false, false, 0, 0)
	server := httptest.NewTLSServer(front.Handler())
	t.Cleanup(server.Close)
	p.roots.AddCert(issuer.GetRootCert(0).Cert)
	dir := testbed.WriteFiles(t, t.TempDir(), "root.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	p.flags = []string{"--acme", "ops@example.com", "--acme-directory", server.URL + wfe.DirectoryPath, "--acme-root", filepath.Join(dir, "root.pem"),
		"--dns-resolver", dns.Address}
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
			c := testbed.NewCluster(t, "--domain", "workers.test")
			a := c.Add()
			b := c.Add()
			challenged := c.Add()
			// The CA reaches only the third node, and only for one kind of challenge.
			ports := map[string]string{"HTTP": testbed.Address(), "TLS": testbed.Address()}
			ports[challenge] = map[string]string{"HTTP": challenged.Listen, "TLS": challenged.TLSListen}[challenge]
			p := startPebble(t, testbed.StartDNS(t, "*.workers A 127.0.0.1"), ports["HTTP"], ports["TLS"])
			c.Flags = append(c.Flags, p.flags...)
			for _, n := range c.Nodes {
				n.Start()
			}
			c.Deploy("app", says("secure"))

			const host = "app.workers.test"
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
			_, err := p.serial(a, "nobody.workers.test")
			contains(t, err, "unknown authority")
			equal(t, "certificates issued", strings.Count(p.Output(), "Issued certificate"), 1)
			for _, path := range filesIn(t, c.Store, "certificates") {
				content, _ := os.ReadFile(path)
				equal(t, path+" has a plain key", strings.Contains(string(content), "PRIVATE KEY"), false)
			}
		})
	}
}

// withPebble starts the nodes of a cluster whose domain is workers.test. The CA's challenges reach the first.
func withPebble(t *testing.T, dns *testbed.DNS, nodes int, flags ...string) (*testbed.Cluster, *pebble) {
	c := testbed.NewCluster(t, append(flags, "--domain", "workers.test")...)
	for range nodes {
		c.Add()
	}
	p := startPebble(t, dns, c.Nodes[0].Listen, c.Nodes[0].TLSListen)
	c.Flags = append(c.Flags, p.flags...)
	for _, n := range c.Nodes {
		n.Start()
	}
	return c, p
}

func (p *pebble) orders() int { return strings.Count(p.Output(), "Added order") }

func TestANameThatGetsNoCertificateFailsAtOnceAndSaysWhy(t *testing.T) {
	t.Parallel()
	dns := testbed.StartDNS(t, "saas A 127.0.0.1")
	c, p := withPebble(t, dns, 2)
	hearth := testbed.CLI(t, c.Nodes[0].API)
	for _, name := range []string{"lost", "a_b"} {
		c.Deploy(name, says(name))
		for range 3 {
			for _, n := range c.Nodes {
				_, err := p.serial(n, name+".workers.test")
				contains(t, err, "internal error")
			}
		}
	}
	eventually(t, "the order has failed", func() bool { return strings.Contains(hearth.Run("cert", "list", "--failing"), "the CA says") })
	contains(t, hearth.Run("cert", "list"), "lost.workers.test", "a_b.workers.test", "underscore")
	contains(t, c.Nodes[0].Output(), "cannot get a certificate", "subject=lost.workers.test", "subject=a_b.workers.test")
	// certmagic's client makes an order for each kind of challenge that it tries. It takes the two kinds in a random order,
	// and Pebble refuses one of them with an error after which no other is tried.
	if orders := p.orders(); orders < 1 || orders > 2 {
		t.Fatalf("six handshakes for one name made %d orders", orders)
	}

	tenant := testbed.CLI(t, clientFrom(hearth.Run("account", "create", "acme")))
	equal(t, "another account sees them", strings.Contains(tenant.Run("cert", "list"), "workers.test"), false)
	contains(t, tenant.Fail("cert", "retry", "lost.workers.test"), "no order")
	dns.Add("lost.workers.test. A 127.0.0.1")
	hearth.Run("cert", "retry", "lost.workers.test")
	equal(t, "after the fix", getURL(overTLS(c.Nodes[1], p.roots), "https://lost.workers.test/").Body, "lost")

	// This name is proved, and does not lead to the cluster yet.
	saas := giveZone(t, c.Nodes[0].API, c.Nodes[0].API, "saas.test")
	apex := saas.add(object{"hostname": "ann.test"})
	dns.Add(apex.TXT.Name + ". TXT " + apex.TXT.Value)
	saas.await(apex, "status=active", "ssl=pending_validation", "the CA says")
	dns.Add("ann.test. A 127.0.0.1")
	must(t, saas.edit(apex, object{"ssl": object{"method": "http", "type": "dv"}}))
	saas.await(apex, "ssl=active []")
}

func TestOneAccountLeavesOthersTheirShareOfOrders(t *testing.T) {
	t.Parallel()
	c, p := withPebble(t, testbed.StartDNS(t, "*.workers A 127.0.0.1", "*.big A 127.0.0.1"), 1, "--acme-orders", "6")
	n := c.Nodes[0]
	big := giveZone(t, n.API, clientFrom(testbed.CLI(t, n.API).Run("account", "create", "big")), "big.test")
	for i := range 8 {
		big.add(object{"hostname": fmt.Sprint("shop", i, ".big.test")})
	}
	var issued, waiting []customHostname
	eventually(t, "half the orders are made", func() bool {
		must(t, big.call(http.MethodGet, "/custom_hostnames?ssl_status=active", nil, &issued))
		return len(issued) >= 3
	})
	c.Deploy("app", says("small"))
	equal(t, "another account's name", getURL(overTLS(n, p.roots), "https://app.workers.test/").Body, "small")
	must(t, big.call(http.MethodGet, "/custom_hostnames?ssl_status=pending_issuance", nil, &waiting))
	big.await(waiting[0], "rate limits allow no order before")
	equal(t, "orders", p.orders(), 4)
}

func TestAnAccountNeedsOneWildcardCertificate(t *testing.T) {
	t.Parallel()
	// No name has an address, so only challenges by DNS can succeed.
	dns := testbed.StartDNS(t)
	c, p := withPebble(t, dns, 2, "--acme-dns", dns.Address, "--acme-dns-key", testbed.DNSKey)
	acme := clientFrom(testbed.CLI(t, c.Nodes[0].API).Run("account", "create", "acme"))
	c.Deploy("own", says("own"))
	for _, name := range []string{"shop", "a_b"} {
		must(t, acme.Deploy(t.Context(), name, testbed.Metadata(), testbed.Module(says(name))))
	}
	eventually(t, "both are ordered with no visitor", func() bool { return strings.Count(p.Output(), "Issued certificate") == 2 })
	for _, n := range c.Nodes {
		for host, want := range map[string]string{"own": "own", "shop.acme": "shop", "a_b.acme": "a_b", "staging-shop.acme": "No Worker"} {
			contains(t, getURL(overTLS(n, p.roots), "https://"+host+".workers.test/").String(), want)
		}
		_, err := p.serial(n, "shop.nobody.workers.test")
		contains(t, err, "unknown authority")
	}
	equal(t, "orders", p.orders(), 2)
}

func TestANameKeepsItsCertificateUntilAWildcardComes(t *testing.T) {
	t.Parallel()
	dns := testbed.StartDNS(t, "*.workers A 127.0.0.1")
	c, p := withPebble(t, dns, 1)
	c.Deploy("app", says("hello"))
	before, err := p.serial(c.Nodes[0], "app.workers.test")
	must(t, err)
	c.Nodes[0].Stop()
	n := c.Add("--acme-dns", dns.Address, "--acme-dns-key", "wrong:d3Jvbmc=").Start()
	after, err := p.serial(n, "app.workers.test")
	must(t, err)
	equal(t, "the certificate", after, before)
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
