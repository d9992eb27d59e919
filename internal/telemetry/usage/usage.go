// Package usage keeps what each Worker has used. Each run of a node writes a file for each day.
package usage

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	folder = "usage/"
	format = 1
	// FlushEvery is the most that a killed node loses.
	FlushEvery = 5 * time.Minute
)

// Count is a Worker's use over some time.
type Count struct {
	Requests int64 `json:"requests"`
	// Waited for a start, or needed a thaw. Errors are answers of 500 and above, and requests that got none.
	Waited int64         `json:"waited"`
	Errors int64         `json:"errors"`
	CPU    time.Duration `json:"cpu_ns"`
}

// Plus adds times another count.
func (c Count) Plus(other Count, times int64) Count {
	return Count{c.Requests + times*other.Requests, c.Waited + times*other.Waited, c.Errors + times*other.Errors,
		c.CPU + time.Duration(times)*other.CPU}
}

// Counts are by meter, unless they come from ByWorker.
type Counts map[catalog.WorkerKey]Count

func (c Counts) add(more Counts) {
	for key, count := range more {
		c[key] = c[key].Plus(count, 1)
	}
}

// ByWorker returns the counts by their Workers' keys. Those of deleted Workers whose
// key another has now are under that key with " (deleted)".
func (c Counts) ByWorker(s *catalog.Snapshot) Counts {
	named := Counts{}
	for meter, count := range c {
		key := catalog.WorkerOfMeter(meter)
		if s.Workers.Get(string(key)) != nil && s.MeterOf(key) != meter {
			key += " (deleted)"
		}
		named[key] = named[key].Plus(count, 1)
	}
	return named
}

type file struct {
	Format  int    `json:"format"`
	Workers Counts `json:"workers"`
}

// Log is a node's part.
type Log struct {
	Store store.Store

	addedMu sync.Mutex
	// added is what has been used since the last Flush.
	added Counts

	// mu is held for each Flush.
	mu        sync.Mutex
	day, name string
	today     Counts
	unwritten bool
}

func dayFolder(at time.Time) string { return folder + at.UTC().Format(time.DateOnly) + "/" }

// Add counts use, for the next Flush to write.
func (l *Log) Add(counts Counts) {
	l.addedMu.Lock()
	defer l.addedMu.Unlock()
	if l.added == nil {
		l.added = Counts{}
	}
	l.added.add(counts)
}

// Flush writes what is new.
func (l *Log) Flush(ctx context.Context, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if day := dayFolder(now); day != l.day && !l.unwritten {
		l.day = day
		l.name = rand.Text() + ".json"
		l.today = Counts{}
	}
	l.addedMu.Lock()
	taken := l.added
	l.added = nil
	l.addedMu.Unlock()
	l.today.add(taken)
	if len(taken) == 0 && !l.unwritten {
		return nil
	}
	text, _ := json.Marshal(file{format, l.today})
	err := store.Put(ctx, l.Store, l.day+l.name, text)
	l.unwritten = err != nil
	return err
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
	total := Counts{}
	for back := range period.Days {
		for entry, err := range store.All(ctx, s, dayFolder(period.Last.AddDate(0, 0, -back))) {
			var text []byte
			if err == nil {
				text, _, err = s.Get(ctx, entry.Key)
			}
			if err != nil {
				return nil, err
			}
			var f file
			if json.Unmarshal(text, &f) != nil || f.Format > format {
				return nil, fmt.Errorf("the store's %s is damaged, or from a later release", entry.Key)
			}
			for key, count := range f.Workers {
				if wanted(key) {
					total[key] = total[key].Plus(count, 1)
				}
			}
		}
	}
	return total, nil
}
