package catalog

import (
	"context"
	"log/slog"
	"slices"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// ReplaceKey makes a store that of a new cluster key, when its own is lost. No node may be running on it.
// What the old key sealed stays as it is, so that key can still be put back if it is found.
// It can be cut off and run again, and does nothing to a store that has the key already.
func ReplaceKey(ctx context.Context, s store.Store, blobs *blob.Store, key clusterkey.Key) error {
	record, err := readClusterRecord(ctx, s)
	if err != nil {
		return err
	}
	c, err := load(ctx, s, blobs, key, slog.New(slog.DiscardHandler))
	if err != nil || record.Key == key.Fingerprint() && c.checkRotatedKey() == nil {
		return err
	}
	// The change below is in this release's format, so an earlier one must no longer open the store.
	if err := beginMigration(ctx, s); err != nil {
		return err
	}
	err = c.Update(ctx, func(tx *Tx) error {
		put(tx, &tx.Settings, keySetting, key.Fingerprint())
		// The cluster's token may have come from the lost key. The next node to start makes another.
		remove(tx, &tx.Tokens, tx.clustersToken())
		remove(tx, &tx.earlierTokens, tx.setting(earlierOperatorSetting))
		return nil
	})
	if err != nil {
		return err
	}
	return c.nameCurrentKey(ctx)
}

// Loss is something that was sealed with a cluster key which is lost.
type Loss struct {
	// Account is a name. Kind and Name say what has the secret, and Secret is set if that has several.
	Account, Kind, Name, Secret string
}

// Losses lists the secrets that the cluster key does not open. Of a Worker, only the live and the latest versions count.
func (c *Catalog) Losses(ctx context.Context) (losses []Loss, _ error) {
	s := c.Snapshot()
	note := func(account string, loss Loss) {
		loss.Account = s.Accounts.Get(account).Name
		losses = append(losses, loss)
	}
	for _, w := range s.Workers.Prefix("") {
		if w.Key.IsBuiltIn() {
			continue
		}
		secrets, err := c.lostSecretsOf(ctx, w)
		if err != nil {
			return nil, err
		}
		name := w.Key.Name()
		if namespace := s.NamespaceOf(w.Key); namespace != nil {
			name = namespace.Name + "/" + name
		}
		for _, secret := range secrets {
			note(w.Key.Account(), Loss{Kind: "Worker", Name: name, Secret: secret})
		}
	}
	for _, r := range s.Resources.Prefix("") {
		// A user Worker's next call to an object gives it new terms.
		if r.Secret == nil || r.Kind == KindTerms {
			continue
		}
		if _, err := c.OpenSecret(r); err != nil {
			note(r.Account, Loss{Kind: string(r.Kind), Name: r.Name})
		}
	}
	for _, token := range s.Tokens.Prefix("") {
		if _, err := c.SigningKey(token); err != nil && token.Allows("storage", false) {
			note(token.Account, Loss{Kind: "token", Name: token.ID, Secret: "its key for R2's S3 API"})
		}
	}
	return losses, nil
}

func (c *Catalog) lostSecretsOf(ctx context.Context, w *Worker) (names []string, _ error) {
	manifests, err := c.CurrentManifests(ctx, w)
	for _, m := range manifests {
		names = append(names, m.LostSecrets()...)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}
