package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/hearth-workers/hearth/internal/api"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/client"
)

type accountCommand struct {
	List   accountList   `cmd:"" help:"List accounts."`
	Create accountCreate `cmd:"" help:"Add an account, and print its variables for wrangler."`
}

type tokenCommand struct {
	List   tokenList   `cmd:"" help:"List tokens."`
	Create tokenCreate `cmd:"" help:"Add a token, and print its variables for wrangler."`
	Revoke tokenRevoke `cmd:"" help:"Remove a token."`
}

type accountList struct{ listing }

func (c *accountList) Run(ctx context.Context, remote client.Client) error {
	return printRemote(ctx, remote, "/hearth/v1/accounts", c.listing, "ID\tNAME\tCREATED", func(a catalog.Account) []any {
		return []any{a.ID, a.Name, a.Created.Format(time.DateOnly)}
	})
}

type accountCreate struct {
	Name string `arg:"" json:"name" help:"Its Workers answer at <worker>.<name>.<domain>."`
}

func (c *accountCreate) Run(ctx context.Context, remote client.Client) error {
	return createToken(ctx, remote, "/hearth/v1/accounts", c)
}

func createToken(ctx context.Context, remote client.Client, path string, body any) error {
	var made api.NewToken
	if err := remote.Call(ctx, http.MethodPost, path, body, &made); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Token %s. Its secret is shown only now.\n", made.ID)
	printExports(remote.BaseURL, made.Secret, made.Account)
	return nil
}

type tokenList struct{ listing }

func (c *tokenList) Run(ctx context.Context, remote client.Client) error {
	return printRemote(ctx, remote, "/hearth/v1/tokens", c.listing, "ID\tACCOUNT\tNAME\tOPERATOR\tCREATED", func(t catalog.Token) []any {
		return []any{t.ID, t.Account, t.Name, t.Operator, t.Created.Format(time.DateOnly)}
	})
}

type tokenCreate struct {
	Account string `arg:"" json:"account" help:"The account's name or ID."`
	Name    string `arg:"" json:"name" help:"What the token is for. Deployments show it as their author."`
}

func (c *tokenCreate) Run(ctx context.Context, remote client.Client) error {
	return createToken(ctx, remote, "/hearth/v1/tokens", c)
}

type tokenRevoke struct {
	ID string `arg:"" help:"The token's ID, from hearth token list."`
}

func (c *tokenRevoke) Run(ctx context.Context, remote client.Client) error {
	return remote.Call(ctx, http.MethodDelete, "/hearth/v1/tokens/"+url.PathEscape(c.ID), nil, nil)
}
