package catalog

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Account is a tenant.
type Account struct {
	ID string `json:"id"`
	// Name is unique. The account's Workers answer at <worker>.<name>.<domain>,
	// and those of the first account at <worker>.<domain>.
	Name     string    `json:"name"`
	Created  time.Time `json:"created"`
	Quota    Quota     `json:"quota,omitzero"`
	Fullness Fullness  `json:"fullness,omitempty"`
}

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

// checkWorkers also gives a token that is limited to Workers no other scope, unless it asks.
func (tx *Tx) checkWorkers(r *Reach) error {
	if len(r.Workers) == 0 {
		return nil
	}
	if tx.Format < FormatOfTenants {
		return fail(ErrInvalid, "a node of the earlier release would let the token reach every Worker. Upgrade all nodes first")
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

const (
	firstAccountSetting  = "first_account"
	operatorTokenSetting = "operator_token"
)

var accountName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// NewID returns 32 random hex digits, the form of Cloudflare's IDs.
func NewID() string {
	var id [16]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// StableID returns an ID that depends only on the parts.
func StableID(parts ...string) string {
	sum := sha256.New()
	for _, part := range parts {
		sum.Write([]byte(part + "\x00"))
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

func hashToken(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

func (s *Snapshot) setting(name string) string {
	if value := s.Settings.Get(name); value != nil {
		return *value
	}
	return ""
}

// FirstAccount is the ID of the account that the cluster began with.
func (s *Snapshot) FirstAccount() string { return s.setting(firstAccountSetting) }

// Authenticate returns the token that has this secret, or nil.
func (s *Snapshot) Authenticate(secret string) *Token { return s.Tokens.Get(hashToken(secret)) }

// ValidToken returns the token with this ID, or nil if that is revoked or has expired.
func (s *Snapshot) ValidToken(id string, now time.Time) *Token {
	token, _ := s.AccessKey(id, now)
	return token
}

// AccessKey is ValidToken, with the secret that signs for the token in R2's S3 API. As at Cloudflare,
// that is the SHA-256 of the token's own, in hex.
func (s *Snapshot) AccessKey(id string, now time.Time) (_ *Token, secret string) {
	for hash, token := range s.Tokens.Prefix("") {
		if token.ID == id && !token.Expired(now) {
			return token, hash
		}
	}
	return nil, ""
}

// FindAccount returns the account with this ID or name.
func (s *Snapshot) FindAccount(idOrName string) (*Account, error) {
	if account := s.Accounts.Get(idOrName); account != nil {
		return account, nil
	}
	if id := s.Subdomains.Get(idOrName); id != nil {
		return s.Accounts.Get(*id), nil
	}
	return nil, fail(ErrNotFound, "there is no account %.80q. List them with: hearth account list", idOrName)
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
	old := tx.setting(operatorTokenSetting)
	hash := hashToken(secret)
	if old == "" || replace && old != hash {
		if tx.Tokens.Get(hash) != nil {
			return fail(ErrTaken, "HEARTH_API_TOKEN is an account's token. Give the operator's, or leave it unset")
		}
		remove(tx, &tx.Tokens, old)
		put(tx, &tx.Tokens, hash, Token{
			ID:       NewID(),
			Account:  tx.FirstAccount(),
			Name:     "operator",
			Operator: true,
			Created:  tx.now,
		})
		put(tx, &tx.Settings, operatorTokenSetting, hash)
	}
	return nil
}

func checkAccountName(name string) error {
	if !accountName.MatchString(name) {
		return fail(ErrInvalid,
			"account name %.80q: it becomes part of a hostname, so use up to 63 lower-case letters, digits and inner dashes",
			name)
	}
	return nil
}

// CreateAccount adds a tenant.
func (tx *Tx) CreateAccount(name string) (Account, error) {
	if err := checkAccountName(name); err != nil {
		return Account{}, err
	}
	if _, err := tx.FindAccount(name); err == nil {
		return Account{}, fail(ErrTaken, "there is already an account %q", name)
	}
	account := Account{ID: NewID(), Name: name, Created: tx.now}
	put(tx, &tx.Accounts, account.ID, account)
	put(tx, &tx.Subdomains, name, account.ID)
	return account, nil
}

// CreateToken adds a token for an account. Only the secret's hash is kept.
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
	put(tx, &tx.Tokens, hashToken(secret), token)
	return token, secret, nil
}

// RevokeToken removes a token by its ID.
func (tx *Tx) RevokeToken(id string) error {
	for hash, token := range tx.Tokens.Prefix("") {
		if token.ID != id {
			continue
		}
		if token.Operator {
			return fail(ErrInvalid,
				"the operator's token cannot be revoked. To replace it, start a node with a new HEARTH_API_TOKEN")
		}
		remove(tx, &tx.Tokens, hash)
		return nil
	}
	return fail(ErrNotFound, "there is no token %.80q. List them with: hearth token list", id)
}
