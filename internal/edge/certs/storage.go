package certs

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// The folders have the version of their layout, which is certmagic's. All values are sealed.
	filesFolder = layout.CertificateFiles
	locksFolder = "certificates/1/locks/"
	// lockLife is how long a lock outlasts a holder that has stopped renewing it.
	lockLife = 30 * time.Second
)

// storage is the store as certmagic needs it.
type storage struct {
	store store.Store
	key   clusterkey.Key
	held  sync.Map // a lock's name to the function that releases it
}

func newStorage(s store.Store, key clusterkey.Key) *storage { return &storage{store: s, key: key} }

func (s *storage) Store(ctx context.Context, key string, value []byte) error {
	return store.Put(ctx, s.store, filesFolder+key, s.key.Seal(filesFolder+key, value))
}

func (s *storage) Load(ctx context.Context, key string) ([]byte, error) {
	sealed, _, err := s.store.Get(ctx, filesFolder+key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fs.ErrNotExist
	}
	if err != nil {
		return nil, err
	}
	return s.key.Open(filesFolder+key, sealed)
}

func (s *storage) Delete(ctx context.Context, key string) error {
	below, err := store.List(ctx, s.store, filesFolder+key+"/")
	if len(below) == 0 {
		below = []string{filesFolder + key}
	}
	for _, name := range below {
		err = errors.Join(err, s.store.Delete(ctx, name))
	}
	return err
}

func (s *storage) Exists(ctx context.Context, key string) bool {
	_, err := s.Stat(ctx, key)
	return err == nil
}

func (s *storage) List(ctx context.Context, folder string, recursive bool) ([]string, error) {
	keys, err := store.List(ctx, s.store, filesFolder+folder+"/")
	if err == nil && len(keys) == 0 {
		return nil, fs.ErrNotExist
	}
	for i, key := range keys {
		key = key[len(filesFolder+folder+"/"):]
		if !recursive {
			key, _, _ = strings.Cut(key, "/")
		}
		keys[i] = folder + "/" + key
	}
	return slices.Compact(keys), err
}

func (s *storage) Stat(ctx context.Context, key string) (certmagic.KeyInfo, error) {
	for entry, err := range store.All(ctx, s.store, filesFolder+key) {
		if rest := strings.TrimPrefix(entry.Key, filesFolder+key); err != nil || rest == "" || rest[0] == '/' {
			return certmagic.KeyInfo{Key: key, Modified: entry.Modified, Size: entry.Size, IsTerminal: rest == ""}, err
		}
	}
	return certmagic.KeyInfo{}, fs.ErrNotExist
}

// Lock writes the time until which it holds, and keeps moving that on.
func (s *storage) Lock(ctx context.Context, name string) error {
	key := locksFolder + certmagic.StorageKeys.Safe(name)
	write := func(ctx context.Context, life time.Duration, only store.Condition) (string, error) {
		return s.store.Write(ctx, key, []byte(time.Now().Add(life).Format(time.RFC3339Nano)), only)
	}
	for {
		value, tag, err := s.store.Get(ctx, key)
		until, _ := time.Parse(time.RFC3339Nano, string(value))
		if errors.Is(err, store.ErrNotFound) {
			tag = string(store.Nothing)
			err = nil
		}
		if err == nil && until.After(time.Now()) {
			err = store.ErrConflict
		} else if err == nil {
			tag, err = write(ctx, lockLife, store.Condition(tag))
		}
		if err == nil {
			s.held.Store(name, keep(tag, write))
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
		time.Sleep(250 * time.Millisecond)
	}
}

// keep renews a lock until release. Each write is conditional, so one that was lost stays another's.
func keep(tag string, write func(context.Context, time.Duration, store.Condition) (string, error)) (release func()) {
	stop := make(chan struct{})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for life := lockLife; life > 0; {
			select {
			case <-stop:
				life = 0
			case <-time.After(lockLife / 4):
			}
			ctx, cancel := context.WithTimeout(context.Background(), lockLife/4)
			if next, err := write(ctx, life, store.Condition(tag)); err == nil {
				tag = next
			}
			cancel()
		}
	}()
	return func() {
		close(stop)
		<-stopped
	}
}

func (s *storage) Unlock(_ context.Context, name string) error {
	if release, ok := s.held.LoadAndDelete(name); ok {
		release.(func())()
	}
	return nil
}

// Reseal seals the stored certificates and their keys with the current cluster key.
func Reseal(ctx context.Context, s store.Store, key clusterkey.Key) error {
	return resealBelow(ctx, s, key, filesFolder)
}

// ResealUploads is Reseal for the certificates that one account has given.
func ResealUploads(ctx context.Context, s store.Store, key clusterkey.Key, account string) error {
	return resealBelow(ctx, s, key, filesFolder+uploadKey(account, ""))
}

func resealBelow(ctx context.Context, s store.Store, key clusterkey.Key, folder string) error {
	for entry, err := range store.All(ctx, s, folder) {
		if err == nil {
			_, err = store.Rewrite(ctx, s, entry.Key, func(sealed []byte) ([]byte, error) { return key.Reseal(entry.Key, sealed), nil })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// DropUnreadable deletes the certificates and accounts that a lost cluster key had sealed, so that they are ordered again.
func DropUnreadable(ctx context.Context, s store.Store, key clusterkey.Key) (dropped int, _ error) {
	files, err := store.List(ctx, s, filesFolder)
	if err != nil {
		return 0, err
	}
	for _, file := range files {
		sealed, _, err := s.Get(ctx, file)
		if err != nil {
			return dropped, err
		}
		if _, unreadable := key.Open(file, sealed); unreadable == nil {
			continue
		}
		if err := s.Delete(ctx, file); err != nil {
			return dropped, err
		}
		dropped++
	}
	return dropped, nil
}
