package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/edge/room"
)

type roomCommand struct {
	List   roomList   `cmd:"" help:"List the account's waiting rooms."`
	Create roomCreate `cmd:"" help:"Put a waiting room in front of a host or a path."`
	Update roomUpdate `cmd:"" help:"Change a room. It takes effect within seconds."`
	Status roomStatus `cmd:"" help:"Show how many are active and how many wait."`
	Delete roomDelete `cmd:"" help:"Remove a room."`
	Event  roomEvents `cmd:"" help:"Schedule other settings, with a pre-queue."`
	Rule   roomRules  `cmd:"" help:"Let some requests pass."`
}

const allRoomsPath = "/accounts/{account}/waiting_rooms"

type roomList struct{ listing }

func (c *roomList) Run(ctx context.Context, remote client.Client) error {
	return printRemote(ctx, remote, allRoomsPath, c.listing, "NAME\tID\tROUTE\tACTIVE LIMIT\tA MINUTE\tMETHOD",
		func(r apitypes.RoomView) []any {
			return []any{r.Name, r.ID, r.Host + r.Path, r.TotalActiveUsers, r.NewUsersPerMinute, r.QueueingMethod}
		})
}

// roomLimits are the flags that rooms and events share. Only those that are given are sent.
type roomLimits struct {
	Total     *int    `env:"-" name:"total-active-users" json:"total_active_users,omitempty" placeholder:"N" help:"How many may be on the site at once."`
	PerMinute *int    `env:"-" name:"new-users-per-minute" json:"new_users_per_minute,omitempty" placeholder:"N" help:"How many may enter in a minute."`
	Session   *int    `env:"-" name:"session-duration" json:"session_duration,omitempty" placeholder:"MINUTES" help:"How long a slot is kept after a request (5)."`
	NoRenewal *bool   `env:"-" name:"disable-session-renewal" json:"disable_session_renewal,omitempty" help:"Count that time from the first request."`
	Method    *string `env:"-" json:"queueing_method,omitempty" help:"fifo (the default), random, passthrough or reject."`
	Template  string  `env:"-" json:"-" placeholder:"FILE" help:"A Mustache template for the page."`
	HTML      *string `kong:"-" json:"custom_page_html,omitempty"`
}

func (l *roomLimits) readTemplate() error {
	if l.Template == "" {
		return nil
	}
	return readText(l.Template, func(r io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(r, 512<<10))
		if err == nil && (!utf8.Valid(text) || bytes.ContainsRune(text, 0)) {
			return errors.New("the template is not UTF-8. Save it as that")
		}
		l.HTML = new(string(text))
		return err
	})
}

type roomFlags struct {
	roomLimits
	About     *string  `env:"-" name:"description" json:"description,omitempty" placeholder:"TEXT" help:"A note for operators."`
	QueueAll  *bool    `env:"-" negatable:"" json:"queue_all,omitempty" help:"Make every new visitor wait."`
	Suspended *bool    `env:"-" negatable:"" json:"suspended,omitempty" help:"Switch the room off."`
	JSONForm  *bool    `env:"-" negatable:"" name:"json-response" json:"json_response_enabled,omitempty" help:"Answer apps that accept JSON in JSON."`
	Code      *int     `env:"-" name:"status-code" json:"queueing_status_code,omitempty" placeholder:"CODE" help:"The page's status: 200 (the default), 202 or 429."`
	Commands  []string `env:"-" name:"origin-commands" json:"enabled_origin_commands,omitzero" placeholder:"revoke" help:"Let the site end sessions."`
	Language  *string  `env:"-" json:"default_template_language,omitempty" placeholder:"TAG" help:"The page's language, if it lacks the visitor's (en-US)."`
	Policy    *string  `env:"-" json:"hearth_policy,omitempty" help:"leases (the default), counters, curve or even."`
}

type roomCreate struct {
	Name   string   `arg:"" json:"name" help:"The room's name."`
	Routes []string `arg:"" json:"-" help:"What it covers, such as shop.example.com/checkout, in one zone."`
	roomFlags
}

