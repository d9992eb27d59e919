package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
)

type accountCommand struct {
	List     accountList     `cmd:"" help:"List accounts."`
	Create   accountCreate   `cmd:"" help:"Add an account, and print its variables for wrangler."`
	Suspend  accountSuspend  `cmd:"" help:"Stop all that an account serves and runs, and keep its data."`
	Resume   accountResume   `cmd:"" help:"End a suspension."`
	Delete   accountDelete   `cmd:"" help:"End an account. Its code and data are kept for the retention."`
	Undelete accountUndelete `cmd:"" help:"Bring back a deleted account, and print its new variables."`
	Purge    accountPurge    `cmd:"" help:"Erase a deleted account's code and data now."`
	Quota    accountQuota    `cmd:"" help:"Bound an account. 0 takes a bound away."`
	Usage    accountUsage    `cmd:"" help:"Show what an account has, and what each of its Workers used."`
	Audit    accountAudit    `cmd:"" help:"List who changed what, newest first."`
}

type tokenCommand struct {
	List     tokenList     `cmd:"" help:"List tokens."`
	Create   tokenCreate   `cmd:"" help:"Add a token, and print its variables for wrangler."`
	Operator tokenOperator `cmd:"" help:"Add a token for one operator, and print its variables."`
	Revoke   tokenRevoke   `cmd:"" help:"Remove a token."`
}

type accountList struct{ listing }

func (c *accountList) Run(ctx context.Context, remote client.Client) error {
	return printRemote(ctx, remote, "/hearth/v1/accounts", c.listing,
		"ID\tNAME\tCREATED\tSTATE\tQUOTA", func(a catalog.Account) []any {
			return []any{a.ID, a.Name, a.Created.Format(time.DateOnly), describeState(a), describeQuota(a)}
		})
}

func describeState(a catalog.Account) string {
	switch {
	case a.IsDueForPurge(time.Now()):
		return "being purged"
	case a.IsDeleted():
		return "deleted, kept until " + a.Deletion.Until.Format(time.RFC3339)
	case a.Suspended:
		return "suspended"
	}
	return "active"
}

type accountCreate struct {
	Name string `arg:"" json:"name" help:"Its Workers answer at <worker>.<name>.<domain>."`
}

func (c *accountCreate) Run(ctx context.Context, remote client.Client) error {
	return createToken(ctx, remote, "/hearth/v1/accounts", c)
}

// suspension is what is suspended or resumed.
type suspension struct {
	Account string  `arg:"" help:"The account's name or ID."`
	Worker  *string `env:"-" placeholder:"NAMESPACE/NAME" help:"Only this user Worker. The account's own token can do that."`
}

func (s *suspension) send(ctx context.Context, remote client.Client, method, done string) error {
	path := accountPath(s.Account)
	what := "The account " + s.Account
	// An empty --worker, as from a variable that is not set, must not stand for the whole account.
	if s.Worker != nil {
		namespace, name, _ := strings.Cut(strings.TrimSpace(*s.Worker), "/")
		if namespace == "" || name == "" {
			return fmt.Errorf("--worker %q: name a Worker of a dispatch namespace, as in users/ann", *s.Worker)
		}
		path += "/namespaces/" + url.PathEscape(namespace) + "/workers/" + url.PathEscape(name)
		what = "The Worker " + namespace + "/" + name
	}
	if err := remote.Call(ctx, method, path+"/suspension", nil, nil); err != nil {
		return err
	}
	fmt.Printf("%s is %s.\n", what, done)
	return nil
}

type accountSuspend struct{ suspension }

func (c *accountSuspend) Run(ctx context.Context, remote client.Client) error {
	return c.send(ctx, remote, http.MethodPut, "suspended")
}

type accountResume struct{ suspension }

func (c *accountResume) Run(ctx context.Context, remote client.Client) error {
	return c.send(ctx, remote, http.MethodDelete, "resumed")
}

// createToken prints the new token.
func createToken(ctx context.Context, remote client.Client, path string, body any) error {
	var made apitypes.NewToken
	if err := remote.Call(ctx, http.MethodPost, path, body, &made); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Token %s. Its secret is shown only now.\n", made.ID)
	printExports(remote.BaseURL, made.Secret, made.Account)
	return nil
}

type tokenList struct{ listing }

func (c *tokenList) Run(ctx context.Context, remote client.Client) error {
	return printRemote(ctx, remote, "/hearth/v1/tokens", c.listing,
		"ID\tACCOUNT\tNAME\tOPERATOR\tCREATED\tSCOPES\tEXPIRES\tWORKERS", func(t catalog.Token) []any {
			expires := "never"
			if !t.Expires.IsZero() {
				expires = t.Expires.Format(time.RFC3339)
			}
			return []any{t.ID, t.Account, t.Name, t.Operator, t.Created.Format(time.DateOnly),
				cmp.Or(strings.Join(t.Scopes, ","), "all"), expires, cmp.Or(strings.Join(t.Workers, ","), "all")}
		})
}

type tokenCreate struct {
	Account string   `arg:"" json:"account" help:"The account's name or ID."`
	Name    string   `arg:"" json:"name" help:"What the token is for. Deployments show it as their author."`
	Scopes  []string `json:"scopes" placeholder:"SCOPE" help:"Only these: workers, storage, zones, each with or without :read."`
	Workers []string `env:"-" json:"workers" placeholder:"WORKER" help:"Only these Workers, each NAME or NAMESPACE/NAME."`
	expiring
}

// expiring is the flag of the commands that make a token.
type expiring struct {
	Life    string    `name:"expires" json:"-" placeholder:"TIME" help:"After how long it stops working, as in 12h or 90d."`
	Expires time.Time `kong:"-" json:"expires,omitzero"`
}

func (e *expiring) setExpires() error {
	if e.Life == "" {
		return nil
	}
	life, err := apitypes.ParseDuration(e.Life)
	if err != nil {
		return fmt.Errorf("--expires %q: use a time such as 12h or 90d", e.Life)
	}
	e.Expires = time.Now().Add(life).UTC()
	return nil
}

func (c *tokenCreate) Run(ctx context.Context, remote client.Client) error {
	if err := c.setExpires(); err != nil {
		return err
	}
	return createToken(ctx, remote, "/hearth/v1/tokens", c)
}

type tokenOperator struct {
	Name string `arg:"" json:"name" help:"Whose it is. The audit log shows this name."`
	expiring
}

func (c *tokenOperator) Run(ctx context.Context, remote client.Client) error {
	if err := c.setExpires(); err != nil {
		return err
	}
	return createToken(ctx, remote, "/hearth/v1/operators", c)
}

type tokenRevoke struct {
	ID string `arg:"" help:"The token's ID, from hearth token list."`
}

func (c *tokenRevoke) Run(ctx context.Context, remote client.Client) error {
	return remote.Call(ctx, http.MethodDelete, "/hearth/v1/tokens/"+url.PathEscape(c.ID), nil, nil)
}
