// Package certs chooses the certificate for a TLS handshake: one that an account has uploaded,
// one from the operator's files, one by ACME, or else one from the cluster's own CA.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hearth-workers/hearth/internal/catalog"
)

const maxFile = 1 << 20

// Files are certificates from PEM files. Chains and keys may be in one file or
// in several, in any order: they are paired by their public keys.
type Files struct {
	paths  []string
	byName atomic.Pointer[map[string][]*tls.Certificate]
}

// LoadFiles reads files, and the files in folders.
func LoadFiles(paths []string) (*Files, error) {
	f := &Files{paths: paths}
	return f, f.Reload()
}

// Reload reads the files again. On an error the old certificates stay.
func (f *Files) Reload() error {
	type chain struct {
		path string
		pem  []byte
	}
	var chains []chain
	var keys [][]byte
	for _, path := range f.paths {
		files := []string{path}
		entries, err := os.ReadDir(path)
		if err == nil {
			files = nil
			for _, entry := range entries {
				if slices.Contains([]string{".pem", ".crt", ".cer", ".key"}, strings.ToLower(filepath.Ext(entry.Name()))) {
					files = append(files, filepath.Join(path, entry.Name()))
				}
			}
		}
		for _, file := range files {
			certificates, found, err := readPEM(file)
			if err != nil {
				return fmt.Errorf("--tls-cert: %w", err)
			}
			keys = append(keys, found...)
			if certificates != nil {
				chains = append(chains, chain{file, certificates})
			}
		}
	}
	byName := map[string][]*tls.Certificate{}
	for _, c := range chains {
		certificate, err := pair(c.pem, keys)
		if err != nil {
			return fmt.Errorf("--tls-cert: %s: %w", c.path, err)
		}
		if certificate != nil {
			for _, name := range certificate.Leaf.DNSNames {
				byName[strings.ToLower(name)] = append(byName[strings.ToLower(name)], certificate)
			}
		}
	}
	if len(f.paths) > 0 && len(byName) == 0 {
		return errors.New(
			"--tls-cert: found no certificate with a DNS name and its key. Give PEM files, or a folder of .pem, .crt and .key files")
	}
	for _, certificates := range byName {
		// Of an old and a renewed certificate, the renewed one wins; then the one with its chain.
		slices.SortStableFunc(certificates, func(a, b *tls.Certificate) int {
			if order := b.Leaf.NotAfter.Compare(a.Leaf.NotAfter); order != 0 {
				return order
			}
			return len(b.Certificate) - len(a.Certificate)
		})
	}
	f.byName.Store(&byName)
	return nil
}

func readPEM(path string) (certificates []byte, keys [][]byte, err error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxFile {
		return nil, nil, fmt.Errorf("%s is over 1 MiB, so it is no certificate or key", path)
	}
	rest, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	rest = withoutBOM(rest)
	for {
		var block *pem.Block
		block, rest = pem.Decode(rest)
		switch {
		case block == nil && certificates == nil && keys == nil:
			return nil, nil, fmt.Errorf("%s has no PEM certificate or key. Convert it with: openssl x509 -inform der", path)
		case block == nil:
			return certificates, keys, nil
		case block.Type == "CERTIFICATE":
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		case block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "":
			return nil, nil, fmt.Errorf("%s has a key with a passphrase. Remove it with: openssl pkey", path)
		case strings.HasSuffix(block.Type, "PRIVATE KEY"):
			keys = append(keys, pem.EncodeToMemory(block))
		}
	}
}

func withoutBOM(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\ufeff"), nil) }

// pair finds a chain's key. It returns nil for a file of CA certificates alone.
func pair(chain []byte, keys [][]byte) (*tls.Certificate, error) {
	for _, key := range keys {
		if certificate, err := tls.X509KeyPair(chain, key); err == nil {
			return &certificate, nil
		}
	}
	first, _ := pem.Decode(chain)
	leaf, err := x509.ParseCertificate(first.Bytes)
	if err != nil || leaf.IsCA && len(leaf.DNSNames) == 0 {
		return nil, err
	}
	return nil, errors.New("none of the keys belongs to this certificate. Give its key file with another --tls-cert")
}

// covering returns the certificates for a name, the best first. The nil Files has none.
func (f *Files) covering(name string) []*tls.Certificate {
	if f == nil {
		return nil
	}
	byName := *f.byName.Load()
	_, parent, _ := strings.Cut(name, ".")
	return slices.Concat(byName[name], byName["*."+parent])
}

// Covers reports whether there is a certificate for the name.
func (f *Files) Covers(name string) bool { return len(f.covering(name)) > 0 }

// Describe returns the name's certificate, if there is one.
func (f *Files) Describe(name string) (_ catalog.Issued, isCovered bool) {
	for _, certificate := range f.covering(name) {
		return describe(certificate.Leaf), true
	}
	return catalog.Issued{}, false
}

// Find returns a certificate for the name that the client can use, or nil.
func (f *Files) Find(name string, hello *tls.ClientHelloInfo) *tls.Certificate {
	for _, certificate := range f.covering(name) {
		if hello.SupportsCertificate(certificate) == nil {
			return certificate
		}
	}
	return nil
}
