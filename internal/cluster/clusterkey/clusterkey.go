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
	"slices"
	"strings"
	"sync/atomic"
)

// MinLength is the least number of characters in a cluster key.
const MinLength = 16

// Key is a cluster's root secret. While that is rotated it is two, one of which is current. Copies of a Key agree on which.
type Key struct {
	secrets [2]string
	// current is an index of secrets, or nil if there is one.
	current *atomic.Int32
}

// Parse checks a key as the operator gave it.
func Parse(text string) (Key, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if len(text) < MinLength {
		return Key{}, fmt.Errorf(
			"the cluster key has %d characters; it needs at least %d. Make one with: openssl rand -hex 32", len(text),
			MinLength)
	}
	return Key{secrets: [2]string{text}}, nil
}

// With returns a key that also opens what another has sealed, and can change to that one.
func (k Key) With(other Key) Key {
	if other.secret() == k.secret() {
		return k
	}
	return Key{secrets: [2]string{k.secret(), other.secret()}, current: new(atomic.Int32)}
}

// All returns its keys, each by itself, in an order that never changes.
func (k Key) All() (all []Key) {
	for i, secret := range k.secrets {
		if i == 0 || secret != "" {
			all = append(all, Key{secrets: [2]string{secret}})
		}
	}
	return all
}

// Current is the index in All of the one that seals and derives.
func (k Key) Current() int {
	if k.current == nil {
		return 0
	}
	return int(k.current.Load())
}

func (k Key) secret() string { return k.secrets[k.Current()] }

func (k Key) indexOf(fingerprint string) int {
	return slices.IndexFunc(k.All(), func(one Key) bool { return one.Fingerprint() == fingerprint })
}

// Has reports whether one of its keys has a fingerprint.
func (k Key) Has(fingerprint string) bool { return k.indexOf(fingerprint) >= 0 }

// Use makes that one current, if it has it.
func (k Key) Use(fingerprint string) {
	if k.current != nil && k.Has(fingerprint) {
		k.current.Store(int32(k.indexOf(fingerprint)))
	}
}

// Derive returns 32 bytes that are good for one purpose only.
func (k Key) Derive(purpose string) []byte {
	derived, err := hkdf.Key(sha256.New, []byte(k.secret()), nil, "hearth/v1/"+purpose, 32)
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
	for _, one := range k.All() {
		if secret, err := one.sealer().Open(nil, nil, sealed, []byte(owner)); err == nil {
			return secret, nil
		}
	}
	return nil, errors.New("a stored secret is damaged, or was sealed with another cluster key")
}

// Reseal seals with the current key what the other has sealed. It returns anything else as it is.
func (k Key) Reseal(owner string, sealed []byte) []byte {
	if k.current == nil {
		return sealed
	}
	secret, err := k.All()[1-k.Current()].Open(owner, sealed)
	if err != nil {
		return sealed
	}
	return k.Seal(owner, secret)
}

// APIToken is the operator's token, unless one was given.
func (k Key) APIToken() string { return hex.EncodeToString(k.Derive("api-token")[:20]) }
