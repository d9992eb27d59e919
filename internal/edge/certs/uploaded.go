package certs

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// uploadsFolder is among certmagic's files, so it is sealed, rotated and backed up with them.
	uploadsFolder = layout.UploadedCertificates
	maxUploadPEM  = 64 << 10
)

// Pair is a chain and its key, in PEM.
type Pair struct {
	Chain string `json:"custom_certificate"`
	Key   string `json:"custom_key"`
}

func (p Pair) parse() (tls.Certificate, error) {
	return tls.X509KeyPair(withoutBOM([]byte(p.Chain)), withoutBOM([]byte(p.Key)))
}

// Uploads keeps the certificates that accounts give for their custom hostnames.
type Uploads struct {
	storage *storage
	leaves  *lru.Cache[string, []tls.Certificate]
}

// NewUploads returns those of a store.
func NewUploads(s store.Store, key clusterkey.Key) *Uploads {
	leaves, _ := lru.New[string, []tls.Certificate](keptLeaves)
	return &Uploads{storage: newStorage(s, key), leaves: leaves}
}

func uploadKey(account, id string) string { return uploadsFolder + account + "/" + id }

// ErrBadUpload is the kind of error for a certificate that its hostname cannot use.
var ErrBadUpload = errors.New("the certificate cannot be used")

// Put checks and stores a hostname's certificates: one, or two with different kinds of key. The result describes the first to expire.
func (u *Uploads) Put(ctx context.Context, account, host string, pairs []Pair) (*catalog.UploadedCertificate, error) {
	if len(pairs) > 2 {
		return nil, fmt.Errorf("%w: a bundle has at most two, one with an RSA key and one with an ECDSA key", ErrBadUpload)
	}
	uploaded := &catalog.UploadedCertificate{ID: catalog.NewID(), At: time.Now().UTC()}
	for _, pair := range pairs {
		issued, err := pair.check(host, uploaded.At)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrBadUpload, err)
		}
		if uploaded.Serial == "" || issued.Expires.Before(uploaded.Expires) {
			uploaded.Issued = issued
		}
	}
	text, _ := json.Marshal(pairs)
	return uploaded, u.storage.Store(ctx, uploadKey(account, uploaded.ID), text)
}

func (p Pair) check(host string, now time.Time) (catalog.Issued, error) {
	if len(p.Chain)+len(p.Key) > maxUploadPEM {
		return catalog.Issued{}, fmt.Errorf("it has over %d KiB with its key", maxUploadPEM>>10)
	}
	parsed, err := p.parse()
	if err != nil {
		return catalog.Issued{}, fmt.Errorf("%w. Give the chain and its key in PEM, with no passphrase", err)
	}
	if leaf := parsed.Leaf; now.Before(leaf.NotBefore) || now.After(leaf.NotAfter) {
		return catalog.Issued{}, fmt.Errorf("it is valid only from %s to %s", leaf.NotBefore.Format(time.RFC3339), leaf.NotAfter.Format(time.RFC3339))
	}
	return describe(parsed.Leaf), parsed.Leaf.VerifyHostname(host)
}

// Certificate returns the one of a hostname's that the client can use.
func (u *Uploads) Certificate(hello *tls.ClientHelloInfo, h *catalog.Hostname) (*tls.Certificate, error) {
	leaves, isHeld := u.leaves.Get(h.Uploaded.ID)
	if !isHeld {
		ctx, cancel := context.WithTimeout(hello.Context(), handshakePatience)
		defer cancel()
		var err error
		if leaves, err = u.load(ctx, uploadKey(h.Account, h.Uploaded.ID)); err != nil {
			return nil, fmt.Errorf("reading the uploaded certificate of %s: %w", h.Name, err)
		}
		u.leaves.Add(h.Uploaded.ID, leaves)
	}
	for i := range leaves {
		if hello.SupportsCertificate(&leaves[i]) == nil {
			return &leaves[i], nil
		}
	}
	return &leaves[0], nil
}

func (u *Uploads) load(ctx context.Context, key string) ([]tls.Certificate, error) {
	text, err := u.storage.Load(ctx, key)
	if err != nil {
		return nil, err
	}
	var pairs []Pair
	if err := json.Unmarshal(text, &pairs); err != nil {
		return nil, err
	}
	leaves := make([]tls.Certificate, len(pairs))
	for i, pair := range pairs {
		if leaves[i], err = pair.parse(); err != nil {
			return nil, err
		}
	}
	return leaves, nil
}
