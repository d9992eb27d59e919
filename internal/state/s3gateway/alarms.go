package s3gateway

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/store"
)

// ParseAlarm reads a key below a group's folder.
func ParseAlarm(key string) (due time.Time, class string, ok bool) {
	parts := strings.Split(key, "/")
	if len(parts) < 5 || parts[0] != "alarms" {
		return due, "", false
	}
	millis, err := strconv.ParseInt(strings.TrimPrefix(parts[2], "k"), 16, 64)
	return time.UnixMilli(millis), parts[3], err == nil
}

// shows hides the alarms of classes that the instance does not have, which it would try to adopt for ever.
func (l layout) shows(name string) bool {
	_, class, isAlarm := ParseAlarm(strings.TrimPrefix(name, "v1/"))
	return !isAlarm || !strings.HasPrefix(name, alarmFolder) || slices.Contains(l.classes, class)
}

// NextAlarm returns when a group's first alarm is due, or the zero time. An alarm
// stays listed while it runs, and for a few seconds after.
func (g *Gateway) NextAlarm(ctx context.Context, group Group) (next time.Time, err error) {
	g.requests.Inc()
	l := group.layout()
	// Each node's alarms are in order, so its first is enough.
	for after := ""; ; {
		entries, err := g.store.Scan(ctx, l.group+"alarms/", after, 100)
		if err != nil || len(entries) == 0 {
			return next, err
		}
		for _, entry := range entries {
			key := entry.Key[len(l.group):]
			after = max(after, entry.Key)
			if due, class, ok := ParseAlarm(key); ok && slices.Contains(l.classes, class) {
				after = l.group + "alarms/" + strings.Split(key, "/")[1] + "/" + pastAll
				if next.IsZero() || due.Before(next) {
					next = due
				}
			}
		}
		if len(entries) < 100 {
			return next, nil
		}
	}
}

// MoveAlarms gives a group the alarms that another has for its classes. It adopts them as a dead instance's.
func (g *Gateway) MoveAlarms(ctx context.Context, from, to Group) error {
	source, target := from.layout(), to.layout()
	for entry, err := range store.All(ctx, g.store, source.group+"alarms/") {
		if err != nil {
			return err
		}
		key := entry.Key[len(source.group):]
		if _, class, ok := ParseAlarm(key); !ok || !slices.Contains(target.classes, class) {
			continue
		}
		value, _, err := g.store.Get(ctx, entry.Key)
		if err == nil {
			err = store.Put(ctx, g.store, target.group+key, value)
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return nil
}