func (c *roomCreate) Run(ctx context.Context, remote client.Client) (err error) {
	routes := make([]catalog.RoomRoute, len(c.Routes))
	for i, given := range c.Routes {
		host, path, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(given, "https://"), "http://"), "/")
		if routes[i].Host, err = route.ParseHost(host); err != nil {
			return err
		}
		routes[i].Path = "/" + path
	}
	zone, err := zoneOfHost(ctx, remote, routes[0].Host)
	if err = cmp.Or(err, c.readTemplate()); err != nil {
		return err
	}
	if c.Total == nil {
		return errors.New("give --total-active-users: how many visitors the site can take at once")
	}
	c.PerMinute = cmp.Or(c.PerMinute, c.Total)
	var made apitypes.RoomView
	err = remote.Call(ctx, http.MethodPost, "/zones/"+zone+"/waiting_rooms", struct {
		*roomCreate
		catalog.RoomRoute
		More []catalog.RoomRoute `json:"additional_routes"`
	}{c, routes[0], routes[1:]}, &made)
	if err == nil {
		fmt.Printf("The waiting room %s has the ID %s\n", made.Name, made.ID)
	}
	return err
}

// zoneOfHost returns the ID of the account's nearest zone.
func zoneOfHost(ctx context.Context, remote client.Client, host string) (string, error) {
	var zones []struct{ ID, Name string }
	if err := remote.Call(ctx, http.MethodGet, "/zones", nil, &zones); err != nil {
		return "", err
	}
	// A zone is listed before those below it.
	for _, zone := range slices.Backward(zones) {
		if route.Within(host, zone.Name) {
			return zone.ID, nil
		}
	}
	return "", fmt.Errorf("no zone of this account holds %s. Make one with: hearth zone add %s --origin URL", host,
		catalog.DefaultZoneName(host))
}

// namedRoom is the argument of the commands about one room.
type namedRoom struct {
	Room string `arg:"" json:"-" help:"The room's name or ID."`
}

func (n namedRoom) path(ctx context.Context, remote client.Client) (string, error) {
	var rooms []apitypes.RoomView
	if err := remote.Call(ctx, http.MethodGet, allRoomsPath, nil, &rooms); err != nil {
		return "", err
	}
	rooms = slices.DeleteFunc(rooms, func(r apitypes.RoomView) bool { return r.Name != n.Room && r.ID != n.Room })
	if len(rooms) != 1 {
		return "", fmt.Errorf("%d waiting rooms are called %.200q. `hearth room list` shows the names and IDs", len(rooms),
			n.Room)
	}
	return "/zones/" + rooms[0].Zone + "/waiting_rooms/" + rooms[0].ID, nil
}

func (n namedRoom) call(ctx context.Context, remote client.Client, method, below string, in, out any) error {
	path, err := n.path(ctx, remote)
	if err != nil {
		return err
	}
	return remote.Call(ctx, method, path+below, in, out)
}

type roomUpdate struct {
	namedRoom
	roomFlags
}

func (c *roomUpdate) Run(ctx context.Context, remote client.Client) error {
	if err := c.readTemplate(); err != nil {
		return err
	}
	return c.call(ctx, remote, http.MethodPatch, "", c, nil)
}

type roomStatus struct {
	namedRoom
	listing
}

func (c *roomStatus) Run(ctx context.Context, remote client.Client) error {
	var status room.Status
	if err := c.call(ctx, remote, http.MethodGet, "/status", nil, &status); err != nil {
		return err
	}
	return printList(c.listing, []room.Status{status},
		"STATUS\tACTIVE\tWAITING\tLONGEST WAIT\tCOUNTER", func(s room.Status) []any {
			wait := "-"
			if s.Minutes > 0 {
				wait = fmt.Sprint(s.Minutes, " min")
			}
			return []any{s.Status, s.Active, s.Queued, wait, s.Counter}
		})
}

type roomDelete struct{ namedRoom }

func (c *roomDelete) Run(ctx context.Context, remote client.Client) error {
	return c.call(ctx, remote, http.MethodDelete, "", nil, nil)
}
