package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
	"github.com/hearth-workers/hearth/internal/node/stores"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/store/s3"
	"github.com/hearth-workers/hearth/internal/upkeep/backup"
)

// openBackups opens the place that has them. On S3 that may be another server than the cluster's own.
func openBackups(ctx context.Context, url string, create bool) (*backup.Vault, error) {
	s, err := stores.OpenPlain(ctx, url, create, s3.Server{
		Endpoint:     os.Getenv("BACKUP_AWS_ENDPOINT_URL"),
		Region:       os.Getenv("BACKUP_AWS_REGION"),
		AccessKey:    os.Getenv("BACKUP_AWS_ACCESS_KEY_ID"),
		SecretKey:    os.Getenv("BACKUP_AWS_SECRET_ACCESS_KEY"),
		SessionToken: os.Getenv("BACKUP_AWS_SESSION_TOKEN"),
	})
	if err != nil {
		return nil, err
	}
	return backup.Open(ctx, s, create)
}

type storeBackup struct {
	From string `arg:"" help:"The cluster's store: a directory, postgres://user@host/database, or s3://bucket/prefix."`
	To   string `arg:"" help:"The place for its backups: one that is empty, or has earlier ones."`
	Keep int    `env:"-" placeholder:"N" help:"Afterwards, delete all but the newest N backups."`
}

func (storeBackup) Help() string {
	return "The cluster may be serving. Only what the destination lacks is copied. If it is on another S3 server, " +
		"set BACKUP_AWS_ENDPOINT_URL, BACKUP_AWS_ACCESS_KEY_ID and BACKUP_AWS_SECRET_ACCESS_KEY."
}

func (c storeBackup) Run(ctx context.Context) error {
	if c.Keep < 0 {
		return fmt.Errorf("--keep %d: use 1 or more", c.Keep)
	}
	from, err := openExisting(ctx, c.From)
	if err != nil {
		return err
	}
	if err := catalog.CheckStore(ctx, from); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	vault, err := openBackups(ctx, c.To, true)
	if err != nil {
		return err
	}
	var shown progress
	defer shown.clear()
	made, copied, err := vault.Backup(ctx, from, shown.show)
	if err != nil {
		return fmt.Errorf("the backup is unfinished, and the next goes on from it: %w", err)
	}
	shown.clear()
	fmt.Printf("The backup %s has %d keys, %s. It copied %s. It opens with the cluster key whose fingerprint is %s.\n",
		made.Name, made.Keys, bytesize.Size(made.Bytes), describeTally(copied), made.Fingerprint)
	if c.Keep == 0 {
		return nil
	}
	return vault.Prune(ctx, c.Keep, shown.show)
}

type storeBackups struct {
	Place string `arg:"" help:"The place that has the backups."`
	listing
}

func (c storeBackups) Run(ctx context.Context) error {
	vault, err := openBackups(ctx, c.Place, false)
	if err != nil {
		return err
	}
	all, err := vault.List(ctx)
	if err != nil {
		return err
	}
	return printList(c.listing, all, "NAME\tTOOK\tKEYS\tSIZE\tKEY'S FINGERPRINT", func(s backup.Summary) []any {
		return []any{s.Name, s.Ended.Sub(s.Began).Round(time.Second), s.Keys, bytesize.Size(s.Bytes), s.Fingerprint}
	})
}

type storeRestore struct {
	From    string `arg:"" help:"The place that has the backups."`
	To      string `arg:"" help:"An empty store, or with --account that of a running cluster."`
	Backup  string `env:"-" placeholder:"NAME" help:"One from hearth store backups (the newest)."`
	Account string `env:"-" placeholder:"NAME" help:"Restore only this account. It needs HEARTH_CLUSTER_KEY."`
	As      string `env:"-" placeholder:"NAME" help:"A new name for the account, if the cluster has another with its own."`
	Replace bool   `env:"-" help:"If the cluster has the account, lose all that that has now."`
	Bucket  string `env:"-" placeholder:"URL" help:"s3://bucket/prefix, for the large values of a destination on PostgreSQL."`

	ClusterKey string `placeholder:"KEY" help:"The running cluster's key."`
	BackupKey  string `placeholder:"KEY" help:"The backup's key, if that is another."`
}

func (c storeRestore) Run(ctx context.Context) error {
	if c.Account == "" && (c.As != "" || c.Replace) {
		return errors.New("--as and --replace go with --account")
	}
	if c.Account != "" && c.Bucket != "" {
		return errors.New("--bucket is for an empty store. That of a running cluster knows its own")
	}
	vault, err := openBackups(ctx, c.From, false)
	if err != nil {
		return err
	}
	chosen, err := vault.Find(ctx, c.Backup)
	if err != nil {
		return err
	}
	if c.Account != "" {
		return c.restoreAccount(ctx, vault, chosen)
	}
	to, err := stores.Open(ctx, c.To, stores.Options{Create: true, Bucket: c.Bucket, IsDestination: true})
	if err != nil {
		return err
	}
	var shown progress
	err = vault.Restore(ctx, chosen, to, shown.show)
	shown.clear()
	if err == nil {
		fmt.Printf("Restored the backup %s. Nodes need the cluster key whose fingerprint is %s. If that is lost, run: hearth store rekey\n",
			chosen.Name, chosen.Fingerprint)
	}
	return err
}

func (c storeRestore) restoreAccount(ctx context.Context, vault *backup.Vault, chosen backup.Summary) error {
	to, err := openExisting(ctx, c.To)
	if err != nil {
		return err
	}
	copies, err := os.MkdirTemp("", "hearth-restore-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(copies)
	key, err := c.bothKeys(chosen)
	if err != nil {
		return err
	}
	live, err := openRunningCatalog(ctx, to, copies, key)
	if err != nil {
		return err
	}
	var shown progress
	account, err := vault.RestoreAccount(ctx, backup.AccountRestore{
		Backup: chosen, Account: c.Account, As: c.As, Replace: c.Replace, To: to, Catalog: live, Progress: shown.show,
		ResealUploads: func(ctx context.Context, account string) error { return certs.ResealUploads(ctx, to, key, account) },
	})
	shown.clear()
	if err == nil {
		fmt.Printf("Restored the account %s from the backup %s. Nodes serve it within 5 s.\n", account.Name, chosen.Name)
	}
	return err
}

// bothKeys returns the running cluster's key, which also opens what the backup's sealed.
func (c storeRestore) bothKeys(chosen backup.Summary) (clusterkey.Key, error) {
	key, err := clusterkey.Parse(c.ClusterKey)
	if err != nil {
		return key, fmt.Errorf("set HEARTH_CLUSTER_KEY to the running cluster's key: %w", err)
	}
	old, err := clusterkey.Parse(cmp.Or(c.BackupKey, c.ClusterKey))
	if err != nil || old.Fingerprint() != chosen.Fingerprint {
		return key, fmt.Errorf("set HEARTH_BACKUP_KEY to the key of the backup's time, whose fingerprint is %s", chosen.Fingerprint)
	}
	return key.With(old), nil
}

// openRunningCatalog opens that of the cluster which is restored to. copies is a folder for its blobs.
func openRunningCatalog(ctx context.Context, to store.Store, copies string, key clusterkey.Key) (*catalog.Catalog, error) {
	if err := catalog.CheckStore(ctx, to); err != nil {
		return nil, fmt.Errorf("the destination: %w", err)
	}
	blobs, err := blob.Open(to, copies)
	if err != nil {
		return nil, err
	}
	return catalog.Open(ctx, to, blobs, key, slog.New(slog.DiscardHandler))
}
