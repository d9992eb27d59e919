package s3gateway

import (
	"bytes"
	"context"
	"crypto/subtle"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/state/s3front"
	"github.com/hearth-workers/hearth/internal/state/values"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/backlog"
	"github.com/hearth-workers/hearth/internal/store"
)

var (
	errDenied     = denial("The key is not the group's.")
	errNoSuchCall = values.Refusal(http.StatusNotImplemented, "NotImplemented", "The gateway has no such call.")
)

// denial is a failure after which workerd tries no more, so a call to an object fails at once.
func denial(message string) *values.Failure {
	return values.Refusal(http.StatusForbidden, "AccessDenied", "%s", message)
}

func (b *Bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.gateway.CountRequest()
	err := b.serve(w, r)
	if err == nil {
		return
	}
	failure := values.FailureOf(err)
	switch {
	case errors.Is(err, gate.ErrShut):
		failure = denial("The node is cut off from the store.")
	case errors.Is(err, backlog.ErrFull):
		failure = denial("The host is opening too many objects.")
	case errors.Is(err, backlog.ErrOverQuota):
		failure = values.NoSpace(b.space())
	case errors.Is(err, backlog.ErrNoDisk):
		failure = denial("The account's objects have no more of this node's disk.")
	case errors.Is(err, backlog.ErrFailing):
		failure = denial("The object's last commit has failed.")
	case failure == values.ErrStore:
		b.logStoreError(r.Context(), err)
	}
	s3front.WriteFailure(w, failure)
}

func (b *Bucket) serve(w http.ResponseWriter, r *http.Request) error {
	_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	credential, _, _ = strings.Cut(credential, "/")
	key, ours := strings.CutPrefix(r.URL.Path, "/"+workerd.BucketName+"/")
	if subtle.ConstantTimeCompare([]byte(credential), []byte(b.accessKey)) != 1 || !ours {
		return errDenied
	}
	if key == "" && r.Method == http.MethodGet {
		return s3front.List(w, r.URL.Query(), workerd.BucketName, func(q values.Query) (values.Page, error) { return b.list(r.Context(), q) })
	}
	area, ok := findArea(b.group, key)
	switch {
	case !ok || !area.IsFiles && strings.HasSuffix(key, "/"):
		return errDenied
	case r.URL.RawQuery != "" && area.IsFiles:
		return b.serveUpload(w, r, area.Key(key))
	case r.URL.RawQuery != "":
	case r.Method == http.MethodPut && b.lacksSpace(key, r.ContentLength):
		return values.NoSpace(b.space())
	case r.Method == http.MethodPut && b.isOfPurgedNamespace(area.Key(key)):
		return denial("The namespace has been purged.")
	case r.Method == http.MethodPut:
		return b.put(w, r, area.Key(key), area.IsFiles)
	case r.Method == http.MethodDelete:
		return b.delete(r.Context(), w, area.Key(key), area.IsFiles)
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		record, _, err := b.values.Read(r.Context(), area.Key(key))
		if err != nil {
			return err
		}
		return s3front.Send(w, r, record, http.Header{}, b.send)
	}
	return errNoSuchCall
}

func (b *Bucket) space() catalog.Space { return b.gateway.config.SpaceOf(b.group.Worker.Account()) }

// lacksSpace refuses the commits of a full account's own objects, but for that of deleteAll(). It spares whatever a group
// must write in order to be read. Storage Workers are left to package dispatch, which can tell their deletes from the rest.
func (b *Bucket) lacksSpace(key string, size int64) bool {
	return !b.group.Worker.IsStorage() && layout.IsObjectLog(key) && !layout.EmptiesObject(size) && b.space().Fullness >= catalog.TwiceOver
}

