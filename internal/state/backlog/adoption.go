package backlog

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// An instance schedules an alarm if it has set it, or has adopted it from a dead member's folder.
// It lists those folders every 5 s, and adopts all that it is shown. So adoption can be paced.

const (
	// maxShown is the most alarms in one listing, which is then one page.
	maxShown = 1000
	// maxPages bounds the requests to the store for one listing.
	maxPages = 4
	// relistAfter bounds how long a folder is taken to have nothing more. A class's transfer adds to folders.
	relistAfter = time.Minute
	// backlogEvery spaces the readings of a folder that has more than was shown. workerd also lists
	// it each time that it opens one of that member's objects.
	backlogEvery = time.Second
	// listedFor is how long a folder counts as still being listed, which is two of workerd's rounds.
	listedFor = 11 * time.Second
)

// folder is what the last listing of a dead member's alarms found.
type folder struct {
	// hasHidden is set if it may have more than was shown. Until quietUntil, there is then nothing to show.
	hasHidden  bool
	quietUntil time.Time
	// readAt is when its last reading began or ended.
	readAt time.Time
}

// Delete implements store.Store.
func (p *Pacer) Delete(ctx context.Context, key string) error {
	// A dead member's record is how its alarms are found, and workerd deletes it once it is shown none.
	if instance, isRecord := p.config.Group.InstanceOf(key); isRecord {
		if remain, err := p.alarmsRemain(ctx, instance); remain || err != nil {
			return err
		}
	}
	err := p.config.Store.Delete(ctx, key)
	if err == nil {
		p.noteAlarm(key, (*schedule).clear)
	}
	return err
}

// alarmsRemain reports whether a dead member may still have alarms. The last listing cannot show
// that it has none: workerd sends a slow one again, and may have taken another's answer.
func (p *Pacer) alarmsRemain(ctx context.Context, instance string) (bool, error) {
	p.mu.Lock()
	last, isDead := p.dead[instance]
	p.mu.Unlock()
	if !isDead || last.hasHidden {
		return last.hasHidden, nil
	}
	shown, found, err := p.choose(ctx, p.config.Group.StoreKey(layout.AlarmFolder)+instance+"/", "", 1)
	return len(shown) > 0 || found.hasHidden, err
}

// Scan implements store.Store.
func (p *Pacer) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	rest, inAlarms := strings.CutPrefix(prefix, p.config.Group.StoreKey(layout.AlarmFolder))
	instance, isFolder := strings.CutSuffix(rest, "/")
	if !inAlarms || !isFolder || !layout.IsInstanceID(instance) {
		return p.config.Store.Scan(ctx, prefix, after, limit)
	}
	if p.pacing.Err() != nil {
		p.noteFolder(instance, folder{hasHidden: true})
		return nil, nil
	}
	if !p.beginReading(instance) {
		return nil, nil
	}
	shown, found, err := p.choose(ctx, prefix, after, min(limit, maxShown))
	if err == nil {
		found.readAt = time.Now()
		p.noteFolder(instance, found)
	}
	return shown, err
}

// beginReading reports whether it is time to read a folder. Until that is done, it may have hidden alarms.
func (p *Pacer) beginReading(instance string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := p.dead[instance]
	now := time.Now()
	if now.Before(last.quietUntil) || last.hasHidden && now.Sub(last.readAt) < backlogEvery {
		return false
	}
	p.dead[instance] = folder{hasHidden: true, readAt: now}
	return true
}

func (p *Pacer) noteFolder(instance string, found folder) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dead[instance] = found
}

// choose returns the alarms in a dead member's folder that the instance can take on now. Of those that
// are due, that is as many as it has room for. Of the others, it is a share of that for each second.
func (p *Pacer) choose(ctx context.Context, prefix, after string, limit int) (shown []store.Entry, _ folder, _ error) {
	now := time.Now()
	room, sharers := p.roomForDueAlarms()
	added := map[int64]int{}
	var firstHidden time.Time
	// workerd gives up on a listing after a few seconds, so alarms that are due are read no further than needed.
	pageSize := min(room+1, maxShown)
	for pages := 0; pages < maxPages; pageSize = maxShown {
		page, err := p.config.Store.Scan(ctx, prefix, after, pageSize)
		if err != nil {
			return nil, folder{}, err
		}
		hasOwnClass := false
		for _, entry := range page {
			alarm, ok := p.parseAlarm(entry.Key)
			after = max(after, entry.Key)
			if !ok || !slices.Contains(p.config.Group.Classes, alarm.Class) {
				continue
			}
			hasOwnClass = true
			isDue := !alarm.Due.After(now)
			second := alarm.Due.Unix()
			switch {
			case len(shown) == limit || isDue && len(shown) == room:
				return shown, folder{hasHidden: true}, nil
			case isDue || p.inSecond(second)+added[second]*sharers < p.capacity/8:
				shown = append(shown, entry)
				added[second]++
			default:
				after = max(after, prefix+layout.AlarmsFrom(time.Unix(second+1, 0)))
				if firstHidden.IsZero() {
					firstHidden = alarm.Due
				}
			}
		}
		if len(page) < pageSize {
			return shown, restOfFolder(now, len(shown), firstHidden, !firstHidden.IsZero()), nil
		}
		// The alarms of a deleted class stay until they are collected, and must not hide those after them.
		if hasOwnClass {
			pages++
		}
	}
	return shown, restOfFolder(now, len(shown), firstHidden, true), nil
}

func restOfFolder(now time.Time, shown int, firstHidden time.Time, hasHidden bool) folder {
	f := folder{hasHidden: hasHidden}
	if shown == 0 && !firstHidden.IsZero() {
		f.quietUntil = now.Add(min(firstHidden.Sub(now), relistAfter))
	}
	return f
}

// roomForDueAlarms is the share of each of the sharers: the folders with a backlog, which are listed all at once.
// It is never 0, so that calls cannot keep alarms waiting for ever.
func (p *Pacer) roomForDueAlarms() (room, sharers int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	free := alarmShare(p.capacity) - p.opened - p.waiting
	now := time.Now()
	for _, f := range p.dead {
		if f.hasHidden && !now.Before(f.quietUntil) && now.Sub(f.readAt) < listedFor {
			sharers++
		}
	}
	sharers = max(sharers, 1)
	room = min(max(free, p.capacity/32), p.capacity/2)
	return max(room/sharers, 1), sharers
}
