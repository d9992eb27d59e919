package cfapi

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
)

// This file writes and deletes KV's keys, singly and in bulk.

const (
	maxBulkBody = 100 << 20
	maxBulkKeys = 10_000
	bulkAtOnce  = 32
	// fullBatch is the size at which a batch is sent. A namespace answers nothing else while it makes those changes.
	fullBatch = 128 << 10
	// changeOverhead is added to each change's size, so that a batch has a few hundred at most.
	changeOverhead = 256
)

// keyChange writes or deletes one key. Its JSON is the type Change of js/kv.ts in package workerd.
type keyChange struct {
	key, method string
	Target      string `json:"target"`
	Metadata    string `json:"metadata,omitempty"`
	Value       []byte `json:"value,omitempty"`
}

func (change keyChange) request() *relay.Request {
	req := storageRequest(change.method, change.Target, change.Value)
	if change.Metadata != "" {
		req.Header.Set("Cf-Kv-Metadata", change.Metadata)
	}
	return req
}

func deletion(key string) (keyChange, error) {
	target, err := keyTarget(key)
	return keyChange{key: key, method: http.MethodDelete, Target: target}, err
}

func (p pair) change() (keyChange, error) {
	target, err := keyTarget(p.Key)
	if err != nil {
		return keyChange{}, err
	}
	query := url.Values{}
	if p.TTL != 0 {
		query.Set("expiration_ttl", strconv.FormatInt(p.TTL, 10))
	} else if p.Expiration != 0 {
		query.Set("expiration", strconv.FormatInt(p.Expiration, 10))
	}
	change := keyChange{key: p.Key, method: http.MethodPut, Target: target + "?" + query.Encode(), Value: []byte(p.Value)}
	if p.Base64 {
		if change.Value, err = base64.StdEncoding.DecodeString(p.Value); err != nil {
			return change, apierror.Invalid("the value of %q is not base64", p.Key)
		}
	}
	if p.Metadata != nil && string(p.Metadata) != "null" {
		compact, err := json.Marshal(p.Metadata)
		if err != nil {
			return change, apierror.Invalid("the metadata of %q is not JSON", p.Key)
		}
		change.Metadata = string(compact)
	}
	return change, nil
}

func (a *api) changeKey(ctx context.Context, r *catalog.Resource, change keyChange) error {
	if err := a.askJSON(ctx, r, change.request(), nil); err != nil {
		failure := *apierror.Of(err)
		failure.Message = fmt.Sprintf("key %q: %s", change.key, failure.Message)
		return &failure
	}
	return nil
}

// changeKeys takes one of the batches that inBatches gives. If that is refused, its changes are sent singly, so
// that the error names a key.
func (a *api) changeKeys(ctx context.Context, r *catalog.Resource, batch []keyChange) error {
	if len(batch) > 1 {
		if err := a.sendBatch(ctx, r, batch); err == nil || apierror.Of(err).Status >= http.StatusInternalServerError {
			return err
		}
	}
	for _, change := range batch {
		if err := a.changeKey(ctx, r, change); err != nil {
			return err
		}
	}
	return nil
}

func (a *api) sendBatch(ctx context.Context, r *catalog.Resource, batch []keyChange) error {
	entry := invocation.StorageEntry(r)
	entry.Entrypoint = invocation.KVBatch
	var parts []*relay.Request
	for _, change := range batch {
		parts = append(parts, change.request())
	}
	body, _ := json.Marshal(batch)
	resp, err := successful(a.CallBatch(ctx, r, entry, storageRequest(batch[0].method, "/", body), parts))
	if err == nil {
		resp.Close()
	}
	return err
}

// inBatches puts small changes together, and each large one by itself.
func inBatches(changes []keyChange) (batches [][]keyChange) {
	var open []keyChange
	size := 0
	for _, change := range changes {
		if len(change.Value) > invocation.MaxInlineKV {
			batches = append(batches, []keyChange{change})
			continue
		}
		open = append(open, change)
		size += len(change.Target) + len(change.Metadata) + len(change.Value) + changeOverhead
		if size >= fullBatch {
			batches = append(batches, open)
			open = nil
			size = 0
		}
	}
	return append(batches, open)
}

type bulkView struct {
	Successful   int      `json:"successful_key_count"`
	Unsuccessful []string `json:"unsuccessful_keys"`
}

// bulk makes a change for each item of a JSON array. It is not all or nothing, and can be repeated.
// Of several for one key, the last counts.
func bulk[T any](a *api, changeOf func(T) (keyChange, error)) resourceHandler {
	return func(c *call, r *catalog.Resource) (any, error) {
		var items []T
		if err := c.DecodeUpTo(maxBulkBody, "the request's body", &items); err != nil {
			return nil, err
		}
		if len(items) > maxBulkKeys {
			return nil, apierror.Invalid("the call has %d keys; the limit is %d", len(items), maxBulkKeys)
		}
		var changes []keyChange
		isChanged := map[string]bool{}
		for _, item := range slices.Backward(items) {
			change, err := changeOf(item)
			if err != nil {
				return nil, err
			}
			if !isChanged[change.key] {
				isChanged[change.key] = true
				changes = append(changes, change)
			}
		}
		work, ctx := errgroup.WithContext(c.Ctx)
		work.SetLimit(bulkAtOnce)
		for _, batch := range inBatches(changes) {
			work.Go(func() error { return a.changeKeys(ctx, r, batch) })
		}
		return bulkView{Successful: len(items), Unsuccessful: []string{}}, work.Wait()
	}
}
