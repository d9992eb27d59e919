// Package clusterkey derives every key that a cluster needs from the one
// secret that its nodes share.
package clusterkey

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

// MinLength is the least number of characters in a cluster key.
const MinLength = 16

// Key is a cluster's root secret.
type Key struct{ secret string }

// Parse checks a key as the operator gave it.
func Parse(text string) (Key, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if len(text) < MinLength {
		return Key{}, fmt.Errorf(
			"the cluster key has %d characters; it needs at least %d. Make one with: openssl rand -hex 32", len(text),
			MinLength)
	}
	return Key{text}, nil
}

// Derive returns 32 bytes that are good for one purpose only.
func (k Key) Derive(purpose string) []byte {
	derived, err := hkdf.Key(sha256.New, []byte(k.secret), nil, "hearth/v1/"+purpose, 32)
	if err != nil {
		panic(err) // Only for a length that SHA-256 cannot give.
	}
	return derived
}

// Fingerprint identifies the key without revealing it.
func (k Key) Fingerprint() string { return hex.EncodeToString(k.Derive("fingerprint")[:8]) }

func (k Key) sealer() cipher.AEAD {
	block, err := aes.NewCipher(k.Derive("secrets"))
	if err != nil {
		panic(err) // Only for a key of the wrong length.
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		panic(err)
	}
	return aead
}

// Seal encrypts a secret, which only the same owner can then open.
func (k Key) Seal(owner string, secret []byte) []byte {
	return k.sealer().Seal(nil, nil, secret, []byte(owner))
}

// Open decrypts what Seal returned.
func (k Key) Open(owner string, sealed []byte) ([]byte, error) {
	secret, err := k.sealer().Open(nil, nil, sealed, []byte(owner))
	if err != nil {
		return nil, errors.New("a stored secret is damaged, or was sealed with another cluster key")
	}
	return secret, nil
}
