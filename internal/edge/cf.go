package edge

import (
	"crypto/tls"
	"encoding/json"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/edge/geo"
)

// requestCF is request.cf. Fields that Hearth cannot know, such as a bot score, are left out and not made up.
type requestCF struct {
	*geo.Place
	Colo                 string     `json:"colo"`
	HTTPProtocol         string     `json:"httpProtocol"`
	ClientAcceptEncoding string     `json:"clientAcceptEncoding,omitempty"`
	RequestPriority      string     `json:"requestPriority"`
	VerifiedBotCategory  string     `json:"verifiedBotCategory"`
	TLSVersion           string     `json:"tlsVersion"`
	TLSCipher            string     `json:"tlsCipher"`
	TLSClientAuth        clientAuth `json:"tlsClientAuth"`
}

type clientAuth struct {
	Presented string `json:"certPresented"`
	Verified  string `json:"certVerified"`
	Revoked   string `json:"certRevoked"`
}

// noClientCertificate is always true, as Hearth asks for none.
var noClientCertificate = clientAuth{Presented: "0", Verified: "NONE", Revoked: "0"}

const (
	// keptCFs is how many are kept as JSON. Visitors' places and browsers repeat.
	keptCFs = 4096
	// maxAcceptEncoding is how much of that header request.cf shows.
	maxAcceptEncoding = 256
)

// cfKey is all that request.cf depends on.
type cfKey struct {
	place           *geo.Place
	protocol        string
	acceptEncoding  string
	version, cipher uint16
}

type cfTexts = lru.Cache[cfKey, string]

// withHostMetadata adds a custom hostname's metadata to a request's cf. It takes nil.
func withHostMetadata(cf string, hostname *catalog.Hostname) string {
	if hostname == nil || hostname.Metadata == nil {
		return cf
	}
	return strings.TrimSuffix(cf, "}") + `,"hostMetadata":` + string(hostname.Metadata) + "}"
}

// cfOf returns a request's cf as JSON.
func (e *Edge) cfOf(v *visit) string {
	key := cfKey{
		place:          v.place,
		protocol:       v.r.Proto,
		acceptEncoding: v.acceptEncoding[:min(len(v.acceptEncoding), maxAcceptEncoding)],
	}
	if v.r.TLS != nil {
		key.version = v.r.TLS.Version
		key.cipher = v.r.TLS.CipherSuite
	}
	if text, found := e.cfs.Get(key); found {
		return text
	}
	cf := requestCF{
		Place:                key.place,
		Colo:                 e.Datacenter,
		HTTPProtocol:         strings.Replace(key.protocol, "HTTP/2.0", "HTTP/2", 1),
		ClientAcceptEncoding: key.acceptEncoding,
		TLSClientAuth:        noClientCertificate,
	}
	if v.r.TLS != nil {
		cf.TLSVersion = strings.Replace(tls.VersionName(key.version), " ", "v", 1)
		cf.TLSCipher = tls.CipherSuiteName(key.cipher)
	}
	encoded, _ := json.Marshal(cf)
	text := string(encoded)
	// These are parts of the request's head, which they would keep in memory.
	key.protocol = strings.Clone(key.protocol)
	key.acceptEncoding = strings.Clone(key.acceptEncoding)
	e.cfs.Add(key, text)
	return text
}
