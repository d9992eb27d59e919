package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/objectlog"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// The index of alarms is listed at most every listAlarmsEvery, and for at most a tenth of the time.
	listAlarmsEvery = 2 * time.Second
	// filesAtOnce bounds the reads of one object's files.
	filesAtOnce = 8
)

// plainFolders have keys that each stand by themselves.
var plainFolders = []string{layout.CertificateFiles, "usage/"}

// listedObject is an object's folder.
type listedObject struct {
	folder string
	// seen is a hash of all that it has, or "" if a change might not show in that.
	seen string
	size int64
}

// copyState copies files before objects, as a KV namespace's object names files.
func (r *run) copyState(ctx context.Context, snapshot *catalog.Snapshot) error {
	var files []store.Entry
	var objects []listedObject
	var accounts []string
	for _, folder := range plainFolders {
		entries, err := r.list(ctx, folder)
		if err != nil {
			return err
		}
		files = append(files, entries...)
	}
	for account := range snapshot.Accounts.Prefix("") {
		r.progress("Listing", float64(len(accounts))/float64(snapshot.Accounts.Len()))
		accounts = append(accounts, account)
		uploads, uploadsErr := r.list(ctx, layout.AccountPrefix(account)+"uploads/")
		own, filesErr := r.list(ctx, layout.FilePrefix(account, ""))
		ticks, ticksErr := r.list(ctx, layout.TicksPrefix(account))
		listed, marks, err := r.listObjects(ctx, account)
		if err := errors.Join(uploadsErr, filesErr, ticksErr, err); err != nil {
			return err
		}
		files = append(files, slices.Concat(uploads, own, ticks, marks)...)
		objects = append(objects, listed...)
	}
	if err := r.copyEntries(ctx, "Copying files", files); err != nil {
		return err
	}
	return r.watchingAlarms(ctx, accounts, func() error {
		return each(ctx, objects, "Copying objects", r.progress, func(o listedObject) int64 { return o.size }, r.copyObject)
	})
}

// listObjects also returns the marks of when objects were created, which are copied like files.
func (r *run) listObjects(ctx context.Context, account string) (_ []listedObject, marks []store.Entry, _ error) {
	objects := map[string]listedObject{}
	for e, err := range store.All(ctx, r.source, layout.AccountPrefix(account)+"objects/") {
		if err != nil {
			return nil, nil, err
		}
		folder, name, inObject := layout.SplitObjectKey(e.Key)
		_, isMark := layout.ParseCreationMark(name)
		if isMark {
			marks = append(marks, e)
		}
		if !inObject || isMark {
			continue
		}
		o, isKnown := objects[folder]
		if seen := r.seen(e); seen == "" || isKnown && o.seen == "" {
			o.seen = ""
		} else {
			o.seen = catalog.StableID(o.seen, seen)
		}
		objects[folder] = listedObject{folder: folder, seen: o.seen, size: o.size + e.Size}
	}
	markers, err := r.list(ctx, layout.AccountPrefix(account)+"scratch/")
	for _, marker := range markers {
		delete(objects, layout.DatabasePrefix(account)+path.Base(marker.Key)+"/")
	}
	return slices.Collect(maps.Values(objects)), marks, err
}

func (r *run) copyObject(ctx context.Context, o listedObject) error {
	account := layout.AccountOf(o.folder)
	isNamespace := strings.HasPrefix(o.folder, layout.ObjectPrefix(account, catalog.KVClass.ID))
	if earlier := r.earlier[o.folder]; o.seen != "" && earlier.Seen == o.seen && !isNamespace {
		return r.add(ctx, earlier)
	}
	capture := r.capture
	if isNamespace {
		capture = r.captureNamespace
	}
	return retry(o.folder, func() error {
		values, err := capture(ctx, o.folder)
		if err != nil {
			return err
		}
		return r.add(ctx, item{Name: o.folder, Seen: o.seen, Values: values})
	})
}

