package logs

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hearth-workers/hearth/internal/store"
)

const (
	sweepEvery = 500 * time.Millisecond
	// A file is made when its first record has waited for fileEvery, or its records take fileSize.
	fileEvery = 5 * time.Second
	fileSize  = 2 << 20

	writesAtOnce = 16
	retryAfter   = 2 * time.Second
	// closeLimit is how long a node that stops tries to write what is left.
	closeLimit = 3 * time.Second
)

// batch is the records for one file.
type batch struct {
	account, folder string
	records         []*Record
	size            int
	began           time.Time
}

// writer is the state of Run.
type writer struct {
	*Keeper
	// life ends when files may no longer be tried.
	life    context.Context
	batches map[string]*batch
	// exportOnly has this turn's records that are not for the store.
	exportOnly batch
	slots      *semaphore.Weighted
	writes     sync.WaitGroup
	// written counts the bytes of each folder's files since periodBegan.
	written     map[string]int64
	periodBegan time.Time
}

// Run writes records until ctx ends, and then those that are left.
func (k *Keeper) Run(ctx context.Context) {
	life, stop := context.WithCancel(context.Background())
	defer stop()
	w := &writer{Keeper: k, life: life, batches: map[string]*batch{}, slots: semaphore.NewWeighted(writesAtOnce)}
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case now := <-ticker.C:
			w.turn(now, false)
		}
	}
	w.turn(time.Now(), true)
	defer time.AfterFunc(closeLimit, stop).Stop()
	w.writes.Wait()
}

func (w *writer) turn(now time.Time, isLast bool) {
	for _, e := range w.sweep(now, isLast) {
		if !w.applyPolicy(e) {
			w.release(e.Worker.Account(), e.size)
			continue
		}
		folder := streamOf(&e.Record).folder(e.Worker.Account())
		b := w.batches[folder]
		if b == nil {
			b = &batch{account: e.Worker.Account(), folder: folder, began: now}
			w.batches[folder] = b
		}
		b.records = append(b.records, &e.Record)
		b.size += e.size
		if b.size >= fileSize {
			w.finish(b)
		}
	}
	if len(w.exportOnly.records) > 0 {
		w.config.Export(w.exportOnly.records, w.exportOnly.size)
		w.exportOnly = batch{}
	}
	for _, b := range w.batches {
		if isLast || now.Sub(b.began) >= fileEvery {
			w.finish(b)
		}
	}
}

// applyPolicy takes from a finished entry what its Worker wants left out, and reports whether the rest goes to the store.
func (w *writer) applyPolicy(e *Entry) bool {
	if e.policy.NoInvocationLogs {
		if len(e.Lines) == 0 && !e.IsError() {
			return false
		}
		e.dropRequest()
	}
	if e.policy.NoStoredLogs && w.config.Export != nil {
		w.exportOnly.records = append(w.exportOnly.records, &e.Record)
		w.exportOnly.size += e.size
	}
	return !e.policy.NoStoredLogs
}

// finish makes a batch's file, and begins to write it.
func (w *writer) finish(b *batch) {
	delete(w.batches, b.folder)
	key, packed := NewFile(b.records, time.Now())
	if w.config.Export != nil {
		w.config.Export(b.records, b.size)
	}
	if !w.fitsQuota(b, len(packed), time.Now()) {
		w.release(b.account, b.size)
		for _, r := range b.records {
			w.config.Dropped(r.Worker)
		}
		return
	}
	// While the store is down, only the packed bytes wait.
	held := min(b.size, len(packed)+recordCost)
	w.release(b.account, b.size-held)
	account := b.account
	w.writes.Go(func() {
		defer w.release(account, held)
		if err := w.put(key, packed); err != nil {
			w.config.Log.Warn("logs were not written before the node stopped", "account", account, "error", err)
		}
	})
}

// fitsQuota keeps a node from writing more between two trims than the account may keep.
func (w *writer) fitsQuota(b *batch, size int, now time.Time) bool {
	if now.Sub(w.periodBegan) >= TrimEvery {
		w.periodBegan = now
		w.written = map[string]int64{}
	}
	w.written[b.folder] += int64(size)
	return w.written[b.folder] <= w.config.Room(b.account)
}

// put tries until the store takes the file, or the node has stopped.
func (w *writer) put(key string, data []byte) error {
	if err := w.slots.Acquire(w.life, 1); err != nil {
		return err
	}
	defer w.slots.Release(1)
	for {
		err := store.Put(w.life, w.config.Store, key, data)
		if err == nil {
			return nil
		}
		select {
		case <-w.life.Done():
			return err
		case <-time.After(retryAfter):
		}
	}
}
