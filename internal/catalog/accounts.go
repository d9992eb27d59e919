package catalog

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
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
	// Suspended keeps all that it has, and lets none of it run or be served.
	Suspended bool `json:"suspended,omitempty"`
	// Deletion is set from when the account is deleted until it has been purged.
	Deletion Deletion `json:"deletion,omitzero"`
}

const firstAccountSetting = "first_account"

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

func (s *Snapshot) setting(name string) string {
	if value := s.Settings.Get(name); value != nil {
		return *value
	}
	return ""
}

// FirstAccount is the ID of the account that the cluster began with.
func (s *Snapshot) FirstAccount() string { return s.setting(firstAccountSetting) }

// FindAccount returns the account with this ID or name, unless that is deleted.
func (s *Snapshot) FindAccount(idOrName string) (*Account, error) {
	if account := s.Accounts.Get(idOrName); account != nil && !account.IsDeleted() {
		return account, nil
	}
	if id := s.Subdomains.Get(idOrName); id != nil {
		return s.Accounts.Get(*id), nil
	}
	return nil, fail(ErrNotFound, "there is no account %.80q. List them with: hearth account list", idOrName)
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
	account := Account{ID: NewID(), Name: name, Created: tx.now}
	return account, tx.putNamedAccount(account)
}

// RenameAccount also moves the account's Workers to the hostnames of the new name.
func (tx *Tx) RenameAccount(id, name string) (Account, error) {
	old, err := tx.FindAccount(id)
	if err != nil || old.Name == name {
		return *cmp.Or(old, new(Account)), err
	}
	account := *old
	account.Name = name
	remove(tx, &tx.Subdomains, old.Name)
	return account, tx.putNamedAccount(account)
}

// putNamedAccount stores an account under a name that must be free.
func (tx *Tx) putNamedAccount(account Account) error {
	if err := checkAccountName(account.Name); err != nil {
		return err
	}
	if tx.Subdomains.Get(account.Name) != nil || tx.Accounts.Get(account.Name) != nil {
		return fail(ErrTaken, "there is already an account %q", account.Name)
	}
	put(tx, &tx.Accounts, account.ID, account)
	put(tx, &tx.Subdomains, account.Name, account.ID)
	return nil
}
