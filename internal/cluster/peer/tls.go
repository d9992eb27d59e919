package peer

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
)

const serverName = "peer.hearth.invalid"

// protocol is the version of all that nodes say to each other. Nodes of one version are upgraded one at
// a time. A release that changes it is installed with all nodes stopped, as no code serves an older node.
const protocol = 2

// The two kinds of connection to the peer port, by their ALPN names.
var (
	protocolHTTP   = httpProtocolOf(protocol)
	protocolGossip = fmt.Sprint("hearth-gossip/", protocol)
)

func httpProtocolOf(version int) string { return fmt.Sprint("hearth-http/", version) }

// tlsConfig returns the settings for both ends. Every node derives the same
// certificate from the cluster key and trusts no other, so a handshake proves
// that the other end has the key.
func tlsConfig(key clusterkey.Key, protocols ...string) (*tls.Config, error) {
	trusted := x509.NewCertPool()
	var certificates []*tls.Certificate
	for _, one := range key.All() {
		certificate, err := certificateOf(one)
		if err != nil {
			return nil, err
		}
		certificates = append(certificates, certificate)
		trusted.AddCert(certificate.Leaf)
	}
	return &tls.Config{
		MinVersion:           tls.VersionTLS13,
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificates[key.Current()], nil },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificates[key.Current()], nil },
		RootCAs:              trusted,
		ClientCAs:            trusted,
		ClientAuth:           tls.RequireAndVerifyClientCert,
		ServerName:           serverName,
		NextProtos:           protocols,
		// An idle connection must have nothing to read, and a ticket would be something.
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}, nil
}

func certificateOf(key clusterkey.Key) (*tls.Certificate, error) {
	private := ed25519.NewKeyFromSeed(key.Derive("peer-tls"))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: "Hearth cluster " + key.Fingerprint()},
		DNSNames:     []string{serverName},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage:     x509.KeyUsageDigitalSignature,
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}, err
}
