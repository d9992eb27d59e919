// Package expiry carries out the lifecycle rules of R2 buckets.
package expiry

import (
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/state/values"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// CheckEvery is how often Expirer.Run should be called.
	CheckEvery = 5 * time.Second
	// A bucket is listed every expireEvery, and when its settings change.
	expireEvery   = 6 * time.Hour
	retryAfter    = 10 * time.Minute
	pageSize      = 1000
	deletesAtOnce = 16
)

// Expirer is for one node of a cluster at a time.
type Expirer struct {
	Catalog *catalog.Catalog
	Buckets *r2.Buckets

	// visits has the last for each bucket with rules, by its ID.
	visits map[string]visit
}

type visit struct {
	// modified is the bucket's at that time.
	modified, next time.Time
}

// Run goes through the buckets that are due.
func (e *Expirer) Run(ctx context.Context) (failures error) {
	earlier := e.visits
	e.visits = map[string]visit{}
	snapshot := e.Catalog.Snapshot()
	for _, bucket := range snapshot.Resources.Prefix("") {
		if len(bucket.Bucket.Lifecycle) == 0 || snapshot.IsAccountSuspended(bucket.Account) {
			continue
		}
		last := earlier[bucket.ID]
		if !last.modified.Equal(bucket.Modified) || time.Now().After(last.next) {
			last = visit{modified: bucket.Modified, next: time.Now().Add(expireEvery)}
			if err := e.expire(ctx, bucket); err != nil {
				last.next = time.Now().Add(retryAfter)
				failures = errors.Join(failures, err)
			}
		}
		e.visits[bucket.ID] = last
	}
	return failures
}

func (e *Expirer) expire(ctx context.Context, bucket *catalog.Resource) (err error) {
	objects := e.Buckets.Of(bucket)
	// A large bucket takes long, and a rule that is removed meanwhile must stop.
	isCurrent := func() bool {
		snapshot := e.Catalog.Snapshot()
		now := snapshot.Resource(bucket.Account, bucket.Kind, bucket.ID)
		return now != nil && now.Modified.Equal(bucket.Modified) &&
			!snapshot.IsBeingRestored(bucket.Account) && !snapshot.IsAccountSuspended(bucket.Account)
	}
	for _, rule := range bucket.Bucket.Lifecycle {
		if rule.Enabled && rule.Expire != nil {
			err = errors.Join(err, deleteObjects(ctx, objects, rule, isCurrent))
		}
		if rule.Enabled && rule.Abort != nil {
			err = errors.Join(err, abortUploads(ctx, objects, rule))
		}
	}
	return err
}

func deleteObjects(ctx context.Context, objects r2.Bucket, rule catalog.LifecycleRule, isCurrent func() bool) error {
	query := values.Query{Prefix: rule.Conditions.Prefix, Limit: pageSize}
	for {
		page, err := objects.List(ctx, query)
		if err != nil || !isCurrent() {
			return err
		}
		var deletes errgroup.Group
		deletes.SetLimit(deletesAtOnce)
		for _, object := range page.Objects {
			if rule.Expire.IsDue(object.LastModified, time.Now()) {
				deletes.Go(func() error { return deleteIfStillDue(ctx, objects, object.Key, rule.Expire) })
			}
		}
		if err := deletes.Wait(); err != nil || page.Token == "" {
			return err
		}
		query.Token = page.Token
	}
}

// deleteIfStillDue spares an object that has been written again since it was listed.
func deleteIfStillDue(ctx context.Context, objects r2.Bucket, key string, expire *catalog.Transition) error {
	record, err := objects.Head(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil || !expire.IsDue(record.Modified, time.Now()) {
		return err
	}
	unchanged := layout.Condition{Before: record.Modified.Add(time.Nanosecond), From: record.Modified}
	if err := objects.Delete(ctx, key, unchanged); !errors.Is(err, store.ErrConflict) {
		return err
	}
	return nil
}

func abortUploads(ctx context.Context, objects r2.Bucket, rule catalog.LifecycleRule) error {
	uploads, err := objects.Uploads(ctx)
	for _, open := range uploads {
		if strings.HasPrefix(open.Key, rule.Conditions.Prefix) && rule.Abort.IsDue(open.Initiated, time.Now()) {
			// One that has just ended cannot be aborted, and any other is tried again next time.
			if upload, err := objects.FindUpload(ctx, open.Key, open.ID); err == nil {
				_ = upload.Abort(ctx)
			}
		}
	}
	return err
}
