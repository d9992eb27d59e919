package room

import (
	"fmt"
	"math"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

// view is what a waiting visitor is told, under the names that Cloudflare's templates and apps use.
type view struct {
	values   map[string]any
	language *language
	refresh  int
}

func minutes(d time.Duration) int { return int(math.Ceil(d.Minutes())) }

func describe(room *catalog.Room, m moment, state *tickets.State, visitor tickets.Visitor, in *language) view {
	v := view{language: in, refresh: int(tickets.Refresh / time.Second)}
	if left := visitor.Due - clock(m.now); left > 0 {
		v.refresh = max(int(left.Round(time.Second)/time.Second), 1)
	}
	_, known := state.Wait(m.Settings, visitor.Minute, 0.5)
	within := func(share float64) int {
		if wait, ok := state.Wait(m.Settings, visitor.Minute, share); ok {
			return max(minutes(wait), 1)
		}
		return 0
	}
	wait := within(0.5)
	words := "unavailable"
	if known {
		words = in.duration(wait)
		if m.Method == tickets.Random && within(0.25) != within(0.75) {
			words = fmt.Sprintf(in.Range, in.duration(within(0.25)), in.duration(within(0.75)))
		}
	}
	v.values = map[string]any{
		"inWaitingRoom":                true,
		"waitTimeKnown":                known,
		"waitTime":                     wait,
		"waitTimeFormatted":            words,
		"waitTimeHours":                wait / 60,
		"waitTimeHourMinutes":          wait % 60,
		"waitTime25Percentile":         within(0.25),
		"waitTime50Percentile":         wait,
		"waitTime75Percentile":         within(0.75),
		"queueIsFull":                  m.Method == tickets.Reject,
		"queueAll":                     room.QueueAll,
		"queueingMethod":               m.Method,
		"isFIFOQueue":                  m.Method == tickets.FIFO,
		"isRandomQueue":                m.Method == tickets.Random,
		"isPassthroughQueue":           m.Method == tickets.Passthrough,
		"isRejectQueue":                m.Method == tickets.Reject,
		"lastUpdated":                  m.now.UTC().Format("2006-01-02T15:04:05.000Z"),
		"refreshIntervalSeconds":       v.refresh,
		"isEventActive":                m.event != nil && !m.prequeueing(),
		"isEventPrequeueing":           m.prequeueing(),
		"shuffleAtEventStart":          m.event != nil && m.event.Shuffle,
		"timeUntilEventStart":          0,
		"timeUntilEventStartFormatted": "unavailable",
		"timeUntilEventEnd":            0,
		"timeUntilEventEndFormatted":   "unavailable",
	}
	if m.event != nil {
		name := "timeUntilEventEnd"
		left := minutes(m.event.End.Sub(m.now))
		if m.prequeueing() {
			name = "timeUntilEventStart"
			left = minutes(m.event.Start.Sub(m.now))
		}
		v.values[name] = left
		v.values[name+"Formatted"] = in.duration(left)
	}
	return v
}

// eventID is empty if no event is on.
func (m moment) eventID() string {
	if m.event == nil {
		return ""
	}
	return m.event.ID
}
