package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/certmagic"
	lru "github.com/hashicorp/golang-lru/v2"
	"go.uber.org/zap"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/parallel"
	"github.com/hearth-workers/hearth/internal/store"
)

// ChallengeProtocol is the ALPN name of the TLS challenge.
const ChallengeProtocol = "acme-tls/1"

// handshakePatience is how long a handshake waits for a certificate. An order goes on without it.
const handshakePatience = 10 * time.Second

// ACMEConfig is what an ACME is made from.
type ACMEConfig struct {
	Email, Directory string
	// Root is a PEM file by which to trust the directory's server, if the system does not.
	Root   string
	Limits catalog.OrderLimits
	// Plain and Secure are where the node listens already, and answers challenges.
	Plain, Secure *net.TCPAddr
	// DNS answers the challenges for wildcards. It may be nil.
	DNS *certmagic.DNS01Solver
	// SubjectOf returns the hostname or the wildcard whose certificate a host is to have, and the account that
	// answers for it. The subject is empty if the host may have none. Given a subject, it returns the same.
	SubjectOf func(host string) (subject, account string)
	// Files have the names that need no certificate from here.
	Files   *Files
	Catalog *catalog.Catalog
	Store   store.Store
	Key     clusterkey.Key
	Log     *slog.Logger
}

// ACME gets certificates from a CA. The catalog says which there are, and lets one
// node order each. Any node answers the challenge, and all take the certificate from the store.
type ACME struct {
	config  ACMEConfig
	storage *storage
	// cache is always empty. certmagic needs one.
	cache *certmagic.Cache
	// exact orders hostnames, and wildcard orders wildcards.
	exact, wildcard *certmagic.Config
	issuer          *certmagic.ACMEIssuer
	leaves          *lru.Cache[string, heldLeaf]
	// bySubject runs the orders, and byAccount the loops that begin an account's orders in turn.
	bySubject, byAccount *parallel.Keyed
	lastPass             pass
}

// heldLeaf is a certificate in memory, and the serial number that the catalog had for its subject when it was read.
type heldLeaf struct {
	*tls.Certificate
	serial string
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
	a := &ACME{
		config:    c,
		storage:   newStorage(c.Store, c.Key),
		bySubject: parallel.NewKeyed(ordersAtOnce),
		byAccount: parallel.NewKeyed(ordersAtOnce),
	}
	a.leaves, _ = lru.New[string, heldLeaf](keptLeaves)
	// A failed order is logged once, with its cause, where it is recorded.
	silent := zap.NewNop()
	a.cache = certmagic.NewCache(certmagic.CacheOptions{
		Logger:           silent,
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return a.exact, nil },
	})
	newConfig := func(template certmagic.ACMEIssuer) (*certmagic.Config, *certmagic.ACMEIssuer) {
		template.CA = c.Directory
		template.Email = c.Email
		template.Agreed = true
		template.TrustedRoots = roots
		template.Logger = silent
		config := certmagic.New(a.cache, certmagic.Config{Storage: a.storage, Logger: silent})
		issuer := certmagic.NewACMEIssuer(config, template)
		config.Issuers = []certmagic.Issuer{issuer}
		return config, issuer
	}
	// certmagic finds these ports taken, and leaves the challenges to them.
	a.exact, a.issuer = newConfig(certmagic.ACMEIssuer{ListenHost: c.Plain.IP.String(), AltHTTPPort: c.Plain.Port, AltTLSALPNPort: c.Secure.Port})
	if c.DNS != nil {
		a.wildcard, _ = newConfig(certmagic.ACMEIssuer{DNS01Solver: c.DNS})
	}
	return a, nil
}

// OrderFor returns the order that gives a host its certificate. It reports false if there is none, as the nil ACME always does.
func (a *ACME) OrderFor(host string) (catalog.Order, bool) {
	if a == nil {
		return catalog.Order{}, false
	}
	subject, account := a.config.SubjectOf(host)
	return catalog.Order{Subject: subject, Account: account, Limits: a.config.Limits}, subject != ""
}

