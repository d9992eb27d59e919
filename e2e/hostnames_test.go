package e2e

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// saasZone is a zone that has custom hostnames, as one account sees it.
type saasZone struct {
	t   *testing.T
	api client.Client
	ID  string
}

type customHostname struct {
	ID, Hostname, Status string
	Errors               []string                     `json:"verification_errors"`
	TXT                  struct{ Name, Value string } `json:"ownership_verification"`
	SSL                  struct {
		Status string
		Errors []struct{ Message string } `json:"validation_errors"`
	}
}

// giveZone has the operator give an account a zone.
func giveZone(t *testing.T, operator, owner client.Client, name string) saasZone {
	z := saasZone{t: t, api: owner}
	must(t, operator.Call(t.Context(), http.MethodPost, "/zones", object{"name": name, "account": object{"id": owner.Account}}, &z))
	return z
}

func (z saasZone) call(method, path string, in, out any) error {
	return z.api.Call(z.t.Context(), method, "/zones/"+z.ID+path, in, out)
}

func (z saasZone) add(body object) (h customHostname) {
	z.t.Helper()
	must(z.t, z.call(http.MethodPost, "/custom_hostnames", body, &h))
	return h
}

func (z saasZone) edit(h customHostname, body object) error {
	return z.call(http.MethodPatch, "/custom_hostnames/"+h.ID, body, nil)
}

// await waits until a hostname, as text, has all the words.
func (z saasZone) await(h customHostname, words ...string) {
	z.t.Helper()
	last := ""
	defer func() {
		if z.t.Failed() {
			z.t.Log(last)
		}
	}()
	eventually(z.t, fmt.Sprint(h.Hostname, " has ", words), func() bool {
		var now customHostname
		must(z.t, z.call(http.MethodGet, "/custom_hostnames/"+h.ID, nil, &now))
		last = fmt.Sprintf("status=%s %v ssl=%s %v", now.Status, now.Errors, now.SSL.Status, now.SSL.Errors)
		for _, word := range words {
			if !strings.Contains(last, word) {
				return false
			}
		}
		return true
	})
}

// overTLS returns a visitor for whom every name leads to a node's port for TLS.
func overTLS(n *testbed.Node, roots *x509.CertPool) *http.Client {
	return &http.Client{Transport: &http.Transport{
		TLSClientConfig:   &tls.Config{RootCAs: roots},
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, n.TLSListen)
		},
	}}
}

func getURL(visitor *http.Client, url string) testbed.Reply {
	req, _ := http.NewRequest(http.MethodGet, url, nil)
	return testbed.Send(visitor, req)
}

const tellsItsHost = `export default { fetch: (request) =>
	new Response(NAME + " " + new URL(request.url).hostname + " " + JSON.stringify(request.cf.hostMetadata)) }`

func platformCode(name string) string { return strings.Replace(tellsItsHost, "NAME", `"`+name+`"`, 1) }