// isOfPurgedNamespace reports whether a key is a snapshot that would bring a purged KV namespace back into the store.
// The namespace's host stays for the account's others, and writes a snapshot some time after the writes that it has.
func (b *Bucket) isOfPurgedNamespace(key string) bool {
	account := b.group.Worker.Account()
	if _, isSnapshot := b.group.SnapshotFolder(key); !isSnapshot || b.group.Worker != catalog.KVStorageOf(account) {
		return false
	}
	return slices.ContainsFunc(b.gateway.config.DeletedOf(account), func(d catalog.Deleted) bool {
		return d.Kind == catalog.KindKV && !d.CanBeRestored(time.Now()) && strings.HasPrefix(key, layout.NamespaceFolder(account, d.ID))
	})
}

func (b *Bucket) list(ctx context.Context, q values.Query) (values.Page, error) {
	area, ok := findArea(b.group, q.Prefix)
	if !ok || area.IsFiles {
		return values.Page{}, errDenied
	}
	filter, err := b.hideHistory(ctx, area.Prefix(q.Prefix))
	if err != nil {
		return values.Page{}, err
	}
	filter.Hides = b.isForeignAlarm
	return b.values.List(ctx, area, q, filter)
}

func (b *Bucket) put(w http.ResponseWriter, r *http.Request, key string, isFile bool) error {
	release, err := b.values.Admit(r.Context(), r.ContentLength)
	if err != nil {
		return err
	}
	defer release()
	etag, err := b.write(r, key, isFile)
	if err == nil {
		w.Header()["Etag"] = []string{etag}
	}
	return err
}

// write stores a small value of workerd's own as it is, with the store's tag for its ETag, and any other as a record.
func (b *Bucket) write(r *http.Request, key string, isFile bool) (etag string, err error) {
	ctx := r.Context()
	var record *layout.Record
	switch folder, isSnapshot := b.group.SnapshotFolder(key); {
	case isSnapshot && r.ContentLength > values.MinShared:
		record, err = b.values.StoreSnapshot(ctx, r.Body, folder)
	case isFile || r.ContentLength > layout.ChunkSize:
		record, err = b.values.Store(ctx, values.Content{Body: r.Body, Size: r.ContentLength}, true)
	default:
		value := make([]byte, r.ContentLength)
		if _, err := io.ReadFull(r.Body, value); err != nil {
			return "", values.ErrIncomplete
		}
		if !layout.IsRecord(value) {
			return b.store.Write(ctx, key, value, storeCondition(r))
		}
		// Stored as it is, it would be read back as the record that it looks like.
		record, err = b.values.Store(ctx, values.Content{Body: bytes.NewReader(value), Size: r.ContentLength}, true)
	}
	if err != nil {
		return "", err
	}
	return record.ETag, b.commit(r, key, record)
}

func (b *Bucket) commit(r *http.Request, key string, record *layout.Record) error {
	only, _ := s3front.Condition(r.Header, "")
	_, err := b.values.Commit(r.Context(), key, record, only, func(old *layout.Record) error { return b.retire(r.Context(), key, old) })
	return err
}

func storeCondition(r *http.Request) store.Condition {
	if r.Header.Get("If-None-Match") == "*" {
		return store.Nothing
	}
	return store.Condition(r.Header.Get("If-Match"))
}

// delete needs no condition: workerd's own keys, and those of large KV values, are not written again.
func (b *Bucket) delete(ctx context.Context, w http.ResponseWriter, key string, isFile bool) (err error) {
	if !b.keepsHistory(key) {
		// Only a value that may be large is worth reading, to learn whether it has chunks.
		if _, isSnapshot := b.group.SnapshotFolder(key); isFile || isSnapshot {
			err = b.readAndRetire(ctx, key)
		}
		if err == nil {
			err = b.store.Delete(ctx, key)
		}
	}
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// send logs a failure of the store, of which a response that has begun cannot tell.
func (b *Bucket) send(ctx context.Context, w io.Writer, record *layout.Record, from, to int64) error {
	err := b.values.Send(ctx, w, record, from, to)
	if _, hostHasGone := errors.AsType[*net.OpError](err); err != nil && !hostHasGone {
		b.logStoreError(ctx, err)
	}
	return err
}
