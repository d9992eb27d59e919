// Package resources has Cloudflare's rules for an account's KV namespaces, databases, buckets,
// queues, Workflows, Hyperdrive configs and stored secrets:
// what they may be called, and the errors that wrangler expects.
package resources

import (
	"cmp"
	"net/http"
	"regexp"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
)

// rules are those for one kind of resource.
type rules struct {
	name *regexp.Regexp
	// nameHelp says in words what name allows.
	nameHelp string
	// missingCode and takenCode are the error codes for a name that does not exist, and one that does.
	missingCode, takenCode int
	// command is wrangler's for making one.
	command string
}

var secretName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,255}$`)

var kinds = map[catalog.Kind]rules{
	catalog.KindKV: {
		name:        regexp.MustCompile(`^[^\x00-\x1f]{1,512}$`),
		nameHelp:    "up to 512 characters",
		missingCode: 10013,
		takenCode:   10014,
		command:     "kv namespace create",
	},
	catalog.KindD1: {
		name:        regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,254}$`),
		nameHelp:    "up to 255 letters, digits, dashes and underscores",
		missingCode: 7404,
		takenCode:   7502,
		command:     "d1 create",
	},
	catalog.KindR2: {
		name:        regexp.MustCompile(`^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$`),
		nameHelp:    "3 to 63 lower-case letters, digits and inner dashes",
		missingCode: 10006,
		takenCode:   10004,
		command:     "r2 bucket create",
	},
	catalog.KindQueue: {
		name:        regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,62}$`),
		nameHelp:    "up to 63 letters, digits, dashes and underscores",
		missingCode: 11000,
		takenCode:   11009,
		command:     "queues create",
	},
	catalog.KindWorkflow: {
		name:        regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$`),
		nameHelp:    "up to 64 letters, digits, dashes and underscores",
		missingCode: 10200,
		takenCode:   apierror.CodeTaken,
		command:     "deploy",
	},
	catalog.KindHyperdrive: {
		name:        regexp.MustCompile(`^[^\x00-\x1f]{1,512}$`),
		nameHelp:    "up to 512 characters",
		missingCode: 2006,
		takenCode:   2017,
		command:     "hyperdrive create",
	},
	catalog.KindSecretStore: {
		name:        secretName,
		nameHelp:    "up to 255 letters, digits, dashes and underscores",
		missingCode: apierror.CodeNotFound,
		takenCode:   apierror.CodeTaken,
		command:     "secrets-store store create",
	},
	catalog.KindSecret: {
		name:        secretName,
		nameHelp:    "up to 255 letters, digits, dashes and underscores",
		missingCode: apierror.CodeNotFound,
		takenCode:   apierror.CodeTaken,
		command:     "secrets-store secret create",
	},
}

// Find returns a resource by its ID or its name.
func Find(s *catalog.Snapshot, account string, kind catalog.Kind, id string) (*catalog.Resource, error) {
	if r := cmp.Or(s.Resource(account, kind, id), s.Named(account, kind, "", id)); r != nil {
		return r, nil
	}
	return nil, apierror.New(http.StatusNotFound, kinds[kind].missingCode,
		"this account has no %s %.300q. Make one with: wrangler %s", kind, id, kinds[kind].command)
}

// CheckName fails for a name that a resource of the kind may not have.
func CheckName(kind catalog.Kind, name string) error {
	if rules := kinds[kind]; !rules.name.MatchString(name) {
		return apierror.Invalid("%s name %.600q: use %s", kind, name, rules.nameHelp)
	}
	return nil
}

// Put adds or replaces a resource, if its name is allowed and free.
func Put(tx *catalog.Tx, r *catalog.Resource) error {
	if err := CheckName(r.Kind, r.Name); err != nil {
		return err
	}
	if other := tx.Named(r.Account, r.Kind, r.Owner, r.Name); other != nil && other.ID != r.ID {
		return apierror.New(http.StatusConflict, kinds[r.Kind].takenCode, "a %s named %q already exists", r.Kind, r.Name)
	}
	return tx.PutResource(r)
}
