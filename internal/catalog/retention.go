package catalog

import (
	"encoding/json"
	"time"
)

// For the retention, a D1 database keeps its history, and a deleted database, KV namespace or R2 bucket can be
// brought back. Deleted resources are among the settings.

const (
	// DefaultRetention applies until the operator sets another, of up to MaxRetention.
	DefaultRetention = 7 * 24 * time.Hour
	MaxRetention     = 365 * 24 * time.Hour

	retentionSetting = "retention"
	// deletedSetting, followed by a resourceKey, has a Deleted as JSON.
	deletedSetting = "deleted/"
)

// Retention is the cluster's.
func (s *Snapshot) Retention() time.Duration {
	if retention, err := time.ParseDuration(s.setting(retentionSetting)); err == nil {
		return retention
	}
	return DefaultRetention
}

// SetRetention changes it. What has been deleted already keeps the time that it was given.
func (tx *Tx) SetRetention(retention time.Duration) {
	put(tx, &tx.Settings, retentionSetting, retention.String())
}

// Deleted is a resource whose data is still in the store.
type Deleted struct {
	Resource
	At time.Time `json:"deleted"`
	// Until is when it can no longer be brought back.
	Until time.Time `json:"until"`
}

func deletedKey(r *Resource) string { return deletedSetting + resourceKey(r.Account, r.Kind, r.ID) }

// DeletedOf lists an account's deleted resources, or with "" those of all accounts.
func (s *Snapshot) DeletedOf(account string) (all []Deleted) {
	for _, text := range s.Settings.Prefix(deletedSetting + account) {
		var d Deleted
		if json.Unmarshal([]byte(*text), &d) == nil {
			all = append(all, d)
		}
	}
	return all
}

// Discard deletes a database, a KV namespace or a bucket, and notes it as Deleted.
func (tx *Tx) Discard(r *Resource) {
	tx.DeleteResource(r)
	tx.dropDatabaseGroup(r)
	tx.dropBucketHosts(r)
	kept := Deleted{Resource: *r, At: tx.now, Until: tx.now.Add(tx.Retention())}
	// Others may take its hostnames meanwhile.
	kept.Bucket = Bucket{CORS: r.Bucket.CORS, Lifecycle: r.Bucket.Lifecycle}
	tx.putDeleted(kept)
}

func (tx *Tx) putDeleted(d Deleted) {
	text, _ := json.Marshal(d)
	put(tx, &tx.Settings, deletedKey(&d.Resource), string(text))
}

// GiveUp ends a deleted resource's retention, so that its data can be purged.
func (tx *Tx) GiveUp(d Deleted) {
	d.Until = d.At
	tx.putDeleted(d)
}

// CanBeRestored reports whether the resource's retention goes on. Once it has been ended, it is over by every node's clock.
func (d Deleted) CanBeRestored(now time.Time) bool {
	return now.Before(d.Until) && !d.Until.Equal(d.At)
}

// FindDeleted returns the account's deleted resource with this ID, or the only one with this name, if it can be brought back.
func (tx *Tx) FindDeleted(account, idOrName string) (*Deleted, error) {
	var found []*Deleted
	for _, d := range tx.DeletedOf(account) {
		if (d.ID == idOrName || d.Name == idOrName) && d.CanBeRestored(tx.now) {
			found = append(found, &d)
		}
	}
	switch len(found) {
	case 0:
		return nil, fail(ErrNotFound, "nothing called %.300q can be brought back. List what can with: hearth deleted list", idOrName)
	case 1:
		return found[0], nil
	}
	return nil, fail(ErrInvalid, "%d deleted resources are called %.300q. Give the ID, from: hearth deleted list", len(found), idOrName)
}

// ForgetDeleted is for a resource that has been brought back, or whose data has been collected.
func (tx *Tx) ForgetDeleted(r *Resource) { remove(tx, &tx.Settings, deletedKey(r)) }
