package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
)

type retentionCommand struct {
	Days *int `arg:"" optional:"" help:"The new retention, from 0 to 365. Without, it is shown."`
}

func (c *retentionCommand) Run(ctx context.Context, remote client.Client) error {
	const path, day = "/hearth/v1/retention", 24 * 60 * 60
	var retention apitypes.Retention
	var err error
	switch {
	case c.Days == nil:
		err = remote.Call(ctx, http.MethodGet, path, nil, &retention)
	case *c.Days < 0 || *c.Days > 365:
		err = fmt.Errorf("%d days: use 0 to 365", *c.Days)
	default:
		err = remote.Call(ctx, http.MethodPut, path, apitypes.Retention{Seconds: *c.Days * day}, &retention)
	}
	if err == nil {
		fmt.Printf("Databases' history, and what is deleted, are kept for %.4g days.\n", float64(retention.Seconds)/day)
	}
	return err
}

type deletedCommand struct {
	List    deletedList    `cmd:"" help:"List what the account can bring back."`
	Restore deletedRestore `cmd:"" help:"Bring one back, with its ID and its data."`
	Purge   deletedPurge   `cmd:"" help:"Erase one now, and free the room that it takes."`
}

const deletedPath = "/hearth/v1/accounts/{account}/deleted"

type deletedList struct{ listing }

func (c *deletedList) Run(ctx context.Context, remote client.Client) error {
	return printRemote(ctx, remote, deletedPath, c.listing, "KIND\tNAME\tID\tDELETED\tKEPT UNTIL", func(d apitypes.Deleted) []any {
		return []any{d.Kind, d.Name, d.ID, d.Deleted.Format(time.RFC3339), d.Until.Format(time.RFC3339)}
	})
}

type deletedRestore struct {
	Resource string `arg:"" help:"Its name or ID."`
	As       string `env:"-" placeholder:"NAME" help:"Another name, if its own has been taken since."`
}

func (c *deletedRestore) Run(ctx context.Context, remote client.Client) error {
	var restored apitypes.Deleted
	path := deletedPath + "/" + url.PathEscape(c.Resource) + "/restore"
	if err := remote.Call(ctx, http.MethodPost, path, apitypes.Deleted{Name: c.As}, &restored); err != nil {
		return err
	}
	fmt.Printf("The %s %q is back, with the ID %s.\n", restored.Kind, restored.Name, restored.ID)
	return nil
}

// confirmed is the flag of a command that destroys data.
type confirmed struct {
	Yes bool `env:"-" help:"Do it. Without this, nothing is changed."`
}

func (c confirmed) check(consequence string) error {
	if !c.Yes {
		return fmt.Errorf("%s. To do that, add --yes", consequence)
	}
	return nil
}

type deletedPurge struct {
	Resource string `arg:"" help:"Its name or ID."`
	confirmed
}

func (c *deletedPurge) Run(ctx context.Context, remote client.Client) error {
	if err := c.check("this erases its data, which only a backup could then bring back"); err != nil {
		return err
	}
	var purged apitypes.Deleted
	if err := remote.Call(ctx, http.MethodDelete, deletedPath+"/"+url.PathEscape(c.Resource), nil, &purged); err != nil {
		return err
	}
	fmt.Printf("The %s %q is purged.\n", purged.Kind, purged.Name)
	return nil
}

func deletedAccountPath(name string) string {
	return "/hearth/v1/deleted-accounts/" + url.PathEscape(name)
}

type accountDelete struct {
	Account string `arg:"" help:"The account's name or ID."`
	Purge   bool   `env:"-" help:"Also erase its code and data now."`
	confirmed
}

func (c *accountDelete) Run(ctx context.Context, remote client.Client) error {
	if err := c.check("this stops all that the account runs, revokes its tokens, and frees its name and its zones"); err != nil {
		return err
	}
	var deleted catalog.Account
	if err := remote.Call(ctx, http.MethodDelete, accountPath(c.Account), nil, &deleted); err != nil {
		return err
	}
	if c.Purge {
		return (&accountPurge{deleted.ID, c.confirmed}).Run(ctx, remote)
	}
	fmt.Printf("The account %s, with the ID %s, is deleted. Its code and data are kept until %s.\n", deleted.Name, deleted.ID,
		deleted.Deletion.Until.Format(time.RFC3339))
	return nil
}

type accountUndelete struct {
	Account string `arg:"" json:"-" help:"The deleted account's name or ID."`
	As      string `env:"-" json:"name" placeholder:"NAME" help:"Another name, if its own has been taken since."`
}

func (c *accountUndelete) Run(ctx context.Context, remote client.Client) error {
	return createToken(ctx, remote, deletedAccountPath(c.Account)+"/restore", c)
}

type accountPurge struct {
	Account string `arg:"" help:"The deleted account's name or ID."`
	confirmed
}

func (c *accountPurge) Run(ctx context.Context, remote client.Client) error {
	if err := c.check("this erases the account's code and data, which only a backup could then bring back"); err != nil {
		return err
	}
	var purge apitypes.Purge
	err := remote.Call(ctx, http.MethodDelete, deletedAccountPath(c.Account), nil, &purge)
	for err == nil && !purge.Done {
		fmt.Fprintln(os.Stderr, "The purge is under way, and goes on if you stop this. Should it fail, a node's log says why.")
		err = remote.Call(ctx, http.MethodDelete, deletedAccountPath(purge.ID), nil, &purge)
		if refusal, isRefusal := errors.AsType[*apierror.Error](err); isRefusal && refusal.Status == http.StatusNotFound {
			err = nil
			purge.Done = true
		}
	}
	if err == nil {
		fmt.Printf("The account %s, with the ID %s, is purged.\n", purge.Name, purge.ID)
	}
	return err
}
