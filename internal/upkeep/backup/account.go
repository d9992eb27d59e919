package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

// AccountRestore brings one account from a backup into a running cluster.
type AccountRestore struct {
	Backup Summary
	// Account is its name or ID in the backup. As, if it is set, is a new name for it.
	Account, As string
	// Replace allows that the cluster has the account. All that it has now is then lost.
	Replace bool
	// To is the cluster's store, and Catalog is on that, with a key that also opens the backup's secrets.
	To       store.Store
	Catalog  *catalog.Catalog
	Progress upkeep.Progress
	// ResealUploads seals an account's uploaded certificates with the cluster's own key.
	ResealUploads func(ctx context.Context, account string) error
}

// blobReader is a vault as a store from which blobs can be fetched.
type blobReader struct{ store.Store }

func (b blobReader) Get(ctx context.Context, key string) ([]byte, string, error) {
	return b.Store.Get(ctx, dataKey(blob.ID(path.Base(key))))
}

// nowhere is a store that takes writes and keeps nothing.
type nowhere struct{ store.Store }

func (nowhere) Write(context.Context, string, []byte, store.Condition) (string, error) {
	return "", nil
}

// RestoreAccount returns the account. If it fails, the account may be out of service until it is run again with Replace.
func (v *Vault) RestoreAccount(ctx context.Context, r AccountRestore) (*catalog.Account, error) {
	account, rows, err := v.findAccount(ctx, r)
	if err != nil {
		return nil, err
	}
	values, err := v.valuesOf(ctx, r.Backup, account.ID, rows)
	if err != nil {
		return nil, err
	}
	if r.Catalog.Snapshot().Accounts.Get(account.ID) != nil {
		// Nothing is deleted until all that is to take its place has been read.
		if err := v.restoreValues(ctx, "Checking the backup", values, nowhere{}, false, r.Progress); err != nil {
			return nil, err
		}
		if err := r.Catalog.BeginRestore(ctx, account.ID); err != nil {
			return nil, err
		}
		if err := upkeep.AwaitStop(ctx, r.To, account.ID, r.Progress); err != nil {
			return nil, err
		}
	}
	began := time.Now()
	present, err := store.List(ctx, r.To, layout.AccountPrefix(account.ID))
	if err == nil {
		err = each(ctx, present, "Deleting the account's state", r.Progress, func(string) int64 { return 0 }, r.To.Delete)
	}
	if err == nil {
		err = v.restoreValues(ctx, "Restoring", values, r.To, true, r.Progress)
	}
	if err == nil {
		err = r.ResealUploads(ctx, account.ID)
	}
	if err != nil {
		return nil, err
	}
	if time.Since(began) > upkeep.Grace {
		return nil, fmt.Errorf("that took over %v, after which what the catalog does not name is collected. Restore the whole cluster", upkeep.Grace)
	}
	if err := r.Catalog.Transplant(ctx, account, rows); err != nil {
		return nil, err
	}
	// Until now nothing named the blobs, so the purge of an account with the same files may have taken them.
	blobs := slices.DeleteFunc(values, func(v value) bool { return !strings.HasPrefix(v.Key, blob.Folder) })
	if err := v.restoreValues(ctx, "Confirming the code", blobs, r.To, true, r.Progress); err != nil {
		return nil, err
	}
	return account, errors.Join(upkeep.CarryOverCrons(ctx, r.To, r.Catalog, account.ID), r.Catalog.ResendQueues(ctx, account.ID))
}

// findAccount returns the account as it is to be, and its rows, if the cluster can take them.
func (v *Vault) findAccount(ctx context.Context, r AccountRestore) (*catalog.Account, *catalog.Snapshot, error) {
	checkpoint, err := v.read(ctx, r.Backup.Checkpoint)
	if err != nil {
		return nil, nil, err
	}
	snapshot, err := catalog.ParseCheckpoint(checkpoint)
	if err != nil {
		return nil, nil, err
	}
	found, err := snapshot.FindAccount(r.Account)
	if err != nil {
		return nil, nil, fmt.Errorf("the backup has no account %.80q", r.Account)
	}
	account := *found
	account.Name = cmp.Or(r.As, account.Name)
	live := r.Catalog.Snapshot()
	if live.Accounts.Get(account.ID) != nil && !r.Replace {
		return nil, nil, fmt.Errorf("the cluster has the account %q. To lose all that it has now, and put the backup's in its place, add --replace",
			found.Name)
	}
	rows := snapshot.Only(account.ID)
	return &account, rows, live.CheckTransplant(&account, rows)
}

// valuesOf returns an account's state, blobs and uploaded certificates. It fails before anything is lost if the vault lacks some of them.
func (v *Vault) valuesOf(ctx context.Context, s Summary, account string, rows *catalog.Snapshot) ([]value, error) {
	values, err := v.values(ctx, s)
	has, dataErr := v.data(ctx)
	blobs := rows.Blobs(ctx, blobReader{v.store}, func(_ catalog.WorkerKey, id blob.ID, failure error) {
		err = fmt.Errorf("reading the backup's %s: %w", dataKey(id), failure)
	})
	values = slices.DeleteFunc(values, func(v value) bool {
		isOwnBlob := strings.HasPrefix(v.Key, blob.Folder) && blobs[v.Sum] != ""
		isOwnUpload := strings.HasPrefix(v.Key, layout.CertificateFiles+layout.UploadedCertificates+account+"/")
		return !isOwnBlob && !isOwnUpload && !strings.HasPrefix(v.Key, layout.AccountPrefix(account))
	})
	item{Values: values}.eachName(func(name blob.ID) {
		if !has[name] {
			err = fmt.Errorf("the backup lacks %s", dataKey(name))
		}
	})
	return values, cmp.Or(dataErr, err)
}
