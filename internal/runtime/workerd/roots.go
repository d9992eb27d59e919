package workerd

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
)

// writeRoots makes a file with one certificate, whose key is thrown away. workerd's
// bucket client does not start without a root, though it speaks plain HTTP to the gateway.
func writeRoots(path string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	root := &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, root, root, public, private)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600); err != nil {
		return err
	}
	return os.Chmod(path, 0o444)
}

func (e *Engine) roots() string { return e.dir + "/roots.pem" }
