package catalog

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Token lets its holder use the API for one account.
type Token struct {
	ID      string `json:"id"`
	Account string `json:"account"`
	Name    string `json:"name"`
	// Operator also allows managing the cluster, its accounts and their tokens.
	Operator bool      `json:"operator,omitempty"`
	Created  time.Time `json:"created"`
	Reach
}

// Reach narrows a token. The zero Reach is all of its account, for ever.
type Reach struct {
	Scopes  []string  `json:"scopes,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	// Workers, unless it is empty, names the only ones that the token reaches. One in a dispatch namespace is <namespace>/<name>.
	Workers []string `json:"workers,omitempty"`
}

const maxTokenWorkers = 100

// IsLimited reports whether the token is only for some Workers.
func (r Reach) IsLimited() bool { return len(r.Workers) > 0 }

// Reaches reports whether a Worker is among the token's. namespace is a name, or empty.
func (r Reach) Reaches(namespace, worker string) bool {
	if namespace != "" {
		namespace += "/"
	}
	return len(r.Workers) == 0 || slices.Contains(r.Workers, namespace+worker) && !strings.Contains(worker, "/")
}

// Reaches is Reach.Reaches for a Worker's key.
func (s *Snapshot) Reaches(r Reach, worker WorkerKey) bool {
	namespace := ""
	if found := s.NamespaceOf(worker); found != nil {
		namespace = found.Name
	}
	return r.Reaches(namespace, worker.Name())
}

// checkWorkers also gives a token that is limited to Workers no other scope, unless it asks.
func (tx *Tx) checkWorkers(r *Reach) error {
	if len(r.Workers) == 0 {
		return nil
	}
	for _, name := range r.Workers {
		if err := CheckWorkerName(name[strings.IndexByte(name, '/')+1:]); err != nil {
			return err
		}
	}
	if len(r.Scopes) == 0 {
		r.Scopes = []string{"workers"}
	}
	return Between("the number of the token's Workers", len(r.Workers), 1, maxTokenWorkers)
}

// Scopes are the parts of an account. With ":read" after it, a scope allows no change.
var Scopes = []string{"workers", "storage", "zones"}

// Allows reports whether a scope may be read, or with write changed.
func (r Reach) Allows(scope string, write bool) bool {
	return len(r.Scopes) == 0 || slices.Contains(r.Scopes, scope) || !write && slices.Contains(r.Scopes, scope+":read")
}

// Expired reports whether its time is over.
func (r Reach) Expired(now time.Time) bool { return !r.Expires.IsZero() && !now.Before(r.Expires) }

// A token's secret is kept nowhere. Two things are made of it:
//
//   - Its signing key, the secret's SHA-256, is what S3 clients sign with, as at Cloudflare. A node needs
//     the key itself to check a signature, so it is stored sealed.
//   - Its verifier, the SHA-256 of that key, finds the token when its secret is shown. It signs nothing.

// StoredToken is a row of Snapshot.Tokens.
type StoredToken struct {
	Token
	// Sealed is its signing key.
	Sealed []byte `json:"sealed"`
}

func signingKeyOf(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

func verifierOf(signingKey string) string { return signingKeyOf(signingKey) }

func (c *Catalog) sealedToken(token Token, signingKey string) StoredToken {
	return StoredToken{Token: token, Sealed: c.key.Seal(token.ID, []byte(signingKey))}
}

func (tx *Tx) putToken(token Token, signingKey string) {
	put(tx, &tx.Tokens, verifierOf(signingKey), tx.catalog.sealedToken(token, signingKey))
}

// Authenticate returns the token that has this secret, or nil.
func (s *Snapshot) Authenticate(secret string) *Token {
	if stored := s.Tokens.Get(verifierOf(signingKeyOf(secret))); stored != nil {
		return &stored.Token
	}
	return nil
}

// ValidToken returns the token with this ID, or nil if that is revoked or has expired.
func (s *Snapshot) ValidToken(id string, now time.Time) *StoredToken {
	for _, token := range s.Tokens.Prefix("") {
		if token.ID == id && !token.Expired(now) {
			return token
		}
	}
	return nil
}

// SigningKey returns what signs for a token in R2's S3 API. It fails if that was sealed with a key that is lost.
func (c *Catalog) SigningKey(token *StoredToken) (string, error) {
	key, err := c.key.Open(token.ID, token.Sealed)
	return string(key), err
}

// operatorsToken returns the verifier of the operator's token, or "" if there is none.
func (s *Snapshot) operatorsToken() string {
	for verifier, token := range s.Tokens.Prefix("") {
		if token.Operator {
			return verifier
		}
	}
	return ""
}

// Bootstrap makes the first account and the operator's token, unless they
// exist. With replace, the secret takes the place of the operator's old one.
func (tx *Tx) Bootstrap(secret string, replace bool) error {
	if tx.FirstAccount() == "" {
		first, err := tx.CreateAccount("default")
		if err != nil {
			return err
		}
		put(tx, &tx.Settings, firstAccountSetting, first.ID)
	}
	old := tx.operatorsToken()
	if old != "" && (!replace || old == verifierOf(signingKeyOf(secret))) {
		return nil
	}
	if tx.Authenticate(secret) != nil {
		return fail(ErrTaken, "HEARTH_API_TOKEN is an account's token. Give the operator's, or leave it unset")
	}
	remove(tx, &tx.Tokens, old)
	tx.putToken(Token{ID: NewID(), Account: tx.FirstAccount(), Name: "operator", Operator: true, Created: tx.now}, signingKeyOf(secret))
	return nil
}

// CreateToken adds a token for an account. Its secret is not kept.
func (tx *Tx) CreateToken(account, name string, reach Reach) (token Token, secret string, err error) {
	owner, err := tx.FindAccount(account)
	if err != nil {
		return Token{}, "", err
	}
	if len(name) > 120 {
		return Token{}, "", fail(ErrInvalid, "the token's name has %d bytes; the limit is 120", len(name))
	}
	for _, scope := range reach.Scopes {
		if !slices.Contains(Scopes, strings.TrimSuffix(scope, ":read")) {
			return Token{}, "", fail(ErrInvalid, "there is no scope %.80q. Use %s, each with or without :read", scope,
				strings.Join(Scopes, ", "))
		}
	}
	if err := tx.checkWorkers(&reach); err != nil {
		return Token{}, "", err
	}
	if reach.Expired(tx.now) {
		return Token{}, "", fail(ErrInvalid, "the token would have expired already")
	}
	token = Token{ID: NewID(), Account: owner.ID, Name: name, Created: tx.now, Reach: reach}
	secret = rand.Text() + rand.Text()[:14]
	tx.putToken(token, signingKeyOf(secret))
	return token, secret, nil
}

// RevokeToken removes a token by its ID.
func (tx *Tx) RevokeToken(id string) error {
	for verifier, token := range tx.Tokens.Prefix("") {
		if token.ID != id {
			continue
		}
		if token.Operator {
			return fail(ErrInvalid,
				"the operator's token cannot be revoked. To replace it, start a node with a new HEARTH_API_TOKEN")
		}
		remove(tx, &tx.Tokens, verifier)
		return nil
	}
	return fail(ErrNotFound, "there is no token %.80q. List them with: hearth token list", id)
}
