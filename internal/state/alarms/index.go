package alarms

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// This file reads the index of pending alarms that workerd keeps in a group's bucket.

const scanPage = 100

// Next returns when a Worker's first alarm is due, or the zero time if it has none. An alarm
// stays in the index while it runs, and for a few seconds after.
func (s *Scheduler) Next(ctx context.Context, worker *catalog.Worker) (first time.Time, _ error) {
	if !mayHaveAlarms(worker) {
		return first, nil
	}
	s.config.CountRequest()
	group := layout.GroupOf(worker.Key, worker.Classes)
	folder := group.StoreKey(layout.AlarmFolder)
	after := ""
	for {
		entries, err := s.config.Store.Scan(ctx, folder, after, scanPage)
		if err != nil {
			return time.Time{}, err
		}
		for _, entry := range entries {
			after = max(after, entry.Key)
			alarm, ok := layout.ParseAlarm(entry.Key[len(group.Prefix):])
			if !ok || !slices.Contains(group.Classes, alarm.Class) {
				continue
			}
			if first.IsZero() || alarm.Due.Before(first) {
				first = alarm.Due
			}
			// Each instance's alarms are in order of time, so the next page can skip the rest of this one's.
			after = folder + alarm.Instance + "/" + layout.PastAll
		}
		if len(entries) < scanPage {
			return first, nil
		}
	}
}

// Move copies the alarms of a class to the Worker that takes the class over.
// Its hosts adopt them, as they would those of a dead host.
func Move(ctx context.Context, s store.Store, from, to catalog.WorkerKey, uniqueKey string) error {
	source := layout.GroupOf(from, nil)
	target := layout.GroupOf(to, nil)
	class := layout.ClassFolder(uniqueKey)
	for entry, err := range store.All(ctx, s, source.StoreKey(layout.AlarmFolder)) {
		if err != nil {
			return err
		}
		key := entry.Key[len(source.Prefix):]
		if alarm, ok := layout.ParseAlarm(key); !ok || alarm.Class != class {
			continue
		}
		value, _, err := s.Get(ctx, entry.Key)
		if errors.Is(err, store.ErrNotFound) {
			continue // It has run meanwhile.
		}
		if err != nil {
			return err
		}
		if err := store.Put(ctx, s, target.Prefix+key, value); err != nil {
			return err
		}
	}
	return nil
}
