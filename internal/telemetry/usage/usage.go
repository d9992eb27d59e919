// Package usage keeps what each Worker has used, by day. A day's folder has:
//
//	<run>.json       what one run of a node had counted, up to a few minutes ago
//	<run>.tail.json  what it has counted since. It is small, and so can be written often.
//	stored.json      what was in the store on that day
package usage

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	folder = "usage/"
	// Format 1 had no tails.
	format = 2

	sumSuffix  = ".json"
	tailSuffix = ".tail.json"
	storedName = "stored" + sumSuffix

	// FlushEvery, with the time of a write, is the most that a killed node loses.
	FlushEvery = 8 * time.Second
	sumEvery   = 5 * time.Minute
	daysAtOnce = 4
)

type file struct {
	Format int `json:"format"`
	// Sums counts the times that the run has written its sum. A tail with a lower number than the sum's is in the sum already.
	Sums    int    `json:"sums,omitempty"`
	Workers Counts `json:"workers"`
}

func (f file) encode() []byte {
	f.Format = format
	text, _ := json.Marshal(f)
	return text
}

// Log is a node's part.
type Log struct {
	Store store.Store

	addedMu sync.Mutex
	// added is what has been used since the last Flush.
	added Counts

	// mu is held for each Flush.
	mu        sync.Mutex
	day, run  string
	sum, tail Counts
	sums      int
	summedAt  time.Time
	// owed is the file whose last write has failed, by its suffix.
	owed string
}

func dayFolder(at time.Time) string { return folder + at.UTC().Format(time.DateOnly) + "/" }

// Add counts use, for the next Flush to write.
func (l *Log) Add(meter catalog.WorkerKey, count Count) {
	l.addedMu.Lock()
	defer l.addedMu.Unlock()
	if l.added == nil {
		l.added = Counts{}
	}
	l.added.Add(meter, count)
}

// Flush writes what is new.
func (l *Log) Flush(ctx context.Context, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if day := dayFolder(now); day != l.day && l.owed == "" {
		l.day = day
		l.run = rand.Text()
		l.sum = Counts{}
		l.tail = Counts{}
		l.sums = 0
		l.summedAt = now
	}
	l.addedMu.Lock()
	taken := l.added
	l.added = nil
	l.addedMu.Unlock()
	if len(taken) == 0 && l.owed == "" {
		return nil
	}
	l.tail.AddAll(taken)
	suffix := tailSuffix
	counts := l.tail
	// After a sum that may not have landed, a tail would have no number that is right for both cases.
	if now.Sub(l.summedAt) >= sumEvery || l.owed == sumSuffix {
		l.sum.AddAll(l.tail)
		l.tail = Counts{}
		l.sums++
		l.summedAt = now
		suffix = sumSuffix
		counts = l.sum
	}
	err := store.Put(ctx, l.Store, l.day+l.run+suffix, file{Sums: l.sums, Workers: counts}.encode())
	l.owed = ""
	if err != nil {
		l.owed = suffix
	}
	return err
}

// SampleStored writes what measure finds in the store, unless the day has its sample.
func SampleStored(ctx context.Context, s store.Store, now time.Time, measure func() (Counts, error)) error {
	key := dayFolder(now) + storedName
	if found, err := s.Scan(ctx, key, "", 1); err != nil || len(found) > 0 {
		return err
	}
	counts, err := measure()
	if err != nil {
		return err
	}
	return store.Put(ctx, s, key, file{Workers: counts}.encode())
}

// Read adds up an account's use in a period.
func Read(ctx context.Context, s store.Store, account string, period Period) (Counts, error) {
	return sum(ctx, s, period, func(key catalog.WorkerKey) bool { return key.Account() == account })
}

// Recent adds up every Worker's use today and yesterday.
func Recent(ctx context.Context, s store.Store, now time.Time) (Counts, error) {
	return sum(ctx, s, Period{now.UTC(), 2}, func(catalog.WorkerKey) bool { return true })
}

func sum(ctx context.Context, s store.Store, period Period, wanted func(catalog.WorkerKey) bool) (Counts, error) {
	var mu sync.Mutex
	total := Counts{}
	days, ctx := errgroup.WithContext(ctx)
	days.SetLimit(daysAtOnce)
	for back := range period.Days {
		days.Go(func() error {
			return readDay(ctx, s, period.Last.AddDate(0, 0, -back), func(counts Counts) {
				mu.Lock()
				defer mu.Unlock()
				for key, count := range counts {
					if wanted(key) {
						total.Add(key, count)
					}
				}
			})
		})
	}
	err := days.Wait()
	return total, err
}

func readDay(ctx context.Context, s store.Store, day time.Time, add func(Counts)) error {
	runs, err := store.List(ctx, s, dayFolder(day))
	if err != nil {
		return err
	}
	for i, key := range runs {
		runs[i] = strings.TrimSuffix(strings.TrimSuffix(key, tailSuffix), sumSuffix)
	}
	for _, run := range slices.Compact(runs) {
		// The tail is read first. One that was newer than the sum would leave out what lies between them.
		tail, tailErr := readFile(ctx, s, run+tailSuffix)
		summed, sumErr := readFile(ctx, s, run+sumSuffix)
		if err := errors.Join(tailErr, sumErr); err != nil {
			return err
		}
		add(summed.Workers)
		if tail.Sums >= summed.Sums {
			add(tail.Workers)
		}
	}
	return nil
}

// readFile returns an empty file in place of one that is absent.
func readFile(ctx context.Context, s store.Store, key string) (f file, _ error) {
	text, _, err := s.Get(ctx, key)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return f, nil
	case err == nil && (json.Unmarshal(text, &f) != nil || f.Format > format):
		return f, fmt.Errorf("the store's %s is damaged, or from a later release", key)
	}
	return f, err
}
