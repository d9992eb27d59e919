package upkeep

import (
	"cmp"
	"context"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/cronexpr"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/objectlog"
	"github.com/hearth-workers/hearth/internal/store"
)

// In store formats 1 and 2, a Worker's cron triggers were one object of its account's storage Worker.
// The object's alarm was the Worker's next tick, or the next try of a tick that had failed.

// earlierTriesLasted is more than all the tries of one tick could take.
const earlierTriesLasted = 2 * time.Hour

// CarryOverCrons gives an account's Workers the cron triggers that they had in those formats, from
// the first tick that has not run. It does nothing if that has been done.
func CarryOverCrons(ctx context.Context, s store.Store, c *catalog.Catalog, account string) error {
	if !c.Snapshot().HasEarlierCrons(account) {
		return nil
	}
	group := layout.GroupOf(catalog.StorageOf(account), nil)
	// An alarm stays in the index for a while after it has run, so an object's latest counts.
	alarms := map[string]time.Time{}
	for entry, err := range store.All(ctx, s, group.StoreKey(layout.AlarmFolder)) {
		if err != nil {
			return err
		}
		if alarm, ok := layout.ParseAlarm(entry.Key[len(group.Prefix):]); ok && alarm.Due.After(alarms[alarm.Object]) {
			alarms[alarm.Object] = alarm.Due
		}
	}
	now := time.Now()
	since := map[catalog.WorkerKey]time.Time{}
	for _, w := range c.Snapshot().Workers.Mentioning(account+"/", "crons") {
		if len(w.EarlierCrons) == 0 {
			continue
		}
		id := layout.NamedObjectID(catalog.EarlierCronClass, "cron:"+w.Tag)
		committed, err := lastCommit(ctx, objectlog.Log{Store: s, Folder: layout.ObjectPrefix(account, catalog.EarlierCronClass) + id + "/"})
		if err != nil {
			return err
		}
		since[w.Key] = ranThrough(w.EarlierCrons, alarms[layout.ClassFolder(catalog.EarlierCronClass)+"/"+id], committed, now).UTC()
	}
	return c.AdoptEarlierCrons(ctx, account, func(w *catalog.Worker) time.Time { return cmp.Or(since[w.Key], now.UTC()) })
}

// lastCommit returns the zero time for an object that has made none since it was opened.
func lastCommit(ctx context.Context, log objectlog.Log) (time.Time, error) {
	files, err := log.State(ctx)
	// A snapshot soon replaces a commit's batch. The one that an object writes as it is opened has frame 0.
	if err != nil || objectlog.End(files).Frame == 0 {
		return time.Time{}, err
	}
	return files[len(files)-1].Modified, nil
}

// ranThrough returns a time up to which all of a Worker's ticks have run, and after which none has.
func ranThrough(crons []string, alarm, committed, now time.Time) time.Time {
	if alarm.IsZero() {
		return now
	}
	// The object commits when a tick has ended, which the index may never have been told of.
	if !committed.Before(alarm) && committed.Before(now) {
		return committed
	}
	owed := alarm
	if isRetry := !alarm.Equal(alarm.Truncate(time.Minute)); isRetry {
		owed = lastTickBefore(crons, alarm)
	}
	if owed.After(now) {
		return now
	}
	return owed.Add(-time.Millisecond)
}

// lastTickBefore returns the time itself if no tick has come shortly before.
func lastTickBefore(crons []string, before time.Time) time.Time {
	var last time.Time
	for _, cron := range crons {
		expression, err := cronexpr.Parse(cron)
		if err != nil {
			continue
		}
		for tick := expression.Next(before.Add(-earlierTriesLasted)); !tick.IsZero() && tick.Before(before); tick = expression.Next(tick) {
			if tick.After(last) {
				last = tick
			}
		}
	}
	if last.IsZero() {
		return before
	}
	return last
}
