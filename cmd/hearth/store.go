package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/node/bytesize"
	"github.com/hearth-workers/hearth/internal/node/stores"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

type storeCommand struct {
	Backup  storeBackup  `cmd:"" help:"Back up a store while its cluster serves."`
	Backups storeBackups `cmd:"" help:"List the whole backups in a place."`
	Restore storeRestore `cmd:"" help:"Restore a cluster from a backup, or one account into a running cluster."`
	Rekey   storeRekey   `cmd:"" help:"Give a store a new cluster key, when its own is lost."`
	Copy    storeCopy    `cmd:"" help:"Move a store whose nodes are stopped."`
	Check   storeCheck   `cmd:"" help:"Read a store, and list its damage."`
	Collect storeCollect `cmd:"" help:"Delete what nothing needs. Nodes do this once a day."`
}

// openExisting does not make a directory or a table for a mistyped URL.
func openExisting(ctx context.Context, url string) (*stores.Store, error) {
	s, err := stores.Open(ctx, url, stores.Options{})
	if errors.Is(err, fs.ErrNotExist) && !strings.Contains(url, "://") {
		return nil, fmt.Errorf("%w. A node's default store is the folder \"store\" in its --data", err)
	}
	return s, err
}

func describeTally(t upkeep.Tally) string {
	return fmt.Sprintf("%d keys, %s", t.Keys, bytesize.Size(t.Bytes))
}

type storeCopy struct {
	From   string `arg:"" help:"A directory, postgres://user@host/database, or s3://bucket/prefix."`
	To     string `arg:"" help:"One that is empty, or an unfinished copy."`
	Bucket string `env:"-" placeholder:"URL" help:"s3://bucket/prefix, for the large values of a destination on PostgreSQL."`
}

func (storeCopy) Help() string {
	return "A copy is consistent if nothing is written to FROM meanwhile, so stop its nodes first. To shorten the stop, copy once while " +
		"they run, and again after: only what differs is written. Nodes on the copy need the same HEARTH_CLUSTER_KEY."
}

func (c storeCopy) Run(ctx context.Context) error {
	from, err := openExisting(ctx, c.From)
	if err != nil {
		return err
	}
	to, err := stores.Open(ctx, c.To, stores.Options{Create: true, Bucket: c.Bucket, IsDestination: true})
	if err != nil {
		return err
	}
	if nodes, _ := store.List(ctx, from, "nodes/"); len(nodes) > 0 {
		fmt.Fprintln(os.Stderr,
			"Nodes may be running on the source. The copy is finished only if they write nothing meanwhile. "+
				"To copy a cluster that serves, use: hearth store backup")
	}
	var shown progress
	copied, err := upkeep.Copy(ctx, from, to, shown.show)
	shown.clear()
	if err == nil {
		fmt.Printf("Copied and verified %s. Nodes on the copy need the source's HEARTH_CLUSTER_KEY.\n",
			describeTally(copied))
	}
	return err
}

type storeCheck struct {
	Store string `arg:"" help:"A directory, postgres://user@host/database, or s3://bucket/prefix."`
}

func (c storeCheck) Run(ctx context.Context) error {
	s, err := openExisting(ctx, c.Store)
	if err != nil {
		return err
	}
	var shown progress
	damage, checked, err := upkeep.Check(ctx, s, shown.show)
	shown.clear()
	for _, line := range damage {
		fmt.Println(printable(line))
	}
	if err == nil && len(damage) > 0 {
		return fmt.Errorf("found damage in %d places. Restore those keys from a copy; a deploy replaces a Worker's blobs",
			len(damage))
	}
	if err == nil {
		fmt.Printf("No damage in the catalog, or in the code and data that it names: %s.\n", describeTally(checked))
	}
	return err
}

type storeCollect struct {
	Store string        `arg:"" help:"A directory, postgres://user@host/database, or s3://bucket/prefix."`
	Grace time.Duration `default:"6h" help:"Spare what is younger. Beside running nodes, it must be longer than any deploy or upload takes."`
}

func (c storeCollect) Run(ctx context.Context) error {
	if c.Grace < 0 {
		return fmt.Errorf("--grace %v: use 0s or more", c.Grace)
	}
	s, err := openExisting(ctx, c.Store)
	if err != nil {
		return err
	}
	var shown progress
	freed, err := upkeep.Collect(ctx, s, c.Grace, shown.show)
	shown.clear()
	if err == nil {
		fmt.Printf("Deleted %s. Blobs are set aside by one run, and deleted by a later one.\n", describeTally(freed))
	}
	return err
}
