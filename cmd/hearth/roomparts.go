package main

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/client"
)

type roomEvents struct {
	List   eventList   `cmd:"" help:"List a room's events."`
	Add    eventAdd    `cmd:"" help:"Schedule an event."`
	Remove eventRemove `cmd:"" help:"Remove an event."`
}

type eventList struct {
	namedRoom
	listing
}

func (c *eventList) Run(ctx context.Context, remote client.Client) error {
	path, err := c.path(ctx, remote)
	if err != nil {
		return err
	}
	return printRemote(ctx, remote, path+"/events", c.listing,
		"NAME\tID\tQUEUE OPENS\tSTART\tEND", func(e catalog.RoomEvent) []any {
			return []any{e.Name, e.ID, e.Opens().Format(time.RFC3339), e.Start.Format(time.RFC3339),
				e.End.Format(time.RFC3339)}
		})
}

type eventAdd struct {
	namedRoom
	Name     string    `arg:"" json:"name" help:"The event's name."`
	Start    time.Time `env:"-" required:"" json:"event_start_time" placeholder:"TIME" help:"Such as 2030-01-31T09:00:00Z."`
	End      time.Time `env:"-" required:"" json:"event_end_time" placeholder:"TIME" help:"When the room's own settings return."`
	Prequeue time.Time `env:"-" json:"prequeue_start_time,omitzero" placeholder:"TIME" help:"From then until the start, every new visitor waits."`
	Shuffle  bool      `env:"-" json:"shuffle_at_event_start" help:"Give everyone in the pre-queue the same chance."`
	roomLimits
}

func (c *eventAdd) Run(ctx context.Context, remote client.Client) error {
	if err := c.readTemplate(); err != nil {
		return err
	}
	return c.call(ctx, remote, http.MethodPost, "/events", c, nil)
}

type roomPart struct {
	namedRoom
	ID string `arg:"" help:"The ID that list shows."`
}

type eventRemove struct{ roomPart }

func (c *eventRemove) Run(ctx context.Context, remote client.Client) error {
	return c.call(ctx, remote, http.MethodDelete, "/events/"+url.PathEscape(c.ID), nil, nil)
}

type roomRules struct {
	List   ruleList   `cmd:"" help:"List a room's rules."`
	Add    ruleAdd    `cmd:"" help:"Let the requests that match an expression pass."`
	Remove ruleRemove `cmd:"" help:"Remove a rule."`
}

type ruleList struct {
	namedRoom
	listing
}

func (c *ruleList) Run(ctx context.Context, remote client.Client) error {
	path, err := c.path(ctx, remote)
	if err != nil {
		return err
	}
	return printRemote(ctx, remote, path+"/rules", c.listing, "ID\tENABLED\tEXPRESSION", func(r catalog.RoomRule) []any {
		return []any{r.ID, r.Enabled, r.Expression}
	})
}

type ruleAdd struct {
	namedRoom
	Expression string `arg:"" json:"expression" help:"Such as: ip.src in {192.0.2.0/24}"`
}

func (c *ruleAdd) Run(ctx context.Context, remote client.Client) error {
	return c.call(ctx, remote, http.MethodPost, "/rules", c, nil)
}

type ruleRemove struct{ roomPart }

func (c *ruleRemove) Run(ctx context.Context, remote client.Client) error {
	return c.call(ctx, remote, http.MethodDelete, "/rules/"+url.PathEscape(c.ID), nil, nil)
}
