package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/migrate"
	"github.com/hearth-workers/hearth/internal/node"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

type storeRekey struct {
	Store      string `arg:"" help:"A directory, postgres://user@host/database, or s3://bucket/prefix."`
	ClusterKey string `placeholder:"KEY" help:"The new key. When unset, it is the one in --data, which is made if there is none."`
	Data       string `type:"path" default:"${data}" placeholder:"DIR" help:"The files of the node that will open the store (${data})."`
}

func (storeRekey) Help() string {
	return "This is for a store whose key is lost; to change a key that you have, use: hearth key rotate. Code, data and tokens stay. " +
		"It lists the secrets that must be set again, and a Worker does not start until its own are."
}

func (c storeRekey) Run(ctx context.Context) error {
	s, err := openExisting(ctx, c.Store)
	if err != nil {
		return err
	}
	if err := peer.CheckStopped(ctx, s); err != nil {
		return fmt.Errorf("%w. It still has the key: see \"The cluster key is lost\" in docs/runbook.md before you stop it", err)
	}
	key, madeAt, err := node.LoadKey(c.ClusterKey, c.Data)
	if err != nil {
		return err
	}
	copies, err := os.MkdirTemp("", "hearth-rekey-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(copies)
	blobs, err := blob.Open(s, copies)
	if err != nil {
		return err
	}
	quiet := slog.New(slog.DiscardHandler)
	if err := catalog.ReplaceKey(ctx, s, blobs, key); err != nil {
		return err
	}
	if err := migrate.Store(ctx, s, blobs, key, quiet); err != nil {
		return err
	}
	dropped, err := certs.DropUnreadable(ctx, s, key)
	if err != nil {
		return err
	}
	opened, err := catalog.Open(ctx, s, blobs, key, quiet)
	if err != nil {
		return err
	}
	losses, err := opened.Losses(ctx)
	if err != nil {
		return err
	}

	fmt.Printf("The store now opens with the key whose fingerprint is %s.\n", key.Fingerprint())
	if madeAt != "" {
		fmt.Printf("That key is in %s. Keep a copy of it elsewhere.\n", madeAt)
	}
	if dropped > 0 {
		fmt.Println("Certificates will be ordered again.")
	}
	if len(losses) == 0 {
		fmt.Println("No secret has to be set again.")
		return nil
	}
	fmt.Println("Start a node, and set these again. A token can only be replaced.")
	return printList(listing{}, losses, "ACCOUNT\tKIND\tNAME\tSECRET", func(l catalog.Loss) []any {
		return []any{l.Account, l.Kind, l.Name, l.Secret}
	})
}