// Certificate returns the one that an order is for. It may wait for the CA.
func (a *ACME) Certificate(hello *tls.ClientHelloInfo, order catalog.Order) (*tls.Certificate, error) {
	if slices.Equal(hello.SupportedProtos, []string{ChallengeProtocol}) {
		return a.exact.GetCertificate(hello)
	}
	ctx, cancel := context.WithTimeout(hello.Context(), handshakePatience)
	defer cancel()
	if leaf, err := a.find(ctx, order); !errors.Is(err, fs.ErrNotExist) {
		return leaf, err
	}
	ordered := a.bySubject.Go(order.Subject, func(ctx context.Context) { a.orderForVisitor(ctx, order) })
	if isWildcard(order.Subject) {
		// The host may still have a certificate of its own, from before the cluster had wildcards.
		own := order
		own.Subject, _ = route.SplitHost(hello.ServerName)
		if leaf, err := a.find(ctx, own); err == nil {
			return leaf, nil
		}
	}
	select {
	case <-ordered:
	case <-ctx.Done():
	}
	// Another node may have been first.
	a.config.Catalog.AwaitThat(ctx, func(s *catalog.Snapshot) bool { return !s.Certificates.Get(order.Subject).IsBeingOrdered(time.Now()) })
	return a.find(ctx, order)
}

// find returns a valid certificate from memory or the store. The error is fs.ErrNotExist if there is none.
func (a *ACME) find(ctx context.Context, order catalog.Order) (*tls.Certificate, error) {
	row := a.config.Catalog.Snapshot().Certificates.Get(order.Subject)
	serial := ""
	if row != nil {
		serial = row.Issued.Serial
	}
	held, isHeld := a.leaves.Get(order.Subject)
	isHeld = isHeld && time.Now().Before(held.Leaf.NotAfter)
	switch {
	case isHeld && held.serial == serial:
		return held.Certificate, nil
	case row != nil && serial == "":
		return nil, fs.ErrNotExist
	}
	leaf, err := a.load(ctx, order.Subject)
	if err != nil && isHeld {
		return held.Certificate, nil
	}
	if err != nil {
		return nil, err
	}
	if row == nil {
		// A store of format 2 has certificates, and no rows for them.
		a.bySubject.Go(order.Subject, func(ctx context.Context) { a.record(ctx, order, leaf, nil) })
	}
	a.leaves.Add(order.Subject, heldLeaf{leaf, serial})
	return leaf, nil
}

// load reads a subject's certificate from the store. One that has expired counts as absent.
func (a *ACME) load(ctx context.Context, subject string) (*tls.Certificate, error) {
	chain, err := a.storage.Load(ctx, certmagic.StorageKeys.SiteCert(a.issuer.IssuerKey(), subject))
	if err != nil {
		return nil, err
	}
	key, err := a.storage.Load(ctx, certmagic.StorageKeys.SitePrivateKey(a.issuer.IssuerKey(), subject))
	if err != nil {
		return nil, err
	}
	// The two differ in the middle of a renewal, which is then waited for.
	leaf, err := tls.X509KeyPair(chain, key)
	if err != nil || time.Now().After(leaf.Leaf.NotAfter) {
		return nil, fmt.Errorf("a valid certificate for %s: %w", subject, fs.ErrNotExist)
	}
	return &leaf, nil
}

// Answer reports whether the request was a challenge of the cluster's own, and has been answered.
func (a *ACME) Answer(w http.ResponseWriter, r *http.Request, host string) bool {
	if !certmagic.LooksLikeHTTPChallenge(r) {
		return false
	}
	_, isWanted := a.OrderFor(host)
	return isWanted && a.issuer.HandleHTTPChallenge(w, r)
}

// Close ends the orders that are under way.
func (a *ACME) Close() {
	a.bySubject.Close()
	a.byAccount.Close()
	a.cache.Stop()
}

func isWildcard(subject string) bool { return strings.HasPrefix(subject, "*.") }

func describe(leaf *x509.Certificate) catalog.Issued {
	return catalog.Issued{Serial: leaf.SerialNumber.String(), Issuer: leaf.Issuer.CommonName, From: leaf.NotBefore, Expires: leaf.NotAfter}
}
