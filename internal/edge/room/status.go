package room

import (
	"context"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

// Status is a room's state, in the form of Cloudflare's API.
type Status struct {
	Status  string `json:"status"`
	EventID string `json:"event_id"`
	Queued  int    `json:"estimated_queued_users"`
	Active  int    `json:"estimated_total_active_users"`
	Minutes int    `json:"max_estimated_time_minutes"`
	// Limit is on active visitors, and is an event's while that is on.
	Limit int `json:"hearth_limit"`
	// Counter is the node that has the global counter.
	Counter string `json:"hearth_counter"`
}

// Status asks the room's counter.
func (r *Rooms) Status(ctx context.Context, room *catalog.Room) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	reply, err := callLedger(ctx, r, room.Key(), askState, readState, struct{}{})
	if err != nil {
		return Status{}, err
	}
	m := momentOf(room, time.Now())
	state := reply.State
	wait, _ := state.Wait(m.Settings, tickets.MinuteOf(clock(m.now)), 0.95)
	s := Status{
		Status:  "not_queueing",
		Queued:  state.Line.Len(),
		Active:  state.Active,
		Minutes: minutes(wait),
		Limit:   m.Total,
		Counter: r.Homes.Global(room.Key()).Name,
	}
	if m.event != nil {
		s.EventID = m.event.ID
	}
	switch {
	case room.Suspended:
		s.Status = "suspended"
	case m.prequeueing():
		s.Status = "event_prequeueing"
	case s.Queued > 0 || m.Closed || m.Method == tickets.Reject:
		s.Status = "queueing"
	}
	return s, nil
}
