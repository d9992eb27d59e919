package kvcache

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// Whatever is unusual in a request is left to the storage Worker, which has the words for it.

// Cloudflare's limits.
const (
	maxKey       = 512
	maxBulkKeys  = 100
	maxBulkBytes = 25 << 20
)

const (
	// maxBulkRequest has room for the most keys, with each byte escaped.
	maxBulkRequest = maxBulkKeys*maxKey*6 + 1<<10
	bulkAtOnce     = 25
)

// Serve answers a read, and reports whether it did. After an error it has written nothing.
func (c *Cache) Serve(
	ctx context.Context, w http.ResponseWriter, namespace string, req *relay.Request, source Source,
) (served bool, _ error) {
	switch {
	case req.Method == http.MethodGet:
		return c.serveKey(ctx, w, namespace, req, source.Single)
	case req.Method == http.MethodPost && req.Target == "/bulk/get" && req.Body != nil:
		return c.serveBulk(ctx, w, namespace, req, source)
	}
	return false, nil
}

// parseTarget returns the key that a request names, and its query.
func parseTarget(target string) (key string, query url.Values, ok bool) {
	path, rawQuery, _ := strings.Cut(target, "?")
	key, err := url.PathUnescape(strings.TrimPrefix(path, "/"))
	query, _ = url.ParseQuery(rawQuery)
	return key, query, err == nil && isValid(key)
}

func isValid(key string) bool {
	return key != "" && key != "." && key != ".." && len(key) <= maxKey && utf8.ValidString(key)
}

func parseTTL(seconds string) (_ time.Duration, ok bool) {
	if seconds == "" {
		return defaultTTL, true
	}
	number, err := strconv.ParseUint(seconds, 10, 32)
	ttl := time.Duration(number) * time.Second
	return ttl, err == nil && ttl >= minTTL
}

func (c *Cache) serveKey(
	ctx context.Context, w http.ResponseWriter, namespace string, req *relay.Request, fetch Fetch,
) (bool, error) {
	key, query, isKey := parseTarget(req.Target)
	ttl, isTTL := parseTTL(query.Get("cache_ttl"))
	if !isKey || !isTTL {
		return false, nil
	}
	e, hit, err := c.get(ctx, name{namespace, key}, ttl, fetch)
	if err != nil || !e.usable {
		return false, err
	}
	header := w.Header()
	header.Set("Cf-Cache-Status", "MISS")
	if hit {
		header.Set("Cf-Cache-Status", "HIT")
	}
	if e.metadata != "" {
		header.Set(metadataHeader, e.metadata)
	}
	status := http.StatusNotFound
	if e.exists {
		status = http.StatusOK
	}
	respond(w, status, e.value)
	return true, nil
}

func respond(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	relay.WriteHeader(w, status)
	_, _ = w.Write(body)
}

type bulkRequest struct {
	Keys         []string
	Type         string
	CacheTTL     json.Number
	WithMetadata bool
}

func (c *Cache) serveBulk(
	ctx context.Context, w http.ResponseWriter, namespace string, req *relay.Request, source Source,
) (bool, error) {
	body := req.Body.Reader()
	text, err := io.ReadAll(io.LimitReader(body, maxBulkRequest))
	if err != nil {
		return false, err
	}
	req.Body = relay.NewBody(io.MultiReader(bytes.NewReader(text), body), -1)
	var asked bulkRequest
	if json.Unmarshal(text, &asked) != nil {
		return false, nil
	}
	ttl, isTTL := parseTTL(asked.CacheTTL.String())
	isInvalid := func(key string) bool { return !isValid(key) }
	if !isTTL || len(asked.Keys) == 0 || len(asked.Keys) > maxBulkKeys || slices.ContainsFunc(asked.Keys, isInvalid) {
		return false, nil
	}

	entries := c.getTogether(ctx, namespace, asked.Keys, ttl, source.Batch)
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(bulkAtOnce)
	for i, key := range asked.Keys {
		if entries[i] == nil {
			reads.Go(func() (err error) {
				entries[i], _, err = c.get(ctx, name{namespace, key}, ttl, source.Single)
				return err
			})
		}
	}
	if err := reads.Wait(); err != nil {
		return false, err
	}
	answer, ok := asked.answer(entries)
	if ok {
		w.Header().Set("Content-Type", "application/json")
		respond(w, http.StatusOK, answer)
	}
	return ok, nil
}

// answer is a JSON object with the keys in the order in which they were asked for.
func (b bulkRequest) answer(entries []*entry) (_ []byte, ok bool) {
	fields := make([][]byte, len(entries))
	total := 0
	for i, e := range entries {
		value, ok := b.encode(e)
		total += len(e.value)
		if !ok || total > maxBulkBytes {
			return nil, false
		}
		key, _ := json.Marshal(b.Keys[i])
		fields[i] = slices.Concat(key, []byte(":"), value)
	}
	return slices.Concat([]byte("{"), bytes.Join(fields, []byte(",")), []byte("}")), true
}

func (b bulkRequest) encode(e *entry) (value []byte, ok bool) {
	const byteOrderMark = "\ufeff"
	if !e.usable || !utf8.Valid(e.value) || bytes.HasPrefix(e.value, []byte(byteOrderMark)) {
		return nil, false
	}
	switch {
	case b.Type != "" && b.Type != "text" && b.Type != "json":
		return nil, false
	case !e.exists:
		return []byte("null"), true
	case b.Type == "json":
		value = e.value
	default:
		value, _ = json.Marshal(string(e.value))
	}
	metadata := []byte(cmp.Or(e.metadata, "null"))
	if !json.Valid(value) || !json.Valid(metadata) {
		return nil, false
	}
	if b.WithMetadata {
		value = slices.Concat([]byte(`{"value":`), value, []byte(`,"metadata":`), metadata, []byte("}"))
	}
	return value, true
}
