package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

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
