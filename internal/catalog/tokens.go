package catalog

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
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
	Operator bool `json:"operator,omitempty"`
	// Personal marks a token that was made for one of several operators.
	Personal bool      `json:"personal,omitempty"`
	Created  time.Time `json:"created"`
	Reach
	// Policies is the JSON that its scopes were given as, if that was in Cloudflare's form.
	Policies json.RawMessage `json:"policies,omitempty"`
}

// IsClusters reports whether this is the operator's token that nodes are started with, of which there is only one.
func (t *Token) IsClusters() bool { return t.Operator && !t.Personal }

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

// clustersToken returns the verifier of the cluster's token, or "" if there is none.
func (s *Snapshot) clustersToken() string {
	for verifier, token := range s.Tokens.Prefix("") {
		if token.IsClusters() {
			return verifier
		}
	}
	return ""
}

// Bootstrap makes the first account and the cluster's token, unless they
// exist. With replace, the secret takes the place of that token's old one.
func (tx *Tx) Bootstrap(secret string, replace bool) error {
	if tx.FirstAccount() == "" {
		first, err := tx.CreateAccount("default")
		if err != nil {
			return err
		}
		put(tx, &tx.Settings, firstAccountSetting, first.ID)
	}
	old := tx.clustersToken()
	if old != "" && (!replace || old == verifierOf(signingKeyOf(secret))) {
		return nil
	}
	if tx.Authenticate(secret) != nil {
		return fail(ErrTaken, "HEARTH_API_TOKEN is a token that was made for an account or a person. Give the cluster's, or leave it unset")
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
	for _, scope := range reach.Scopes {
		if !slices.Contains(Scopes, strings.TrimSuffix(scope, ":read")) {
			return Token{}, "", fail(ErrInvalid, "there is no scope %.80q. Use %s, each with or without :read", scope,
				strings.Join(Scopes, ", "))
		}
	}
	if err := tx.checkWorkers(&reach); err != nil {
		return Token{}, "", err
	}
	return tx.AddToken(Token{Account: owner.ID, Name: name, Reach: reach})
}

// CreateOperator adds a personal token for an operator. The audit log shows its name, so no other operator may have that.
func (tx *Tx) CreateOperator(name string, expires time.Time) (token Token, secret string, err error) {
	if !operatorName.MatchString(name) {
		return Token{}, "", fail(ErrInvalid, "operator name %.130q: use letters, digits and any of . _ - + @, as in ann@example.com", name)
	}
	for _, other := range tx.Tokens.Prefix("") {
		if other.Operator && strings.EqualFold(other.Name, name) && !other.Expired(tx.now) {
			return Token{}, "", fail(ErrTaken, "there is already an operator's token called %q. Choose another name, or revoke %s", other.Name, other.ID)
		}
	}
	return tx.AddToken(Token{Account: tx.FirstAccount(), Name: name, Operator: true, Personal: true, Reach: Reach{Expires: expires}})
}

var operatorName = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN._+@-]*$`)

func (tx *Tx) checkToken(token Token) error {
	if len(token.Name) > 120 {
		return fail(ErrInvalid, "the token's name has %d bytes; the limit is 120", len(token.Name))
	}
	if token.Expired(tx.now) {
		return fail(ErrInvalid, "the token would have expired already")
	}
	return nil
}

// AddToken gives a token, whose reach has been checked, its ID and its secret.
func (tx *Tx) AddToken(token Token) (_ Token, secret string, _ error) {
	if err := tx.checkToken(token); err != nil {
		return Token{}, "", err
	}
	token.ID = NewID()
	token.Created = tx.now
	return token, tx.giveSecret(token), nil
}

func (tx *Tx) giveSecret(token Token) (secret string) {
	secret = rand.Text() + rand.Text()[:14]
	tx.putToken(token, signingKeyOf(secret))
	return secret
}

// FindToken returns one of an account's tokens by its ID, with its verifier. It finds no operator's.
func (s *Snapshot) FindToken(account, id string) (verifier string, _ *StoredToken, _ error) {
	for verifier, token := range s.Tokens.Prefix("") {
		if token.ID == id && token.Account == account && !token.Operator {
			return verifier, token, nil
		}
	}
	return "", nil, fail(ErrNotFound, "the account has no token %.80q", id)
}

// EditToken changes the name, the scopes or the expiry of an account's token. Its secret stays.
func (tx *Tx) EditToken(account, id string, edit func(*Token)) (Token, error) {
	verifier, old, err := tx.FindToken(account, id)
	if err != nil {
		return Token{}, err
	}
	next := *old
	edit(&next.Token)
	put(tx, &tx.Tokens, verifier, next)
	return next.Token, tx.checkToken(next.Token)
}

// RollToken gives an account's token a new secret in place of its old one.
func (tx *Tx) RollToken(account, id string) (secret string, _ error) {
	verifier, old, err := tx.FindToken(account, id)
	if err != nil {
		return "", err
	}
	remove(tx, &tx.Tokens, verifier)
	return tx.giveSecret(old.Token), nil
}

// RevokeToken removes a token by its ID.
func (tx *Tx) RevokeToken(id string) error {
	for verifier, token := range tx.Tokens.Prefix("") {
		if token.ID != id {
			continue
		}
		if token.IsClusters() {
			return fail(ErrInvalid,
				"the cluster's token cannot be revoked. To replace it, start a node with a new HEARTH_API_TOKEN")
		}
		remove(tx, &tx.Tokens, verifier)
		return nil
	}
	return fail(ErrNotFound, "there is no token %.80q. List them with: hearth token list", id)
}
