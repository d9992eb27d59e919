package e2e

import (
	"fmt"
	"net"
	"net/http"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestOnlyTrustedProxiesNameTheVisitor(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	trusting := c.Add("--trusted-proxies", "127.0.0.1/32,10.0.0.0/8").Start()
	byHeader := c.Add("--trusted-proxies", "127.0.0.1/32", "--proxy-protocol").Start()
	wary := c.Add("--trusted-proxies", "10.0.0.0/8", "--proxy-protocol").Start()
	c.Deploy("who", `export default { fetch: (r) => new Response(r.headers.get("CF-Connecting-IP") + " " + new URL(r.url).protocol) }`)
	claims := []string{"X-Forwarded-For", "192.0.2.1, 198.51.100.7, 10.1.1.1", "X-Forwarded-Proto", "https"}
	trusting.Expect("who", "198.51.100.7 https:", claims...)
	wary.Expect("who", "127.0.0.1 http:", claims...)
	equal(t, "a proxy with no header is served", byHeader.Get("who").Status == http.StatusOK, false)

	proxied := func(n *testbed.Node) testbed.Reply {
		conn, in := dial(t, n)
		fmt.Fprint(conn, "PROXY TCP6 2001:db8::1 2001:db8::2 4000 80\r\nGET / HTTP/1.1\r\nHost: who.localhost\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n")
		return readReply(t, in)
	}
	equal(t, "by the PROXY protocol", proxied(byHeader).Body, "2001:db8::1 http:")
	equal(t, "a stranger's PROXY header", proxied(wary).Status, http.StatusBadRequest)

	nginx := testbed.StartNginx(t, `server { listen LISTEN; location / { proxy_pass http://`+trusting.Listen+`;
		proxy_set_header Host $host; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; } }`)
	visitor := &http.Client{Transport: &http.Transport{DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 9)}}).DialContext}}
	reply := testbed.Send(visitor, (&testbed.Node{Listen: nginx}).Request(http.MethodGet, "who", nil, "X-Forwarded-For", "192.0.2.1"))
	equal(t, "behind nginx", reply.Body, "127.0.0.9 http:")
}
