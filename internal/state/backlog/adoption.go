package backlog

import (
	"context"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// A host schedules an alarm if it has set it, or has adopted it from a dead member's folder.
// It lists those folders in rounds, 5 s apart, and adopts all that it is shown. So adoption can be paced.

const (
	// maxShown is the most alarms in one page of a listing. Only alarms that are due go beyond the first page.
	maxShown = 1000
	// maxPages bounds the requests to the store for one listing.
	maxPages = 4
	// relistAfter bounds how long a folder is taken to have nothing more. A class's transfer adds to folders.
	relistAfter = time.Minute
)

// folder is what the last listing of a dead member's alarms found.
type folder struct {
	// hasHidden is set if it may have more than was shown. Until quietUntil, there is then nothing to show.
	hasHidden  bool
	quietUntil time.Time
	// readAt is when its last reading began or ended.
	readAt time.Time
	// listed has the keys in the pages of the last listing, from which a later page knows its place.
	listed []string
}

// AlarmsRemain reports whether a dead member may still have alarms. The last listing cannot show
// that it has none: workerd sends a slow one again, and may have taken another's answer.
func (p *Pacer) AlarmsRemain(ctx context.Context, instance string) (bool, error) {
	p.mu.Lock()
	last := p.dead[instance]
	p.mu.Unlock()
	if last.hasHidden {
		return true, nil
	}
	shown, found, err := p.choose(ctx, p.config.Group.AlarmsOf(instance), "", 0, 1)
	return len(shown) > 0 || found.hasHidden, err
}

// Adoptable answers a listing of a dead member's alarms with those that the host may adopt now.
func (p *Pacer) Adoptable(ctx context.Context, instance, after string, limit int) ([]store.Entry, error) {
	listed, isTime := p.beginReading(instance, after)
	if !isTime {
		return nil, nil
	}
	shown, found, err := p.choose(ctx, p.config.Group.AlarmsOf(instance), after, len(listed), limit)
	if err == nil {
		found.readAt = time.Now()
		found.listed = listed
		for _, entry := range shown {
			found.listed = append(found.listed, entry.Key)
		}
		p.noteFolder(instance, found)
	}
	return shown, err
}

// beginReading reports whether it is time to read a folder. Until that is done, it may have hidden alarms.
// For a later page, it returns the keys of the pages before.
func (p *Pacer) beginReading(instance, after string) (listed []string, isTime bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := p.dead[instance]
	now := time.Now()
	if after != "" {
		at, isKnown := slices.BinarySearch(last.listed, after)
		if !isKnown {
			return nil, false
		}
		listed = slices.Clone(last.listed[:at+1])
	} else if now.Before(last.quietUntil) {
		return nil, false
	}
	p.dead[instance] = folder{hasHidden: true, readAt: now, listed: last.listed}
	return listed, !p.isLifted
}

func (p *Pacer) noteFolder(instance string, found folder) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dead[instance] = found
}

// choose returns the alarms in a dead member's folder that the host can take on now. Of those that
// are due, that is as many as it has room for. Of the others, it is a share of that for each second.
func (p *Pacer) choose(ctx context.Context, prefix, after string, shownBefore, limit int) (shown []store.Entry, _ folder, _ error) {
	now := time.Now()
	room, deadMembers := p.roomForDueAlarms()
	room = max(room-shownBefore, 0)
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
			alarm := p.config.Group.Parse(entry.Key).Alarm
			after = max(after, entry.Key)
			if !slices.Contains(p.config.Group.Classes, alarm.Class) {
				continue
			}
			hasOwnClass = true
			isDue := !alarm.Due.After(now)
			second := alarm.Due.Unix()
			switch {
			case len(shown) == limit || isDue && len(shown) == room || !isDue && shownBefore+len(shown) >= maxShown:
				return shown, folder{hasHidden: true}, nil
			case isDue || p.inSecond(second)+added[second]*deadMembers < p.capacity/8:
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

// roomForDueAlarms is how many due alarms to adopt from each dead member. deadMembers counts the members that
// have a backlog, which workerd lists all at once. The room is never 0, so that calls cannot keep alarms waiting for ever.
func (p *Pacer) roomForDueAlarms() (room, deadMembers int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	// A round and its pause last about as long as an object stays open. So the objects that alarms have opened
	// are not counted: their room would stand empty until the next round, unless an alarm is waiting for it.
	used := p.countLocked(now)
	free := alarmShare(p.capacity) - (used.recent - used.forAlarms) - len(p.queue)
	for _, f := range p.dead {
		// A folder that has not been listed for two of workerd's rounds no longer is.
		if f.hasHidden && !now.Before(f.quietUntil) && now.Sub(f.readAt) < openFor {
			deadMembers++
		}
	}
	deadMembers = max(deadMembers, 1)
	return max(max(free, p.capacity/32)/deadMembers, 1), deadMembers
}
