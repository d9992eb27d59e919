package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
)

const (
	leafLifetime = 30 * 24 * time.Hour
	keptLeaves   = 4096
)

// Authority is a CA whose key is derived from the cluster key, so that a
// client which trusts one node trusts them all.
type Authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	leafKey     *ecdsa.PrivateKey
	leaves      *lru.Cache[string, *tls.Certificate]
}

// NewAuthority returns the cluster's CA.
func NewAuthority(key clusterkey.Key) (a *Authority, err error) {
	a = new(Authority)
	seed := key.Derive("local-ca")
	seed[0] &= 0x7f // Keeps it below the order of the curve.
	if a.key, err = ecdsa.ParseRawPrivateKey(elliptic.P256(), seed); err != nil {
		return nil, err
	}
	if a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: "Hearth local CA " + key.Fingerprint()},
		NotBefore:    time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:     time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage:     x509.KeyUsageCertSign,
		IsCA:         true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	// Without a source of randomness the signature, and so the file, is the same on every node.
	der, err := x509.CreateCertificate(nil, template, template, a.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	if a.certificate, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	a.leaves, err = lru.New[string, *tls.Certificate](keptLeaves)
	return a, err
}

// PEM is the certificate for clients to trust.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})
}

// Issue returns a certificate for a hostname or an IP address.
func (a *Authority) Issue(name string) (*tls.Certificate, error) {
	if leaf, ok := a.leaves.Get(name); ok && time.Until(leaf.Leaf.NotAfter) > leafLifetime/2 {
		return leaf, nil
	}
	template := &x509.Certificate{
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(leafLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{name}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, err
	}
	leaf := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey}
	if leaf.Leaf, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	a.leaves.Add(name, leaf)
	return leaf, nil
}
