package main

import (
	"context"
	"net/http"
	"net/url"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
)

type bindingCommand struct {
	List   bindingList   `cmd:"" help:"List the types of binding that a Worker supplies."`
	Supply bindingSupply `cmd:"" help:"Make a Worker answer for a type of binding, in every account."`
	Remove bindingRemove `cmd:"" help:"Stop supplying a type of binding."`
}

const bindingsPath = "/hearth/v1/bindings"

type bindingList struct{ listing }

func (c *bindingList) Run(ctx context.Context, remote client.Client) error {
	return printRemote(ctx, remote, bindingsPath, c.listing,
		"TYPE\tWORKER\tENTRYPOINT\tACCOUNT", func(s apitypes.Supplier) []any {
			return []any{s.Type, s.Worker, s.Entrypoint, s.Account}
		})
}

type bindingSupply struct {
	Type       string `arg:"" help:"Its name in Cloudflare's API, such as ai, vectorize, images, analytics_engine or browser."`
	Worker     string `arg:"" help:"The Worker that answers."`
	Entrypoint string `env:"-" help:"One of its named exports, in place of the default."`
	Account    string `help:"The name or ID of the Worker's account (the first account)."`
}

func (c *bindingSupply) Run(ctx context.Context, remote client.Client) error {
	supplier := apitypes.Supplier{Account: c.Account, Worker: c.Worker, Entrypoint: c.Entrypoint}
	return remote.Call(ctx, http.MethodPut, bindingsPath+"/"+url.PathEscape(c.Type), supplier, nil)
}

type bindingRemove struct {
	Type string `arg:"" help:"The type of binding."`
}

func (c *bindingRemove) Run(ctx context.Context, remote client.Client) error {
	return remote.Call(ctx, http.MethodDelete, bindingsPath+"/"+url.PathEscape(c.Type), nil, nil)
}
