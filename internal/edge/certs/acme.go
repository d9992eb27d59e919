package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
)

// ChallengeProtocol is the ALPN name of the TLS challenge.
const ChallengeProtocol = "acme-tls/1"

// ACMEConfig is what an ACME is made from.
type ACMEConfig struct {
	Email, Directory string
	// Root is a PEM file by which to trust the directory's server, if the system does not.
	Root string
	// Plain and Secure are where the node listens already, and answers challenges.
	Plain, Secure *net.TCPAddr
	// Known says whether a hostname may have a certificate.
	Known func(host string) bool
	Store store.Store
	Key   clusterkey.Key
	Log   *slog.Logger
}

// ACME gets a certificate at the first handshake for its name, and renews it. A
// lock in the store lets one node ask, and any node answers the challenge.
type ACME struct {
	known  func(string) bool
	cache  *certmagic.Cache
	magic  *certmagic.Config
	issuer *certmagic.ACMEIssuer
}

// NewACME agrees to the CA's terms.
func NewACME(c ACMEConfig) (*ACME, error) {
	var roots *x509.CertPool
	if c.Root != "" {
		pem, err := os.ReadFile(c.Root)
		roots = x509.NewCertPool()
		if err != nil || !roots.AppendCertsFromPEM(withoutBOM(pem)) {
			return nil, fmt.Errorf("--acme-root: %s is no PEM file of certificates that can be read", c.Root)
		}
	}
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		MessageKey:       "m",
		ConsoleSeparator: " ",
		EncodeDuration:   zapcore.StringDurationEncoder,
	})
	log := zap.New(zapcore.NewCore(encoder,
		zapcore.AddSync(slog.NewLogLogger(c.Log.With("part", "acme").Handler(), slog.LevelWarn).Writer()), zap.WarnLevel))
	a := &ACME{known: c.Known}
	a.cache = certmagic.NewCache(certmagic.CacheOptions{
		Logger: log, Capacity: keptLeaves, GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) {
			return a.magic, nil
		},
	})
	a.magic = certmagic.New(a.cache, certmagic.Config{
		Storage: newStorage(c.Store, c.Key), Logger: log, OCSP: certmagic.OCSPConfig{DisableStapling: true},
		OnDemand: &certmagic.OnDemandConfig{DecisionFunc: func(_ context.Context, name string) error {
			if !c.Known(name) {
				return errors.New("the cluster does not serve that name")
			}
			return nil
		}},
	})
	a.issuer = certmagic.NewACMEIssuer(a.magic, certmagic.ACMEIssuer{
		CA: c.Directory, Email: c.Email, Agreed: true, TrustedRoots: roots, Logger: log,
		// It finds these ports taken, and leaves the challenges to them.
		ListenHost: c.Plain.IP.String(), AltHTTPPort: c.Plain.Port, AltTLSALPNPort: c.Secure.Port,
	})
	a.magic.Issuers = []certmagic.Issuer{a.issuer}
	return a, nil
}

// Wants reports whether a name's certificate is to come from here. The nil ACME wants none.
func (a *ACME) Wants(host string) bool { return a != nil && a.known(host) }

// Certificate may wait for the CA.
func (a *ACME) Certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	return a.magic.GetCertificate(hello)
}

// Answer reports whether the request was a challenge of the cluster's own, and has been answered.
func (a *ACME) Answer(w http.ResponseWriter, r *http.Request, host string) bool {
	return certmagic.LooksLikeHTTPChallenge(r) && a.Wants(host) && a.issuer.HandleHTTPChallenge(w, r)
}

// Close ends renewals.
func (a *ACME) Close() { a.cache.Stop() }
