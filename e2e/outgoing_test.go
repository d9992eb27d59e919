package e2e

import (
	"bufio"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestPrivateAddressesAreRefusedOnEveryRedirect(t *testing.T) {
	t.Parallel()
	var reached atomic.Int32
	private := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
	defer private.Close()
	allowed := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusFound)
		}
	}))
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	must(t, err)
	allowed.Listener = listener
	allowed.Start()
	defer allowed.Close()

	c := testbed.NewCluster(t, "--allow-outbound", "127.0.0.2/32").Grow(1)
	const code = `export default { fetch: async (request) => new Response((await fetch(request.headers.get("To"))).status) }`
	c.Deploy("plain", code)
	c.Deploy("limited", code, "limits", object{"subrequests": 2})
	byName := fmt.Sprint("http://localhost:", private.Listener.Addr().(*net.TCPAddr).Port)
	for _, worker := range []string{"plain", "limited"} {
		c.Nodes[0].Expect(worker, "200", "To", allowed.URL+"?to=/")
		for _, to := range []string{private.URL, byName, allowed.URL + "?to=" + private.URL, allowed.URL + "?to=" + byName} {
			c.Nodes[0].Expect(worker, "403", "To", to)
		}
	}
	equal(t, "requests that reached the private server", reached.Load(), 0)
	equal(t, "a third subrequest", c.Nodes[0].Get("limited", "To", allowed.URL+"?to=/?to=/").Status, http.StatusInternalServerError)
}

func TestConnectSpeaksTLS(t *testing.T) {
	t.Parallel()
	certified := httptest.NewTLSServer(nil)
	defer certified.Close()
	// The server upgrades at once if the first byte begins a handshake, or else after a line.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				in := bufio.NewReader(conn)
				before := ""
				if first, _ := in.Peek(1); string(first) == "S" {
					before, _ = in.ReadString('\n')
				}
				secure := tls.Server(bufferedConn{conn, in}, &tls.Config{Certificates: certified.TLS.Certificates})
				defer secure.Close()
				line, _ := bufio.NewReader(secure).ReadString('\n')
				fmt.Fprint(secure, before, "got ", line)
			}()
		}
	}()
	c := testbed.NewCluster(t, "--allow-outbound", "127.0.0.1/32")
	roots := testbed.WriteFiles(t, t.TempDir(), "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certified.Certificate().Raw})))
	c.Env = append(c.Env, "SSL_CERT_FILE="+filepath.Join(roots, "ca.pem"))
	n := c.Grow(1).Nodes[0]
	c.Deploy("client", `import { connect } from "cloudflare:sockets";
		import tls from "node:tls";
		async function write(socket, text) {
			const writer = socket.writable.getWriter();
			await writer.write(new TextEncoder().encode(text));
			writer.releaseLock();
		}
		async function talk({ mode, name }, [hostname, port]) {
			if (mode === "node") return new Promise((resolve, reject) => {
				const socket = tls.connect(+port, hostname, () => socket.write("hello\n")).on("data", (data) => resolve(String(data))).on("error", reject);
			});
			let socket = connect({ hostname, port }, { secureTransport: mode });
			if (mode === "starttls") {
				await write(socket, "STARTTLS\n");
				socket = socket.startTls({ expectedServerHostname: name });
			}
			await socket.opened;
			await write(socket, "hello\n");
			return new Response(socket.readable).text();
		}
		export default { fetch: async (request) => new Response(
			await talk(Object.fromEntries(new URL(request.url).searchParams), "`+listener.Addr().String()+`".split(":")).catch((e) => "failed: " + e.message)) }`,
		"compatibility_flags", []string{"nodejs_compat"})
	n.Expect("client/?mode=on", "got hello\n")
	n.Expect("client/?mode=node", "got hello\n")
	n.Expect("client/?mode=starttls&name=example.com", "STARTTLS\ngot hello\n")
	contains(t, n.Get("client/?mode=starttls&name=other.test").Body, "failed: ")
}

type bufferedConn struct {
	net.Conn
	in *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.in.Read(p) }
