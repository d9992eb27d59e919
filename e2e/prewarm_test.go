package e2e

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

func handshake(t *testing.T, n *testbed.Node, worker string) *tls.Conn {
	t.Helper()
	conn, err := tls.Dial("tcp", n.TLSListen, n.Trust(worker+".localhost"))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestAHandshakeStartsTheWorkerOnItsHome(t *testing.T) {
	// Under this policy a deploy starts nothing.
	c := testbed.NewCluster(t, "--policy", "home").Grow(1, "--weight", "0").Grow(1)
	for _, entry := range c.Nodes {
		worker := "via-" + entry.Name
		c.Deploy(worker, says("hi"))
		conn := handshake(t, entry, worker)
		eventually(t, "the home starts it", func() bool { return len(c.PIDs(worker)["n2"]) == 1 })
		in := bufio.NewReader(conn)
		for _, warmth := range []string{"prewarmed", "warm"} {
			fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s.localhost\r\n\r\n", worker)
			reply := readReply(t, in)
			equal(t, "reply", reply.Body+" "+reply.ServedBy()+" "+reply.Warmth(), "hi n2 "+warmth)
		}
	}
	equal(t, "waits", c.Sum("start_wait_seconds_count"), 0)

	// A start that outlasts the handshake is still waited for, and that is counted.
	c.Deploy("slow", "globalThis.x = ((x) => { for (let i = 0; i < 1.5e8; i++) x = (Math.imul(x, 31) + i) & 0xffffff; return x })(1);"+says("hi"))
	conn := handshake(t, c.Nodes[1], "slow")
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: slow.localhost\r\n\r\n")
	equal(t, "warmth", readReply(t, bufio.NewReader(conn)).Warmth(), "prewarmed")
	equal(t, "waits", c.Sum("start_wait_seconds_count"), 1)
	contains(t, c.Nodes[1].Metrics(), `hearth_starts_total{cause="handshake"} 3`, "hearth_warm_ratio 0.8", "hearth_evictions_total 0", "hearth_forwards_total", "hearth_refusals_total")
}

func TestHandshakesAloneAreBounded(t *testing.T) {
	c := testbed.NewCluster(t, "--policy", "local").Grow(1).Grow(1, "--memory", "64MiB")
	roomy := c.Nodes[0]
	tight := c.Nodes[1]
	for i := range 40 {
		c.Deploy(fmt.Sprint("w", i), probe)
	}
	busy := map[string]string{}
	for i := range 4 {
		url := fmt.Sprint("w", i, "/instance")
		busy[url] = tight.Get(url).Body
	}
	for round := range 3 * 36 {
		for _, n := range c.Nodes {
			handshake(t, n, fmt.Sprint("w", 4+round%36))
		}
		for url, instance := range busy {
			tight.Expect(url, instance)
		}
		if instances := c.Describe()[0].Counters["instances"]; instances > admission.MaxUnclaimed {
			t.Fatalf("handshakes alone have %v processes", instances)
		}
	}
	eventually(t, roomy.Name+" has started some", func() bool { return len(c.Describe()[0].Workers) == admission.MaxUnclaimed })
}

func TestCertificatesAreChosenBySNI(t *testing.T) {
	key, _ := clusterkey.Parse("the-operators-own-authority")
	authority, err := certs.NewAuthority(key)
	must(t, err)
	dir := t.TempDir()
	for i, name := range []string{"shop.example.com", "*.example.org"} {
		leaf, err := authority.Issue(name)
		must(t, err)
		private, err := x509.MarshalPKCS8PrivateKey(leaf.PrivateKey)
		must(t, err)
		asSaved := func(kind string, der []byte) string {
			return "\ufeff" + strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), "\n", "\r\n")
		}
		testbed.WriteFiles(t, dir, fmt.Sprint(i, ".CRT"), asSaved("CERTIFICATE", leaf.Certificate[0]), "private.key", asSaved("PRIVATE KEY", private))
	}
	c := testbed.NewCluster(t).Grow(1, "--tls-cert", dir).Grow(1)
	n := c.Nodes[0]
	operators := x509.NewCertPool()
	operators.AppendCertsFromPEM(authority.PEM())
	connects := func(config *tls.Config) bool {
		conn, err := tls.Dial("tcp", n.TLSListen, config)
		return err == nil && conn.Close() == nil
	}
	for name, want := range map[string]string{"shop.example.com": "file", "a.example.org": "file", "app.localhost": "own CA", "bank.example": "none"} {
		got := "none"
		if connects(&tls.Config{RootCAs: operators, ServerName: name}) {
			got = "file"
		} else if connects(c.Nodes[1].Trust(name)) {
			got = "own CA"
		}
		equal(t, name, got, want)
	}

	must(t, os.Remove(filepath.Join(dir, "private.key")))
	keyless := c.Add("--tls-cert", dir)
	keyless.Launch()
	equal(t, "exit code", keyless.Wait(), 1)
	contains(t, keyless.Output(), "0.CRT", "none of the keys")
}