// capture gives the vault an object's state, with a leader that names no instance. A database's history is left out.
func (r *run) capture(ctx context.Context, folder string) ([]value, error) {
	files, err := objectlog.Log{Store: r.source, Folder: folder}.State(ctx)
	if err != nil || len(files) == 0 {
		return nil, err
	}
	values := make([]value, len(files))
	// The snapshot is read first, as the next one deletes it. Its chunks last for some minutes more, so they go last.
	kept, snapshot, err := r.readUnlessKept(ctx, files[0].Entry)
	if err != nil {
		return nil, err
	}
	copies, inner := errgroup.WithContext(ctx)
	copies.SetLimit(filesAtOnce)
	for i := 1; i < len(files); i++ {
		copies.Go(func() (err error) {
			var data []byte
			if values[i], data, err = r.readUnlessKept(inner, files[i].Entry); err == nil && values[i].Key == "" {
				values[i], err = r.keepEntry(inner, files[i].Entry, data)
			}
			return err
		})
	}
	if err = copies.Wait(); err == nil && kept.Key == "" {
		kept, err = r.keepEntry(ctx, files[0].Entry, snapshot)
	}
	if err != nil {
		return nil, err
	}
	values[0] = kept
	session := objectlog.End(files).Session
	text, _ := json.Marshal(layout.Leader{Epoch: session, From: session})
	leader, err := r.keepValue(ctx, folder+layout.LeaderFile, text)
	return append(values, leader), err
}

// captureNamespace is capture for a KV namespace, whose rows name large values. It adds those that have come since files
// were listed. One that the namespace has let go of since its capture is retired by then.
func (r *run) captureNamespace(ctx context.Context, folder string) ([]value, error) {
	prefix := layout.LargeValuePrefix(layout.AccountOf(folder), path.Base(folder))
	before, err := store.List(ctx, r.source, layout.RetiredPrefix(prefix))
	if err != nil {
		return nil, err
	}
	values, err := r.capture(ctx, folder)
	if err != nil {
		return nil, err
	}
	large, err := r.list(ctx, prefix)
	for i := 0; i < len(large) && err == nil; i++ {
		err = r.copyEntry(ctx, large[i])
	}
	if err != nil {
		return nil, err
	}
	retired, err := store.List(ctx, r.source, layout.RetiredPrefix(prefix))
	for i := 0; i < len(retired) && err == nil; i++ {
		if _, isOld := slices.BinarySearch(before, retired[i]); !isOld {
			err = r.copyRetired(ctx, retired[i])
		}
	}
	return values, err
}

func (r *run) copyRetired(ctx context.Context, key string) error {
	data, _, err := r.source.Get(ctx, key)
	if err != nil {
		return err
	}
	record, err := layout.ParseRecord(data)
	if err != nil || record == nil || r.hasAdded(record.WasAt) {
		return err
	}
	v, err := r.keepEntry(ctx, store.Entry{Key: record.WasAt}, data)
	if err != nil {
		return err
	}
	return r.addValue(ctx, v)
}

// watchingAlarms adds the alarms that the index has at any time while objects are copied, as each of those is
// as of its own moment. It keeps an object's earliest: woken too early, the object goes by its own time.
func (r *run) watchingAlarms(ctx context.Context, accounts []string, copyObjects func() error) error {
	type alarm struct {
		due   time.Time
		value value
	}
	var mu sync.Mutex
	earliest := map[string]alarm{}
	note := func(ctx context.Context, e store.Entry) error {
		parts := strings.SplitN(strings.TrimPrefix(e.Key, layout.Root), "/", 4)
		found, isAlarm := layout.ParseAlarm(parts[len(parts)-1])
		object := path.Join(parts[:len(parts)-1]...) + found.Object
		mu.Lock()
		last, isKnown := earliest[object]
		mu.Unlock()
		if !isAlarm || isKnown && !found.Due.Before(last.due) {
			return nil
		}
		v, data, err := r.readUnlessKept(ctx, e)
		if err == nil && v.Key == "" {
			v, err = r.keepEntry(ctx, e, data)
		}
		if errors.Is(err, errReplaced) {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		if last, isKnown := earliest[object]; err == nil && (!isKnown || found.Due.Before(last.due)) {
			earliest[object] = alarm{found.Due, v}
		}
		return err
	}
	look := func() error {
		for _, account := range accounts {
			entries, err := r.list(ctx, layout.AccountPrefix(account)+"groups/")
			if err == nil {
				err = each(ctx, entries, "", func(string, float64) {}, func(store.Entry) int64 { return 0 }, note)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}

	began := time.Now()
	if err := look(); err != nil {
		return err
	}
	pause := max(listAlarmsEvery, 10*time.Since(began))
	copied := make(chan error, 1)
	go func() { copied <- copyObjects() }()
	var err error
	for copying := true; copying; err = cmp.Or(err, look()) {
		select {
		case failure := <-copied:
			copying = false
			err = cmp.Or(failure, err)
		case <-time.After(pause):
		}
	}
	for _, a := range earliest {
		if err == nil {
			err = r.addValue(ctx, a.value)
		}
	}
	return err
}