func TestACustomHostnameIsServedOnceItIsProved(t *testing.T) {
	t.Parallel()
	dns := testbed.StartDNS(t, "*.saas A 127.0.0.1", "*.rival A 127.0.0.1")
	c := testbed.NewCluster(t, "--dns-resolver", dns.Address).Grow(2)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	saas := giveZone(t, n.API, clientFrom(hearth.Run("account", "create", "saas")), "saas.test")
	rival := giveZone(t, n.API, clientFrom(hearth.Run("account", "create", "rival")), "rival.test")
	expect := func(url, want string) {
		t.Helper()
		for _, n := range c.Nodes {
			contains(t, n.Get(url).Body, want)
		}
	}
	const unserved = "No Worker has a route"

	// Whoever asks first keeps the name from nobody.
	squatted := rival.add(object{"hostname": "shop.ann.test"})
	shop := saas.add(object{"hostname": "Shop.Ann.test.", "custom_metadata": object{"customer": "ann", "note": "é\n<"}, "ssl": object{"method": "http", "type": "dv"}})
	contains(t, saas.call(http.MethodPost, "/custom_hostnames", object{"hostname": "shop.ann.test"}, nil), "already")
	saas.await(shop, "status=pending", "DNS does not have the name", "CNAME")
	dns.Add("shop.ann.test. CNAME elsewhere.test.")
	saas.await(shop, "status=pending", "CNAME to elsewhere.test")
	dns.Clear("shop.ann.test")
	dns.Add("shop.ann.test. CNAME customers.saas.test.")
	saas.await(shop, "status=active", "Nothing answers", "ask the operator for --acme")
	rival.await(squatted, "status=pending", "CNAME to customers.saas.test")
	expect("shop.ann.test", unserved)

	dispatcher := project(t, &testbed.Node{API: saas.api}, "dispatcher", `"routes": [{"pattern": "*/*", "zone_name": "saas.test"}]`, "index.js", platformCode("dispatcher"))
	dispatcher.Run("deploy")
	expect("shop.ann.test", `dispatcher shop.ann.test {"customer":"ann","note":"é\n<"}`)
	expect("any.saas.test", "dispatcher any.saas.test undefined")
	expect("www.ann.test", unserved)
	contains(t, setRoutes(t, saas.api, "dispatcher", "*/*"), "needs a zone_name")
	equal(t, "over TLS", getURL(overTLS(n, n.Trust("").RootCAs), "https://shop.ann.test/").Status, http.StatusOK)

	// An apex has no CNAME.
	apex := saas.add(object{"hostname": "bob.test"})
	dns.Add(apex.TXT.Name + ". TXT wrong")
	saas.await(apex, "status=pending", "another value")
	expect("bob.test", unserved)
	dns.Add(apex.TXT.Name + ". TXT " + apex.TXT.Value)
	saas.await(apex, "status=active []")
	must(t, saas.edit(apex, object{"custom_metadata": object{"customer": "bob"}}))
	expect("bob.test", `{"customer":"bob"}`)

	// Customers' hostnames are no part of a deploy.
	configure(t, dispatcher, "dispatcher", `"routes": [{"pattern": "app.saas.test", "custom_domain": true}, {"pattern": "bob.test/api/*", "zone_name": "saas.test"}]`)
	dispatcher.Run("deploy")
	expect("bob.test/api/x", "dispatcher")
	expect("bob.test", unserved)
	contains(t, saas.call(http.MethodPut, "/custom_hostnames/fallback_origin", object{"origin": "app.rival.test"}, nil), "not in the zone")
	must(t, saas.call(http.MethodPut, "/custom_hostnames/fallback_origin", object{"origin": "app.saas.test"}, nil))
	expect("shop.ann.test", "dispatcher shop.ann.test")
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "origin ", r.Host) }))
	defer origin.Close()
	hearth.Run("zone", "add", "saas.test", "--origin", origin.URL)
	must(t, saas.edit(apex, object{"custom_origin_server": "servers.saas.test"}))
	expect("bob.test", "origin bob.test")

	var listed []customHostname
	for query, want := range map[string]int{"": 2, "hostname=BOB.test": 1, "hostname.contain=ann": 1, "per_page=1&page=2": 1, "hostname_status=pending": 0} {
		must(t, saas.call(http.MethodGet, "/custom_hostnames?"+query, nil, &listed))
		equal(t, "hostnames with "+query, len(listed), want)
	}
	contains(t, rival.call(http.MethodGet, "/custom_hostnames/"+shop.ID, nil, nil), "no custom hostname")
	contains(t, rival.call(http.MethodPost, "/custom_hostnames", object{"hostname": "www.saas.test"}, nil), "another zone")
	contains(t, rival.call(http.MethodPost, "/custom_hostnames", object{"hostname": "app.localhost"}, nil), "the cluster's own domain")
	hearth.Run("account", "quota", "rival", "--hostnames", "1")
	contains(t, rival.call(http.MethodPost, "/custom_hostnames", object{"hostname": "more.test"}, nil), "quota of 1")

	// The customer leaves for another platform.
	must(t, rival.api.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(platformCode("rival"))))
	must(t, rival.call(http.MethodPost, "/workers/routes", object{"pattern": "*/*", "script": "app"}, nil))
	dns.Clear("shop.ann.test")
	dns.Add("shop.ann.test. CNAME customers.rival.test.")
	saas.await(shop, "status=moved")
	must(t, saas.call(http.MethodDelete, "/custom_hostnames/"+shop.ID, nil, nil))
	expect("shop.ann.test", "rival shop.ann.test undefined")

	contains(t, rival.call(http.MethodDelete, "", nil, nil), "still")
	hearth.Run("zone", "remove", "rival.test", "--force")
	expect("shop.ann.test", unserved)
	contains(t, hearth.Run("store", "check", c.Store), "No damage")
}

// selfSigned returns a certificate for a name, with its key, as Cloudflare's API takes them.
func selfSigned(t *testing.T, name string, life time.Duration) (object, *x509.CertPool) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(7), DNSNames: []string{name}, NotBefore: time.Now().Add(-100 * time.Hour), NotAfter: time.Now().Add(life)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	chain := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(chain)
	// The chain is as an editor on Windows saves it.
	return object{
		"custom_certificate": "\ufeff" + strings.ReplaceAll(string(chain), "\n", "\r\n"),
		"custom_key":         string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}, roots
}

