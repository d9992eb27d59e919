package edge

import (
	"crypto/tls"
	"encoding/json"
	"net"
	"net/http"
	"strings"
	"sync"
)

// describeVisitor sets the headers that a Worker trusts the platform for, and
// drops those of them that Hearth has no value for.
func describeVisitor(v *visit) {
	h := v.req.Header
	for name := range h {
		switch name {
		case "Cf-Connecting-Ipv6", "Cf-Pseudo-Ipv4", "Cf-Ipcountry", "Cf-Ray", "Cf-Visitor", "Cf-Worker", "True-Client-Ip":
			delete(h, name)
		}
	}
	values := []string{v.ip, v.scheme}
	h["Cf-Connecting-Ip"] = values[:1:1]
	h["X-Real-Ip"] = values[:1:1]
	h["X-Forwarded-Proto"] = values[1:]
	if earlier := h["X-Forwarded-For"]; earlier != nil {
		sender, _, _ := net.SplitHostPort(v.r.RemoteAddr)
		h["X-Forwarded-For"] = []string{strings.Join(earlier, ", ") + ", " + sender}
	}
}

// cfBlobs holds request.cf for each kind of connection. There are only a few.
type cfBlobs struct{ byKind sync.Map }

type connectionKind struct {
	major, minor    uint8
	version, cipher uint16
}

func (c *cfBlobs) get(datacenter string, r *http.Request) string {
	kind := connectionKind{major: uint8(r.ProtoMajor), minor: uint8(r.ProtoMinor)}
	if r.TLS != nil {
		kind.version = r.TLS.Version
		kind.cipher = r.TLS.CipherSuite
	}
	if blob, ok := c.byKind.Load(kind); ok {
		return blob.(string)
	}
	cf := map[string]string{"colo": datacenter, "httpProtocol": strings.Replace(r.Proto, "HTTP/2.0", "HTTP/2", 1)}
	if r.TLS != nil {
		cf["tlsVersion"] = strings.Replace(tls.VersionName(kind.version), " ", "v", 1)
		cf["tlsCipher"] = tls.CipherSuiteName(kind.cipher)
	}
	blob, _ := json.Marshal(cf)
	c.byKind.Store(kind, string(blob))
	return string(blob)
}