func TestACustomHostnameHasItsOwnCertificateAndSettings(t *testing.T) {
	t.Parallel()
	dns := testbed.StartDNS(t, "shop.ann CNAME saas.test.", "saas A 127.0.0.1")
	c := testbed.NewCluster(t, "--dns-resolver", dns.Address).Grow(2)
	n := c.Nodes[0]
	saas := giveZone(t, n.API, n.API, "saas.test")
	c.Deploy("app", says("hello"))
	must(t, saas.call(http.MethodPost, "/workers/routes", object{"pattern": "*/*", "script": "app"}, nil))
	own, roots := selfSigned(t, "shop.ann.test", time.Hour)
	shop := saas.add(object{"hostname": "shop.ann.test", "ssl": own})
	saas.await(shop, "status=active", "ssl=active")
	for _, n := range c.Nodes {
		equal(t, "over TLS", getURL(overTLS(n, roots), "https://shop.ann.test/").Body, "hello")
	}
	contains(t, n.Metrics(), `hearth_certificates_ending{source="custom_hostname"} 1`)
	for _, path := range filesIn(t, c.Store, "") {
		content, _ := os.ReadFile(path)
		equal(t, path+" has a plain key", strings.Contains(string(content), "PRIVATE KEY"), false)
	}

	another, _ := selfSigned(t, "other.test", time.Hour)
	expired, _ := selfSigned(t, "shop.ann.test", -time.Hour)
	for problem, ssl := range map[string]object{
		"not shop.ann.test": another,
		"valid only from":   expired,
		"does not match":    {"custom_certificate": own["custom_certificate"], "custom_key": another["custom_key"]},
		"ssl.wildcard":      {"wildcard": true},
		"http or txt":       {"method": "email"},
		"settings.ciphers":  {"settings": object{"ciphers": []string{"AES128-SHA"}}},
	} {
		contains(t, saas.edit(shop, object{"ssl": ssl}), problem)
	}
	contains(t, saas.edit(shop, object{"custom_metadata": object{"long": strings.Repeat("x", 5000)}}), "the limit is 4096")

	own["settings"] = object{"min_tls_version": "1.3", "http2": "off"}
	must(t, saas.edit(shop, object{"ssl": own}))
	config := &tls.Config{RootCAs: roots, ServerName: "shop.ann.test", NextProtos: []string{"h2", "http/1.1"}}
	conn, err := tls.Dial("tcp", n.TLSListen, config)
	must(t, err)
	equal(t, "the protocol", conn.ConnectionState().NegotiatedProtocol, "http/1.1")
	conn.Close()
	config.MaxVersion = tls.VersionTLS12
	_, err = tls.Dial("tcp", n.TLSListen, config)
	contains(t, err, "protocol version")

	testbed.CLI(t, n.API).Run("zone", "https", "saas.test", "on")
	stays := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	redirect := testbed.Send(stays, n.Request(http.MethodGet, "shop.ann.test/a?b=c", nil))
	equal(t, "a GET", fmt.Sprint(redirect.Status, " ", redirect.Header.Get("Location")), "301 https://shop.ann.test/a?b=c")
	_, port, _ := net.SplitHostPort(n.Listen)
	_, securePort, _ := net.SplitHostPort(n.TLSListen)
	redirect = testbed.Send(stays, n.Request(http.MethodPost, "saas.test:"+port+"/form", nil))
	equal(t, "a POST", fmt.Sprint(redirect.Status, " ", redirect.Header.Get("Location")), "308 https://saas.test:"+securePort+"/form")
	equal(t, "over TLS", getURL(overTLS(n, roots), "https://shop.ann.test/").Body, "hello")
	n.Expect("app", "hello")
}

func TestCustomHostnamesMoveWithTheirAccount(t *testing.T) {
	t.Parallel()
	from := testbed.NewCluster(t).Grow(1)
	hearth := testbed.CLI(t, from.Nodes[0].API)
	saas := giveZone(t, from.Nodes[0].API, clientFrom(hearth.Run("account", "create", "saas")), "saas.test")
	must(t, saas.api.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(says("hello"))))
	must(t, saas.call(http.MethodPost, "/workers/routes", object{"pattern": "*/*", "script": "app"}, nil))
	own, roots := selfSigned(t, "shop.saas.test", time.Hour)
	saas.add(object{"hostname": "shop.saas.test", "ssl": own})
	place := t.TempDir()
	hearth.Run("store", "backup", from.Store, place)

	const otherKey = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"
	to := testbed.NewCluster(t, "--cluster-key", otherKey).Grow(1)
	hearth.Run("store", "restore", place, to.Store, "--account", "saas", "--cluster-key", otherKey, "--backup-key", testbed.Key)
	eventually(t, "it is served with its certificate", func() bool {
		return getURL(overTLS(to.Nodes[0], roots), "https://shop.saas.test/").Body == "hello"
	})
}

func TestARouteForAllLeavesTheClustersOwnNames(t *testing.T) {
	t.Parallel()
	dns := testbed.StartDNS(t)
	c := testbed.NewCluster(t, "--domain", "workers.saas.test", "--dns-resolver", dns.Address).Grow(1)
	n := c.Nodes[0]
	saas := giveZone(t, n.API, n.API, "saas.test")
	shop := saas.add(object{"hostname": "shop.ann.test"})
	dispatcher := project(t, n, "dispatcher", `"routes": [{"pattern": "*/*", "zone_name": "saas.test"}, {"pattern": "shop.ann.test/*", "zone_name": "saas.test"}]`,
		"index.js", says("dispatcher"))
	dispatcher.Run("deploy")
	n.Expect("www.saas.test", "dispatcher")
	contains(t, n.Get("12345678-app.workers.saas.test").Body, "No Worker")

	// A customer who leaves fails no deploy.
	must(t, saas.call(http.MethodDelete, "/custom_hostnames/"+shop.ID, nil, nil))
	dispatcher.Run("deploy")
}
