package cfapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	roomsPath = zonePath + "/waiting_rooms"
	roomPath  = roomsPath + "/{room}"
)

func (a *API) routeRooms() {
	a.route("GET "+account+"/waiting_rooms", func(c *call) (any, error) { return listRooms(c, "") })
	a.route("GET "+roomsPath, withZone(func(c *call, zone *catalog.Zone) (any, error) { return listRooms(c, zone.ID) }))
	a.route("GET "+roomPath, withRoom(func(_ *call, r *catalog.Room) (any, error) { return roomView(r), nil }))
	for _, pattern := range []string{"POST " + roomsPath, "PUT " + roomPath, "PATCH " + roomPath} {
		a.route(pattern, a.editRoom(func(c *call, body []byte, r *catalog.Room) (func() any, error) {
			if c.Method != http.MethodPatch {
				r.RoomSettings = catalog.RoomSettings{}
			}
			given := RoomView{RoomSettings: r.RoomSettings}
			err := overlay(body, &given)
			r.RoomSettings, r.Modified = given.RoomSettings, time.Now().UTC()
			return func() any { return roomView(r) }, err
		}))
	}
	a.route("DELETE "+roomPath, withRoom(func(c *call, r *catalog.Room) (any, error) {
		return object{"id": r.ID}, a.update(c, func(tx *catalog.Tx) error {
			tx.DeleteRoom(r)
			return nil
		})
	}))
	a.route("GET "+roomPath+"/status", withRoom(func(c *call, r *catalog.Room) (any, error) {
		status, err := a.Rooms.Status(c.ctx, r)
		if err != nil {
			return nil, problem(http.StatusServiceUnavailable, codeInternal, "%v", err)
		}
		return status, nil
	}))
	for _, method := range []string{"GET ", "PUT ", "PATCH "} {
		a.route(method+roomsPath+"/settings", withZone(roomSettings))
	}
	a.route("POST "+roomsPath+"/preview", withZone(a.makePreview))
	a.open("GET "+Prefix+"/waiting_rooms/preview/{grant}", a.showPreview)
	a.routeRoomEvents()
	a.routeRoomRules()
}

// RoomView is a room in the API.
type RoomView struct {
	catalog.RoomSettings
	catalog.Stamp
	Zone         string     `json:"zone_id"`
	Cookie       string     `json:"hearth_cookie"`
	NextPrequeue *time.Time `json:"next_event_prequeue_start_time"`
	NextEvent    *time.Time `json:"next_event_start_time"`
}

func roomView(r *catalog.Room) RoomView {
	view := RoomView{RoomSettings: r.RoomSettings, Stamp: r.Stamp, Zone: r.Zone, Cookie: r.Cookie}
	for _, e := range r.Events {
		if !e.Suspended && e.Start.After(time.Now()) && (view.NextEvent == nil || e.Start.Before(*view.NextEvent)) {
			view.NextPrequeue, view.NextEvent = e.Prequeue, &e.Start
		}
	}
	return view
}

func listRooms(c *call, zone string) (any, error) {
	var views []RoomView
	for _, r := range c.snapshot.Rooms.Prefix(zone) {
		if r.Account == c.token.Account {
			views = append(views, roomView(r))
		}
	}
	slices.SortFunc(views, func(a, b RoomView) int { return a.Created.Compare(b.Created) })
	return page(c, views), nil
}

func findRoom(c *call, s *catalog.Snapshot, zone *catalog.Zone) (*catalog.Room, error) {
	if r := s.Rooms.Get(zone.ID + "/" + c.PathValue("room")); r != nil {
		return r, nil
	}
	return nil, problem(http.StatusNotFound, codeNotFound, "the zone %s has no waiting room with the ID %.100q", zone.Name, c.PathValue("room"))
}

func withRoom(handle func(*call, *catalog.Room) (any, error)) handler {
	return withZone(func(c *call, zone *catalog.Zone) (any, error) {
		r, err := findRoom(c, c.snapshot, zone)
		if err != nil {
			return nil, err
		}
		return handle(c, r)
	})
}

// overlay reads a body over what is there. A misspelt setting is refused, since it would leave a site unguarded.
func overlay(body []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return invalid("the request's body: %.300s. See docs/waiting-room.md", err.Error())
	}
	return nil
}

func newStamp() catalog.Stamp {
	now := time.Now().UTC()
	return catalog.Stamp{ID: catalog.NewID(), Created: now, Modified: now}
}

// editRoom gives edit a copy of the room in the path, or a new one. The result is taken once the room is checked and stored.
func (a *API) editRoom(edit func(c *call, body []byte, r *catalog.Room) (result func() any, err error)) handler {
	return withZone(func(c *call, zone *catalog.Zone) (any, error) {
		var body json.RawMessage
		if c.Method != http.MethodDelete {
			if err := c.read(&body); err != nil {
				return nil, err
			}
		}
		var result func() any
		err := a.update(c, func(tx *catalog.Tx) (err error) {
			r := &catalog.Room{Stamp: newStamp(), Zone: zone.ID, Account: zone.Account}
			if tx.ZoneByID(zone.ID) == nil {
				return invalid("the zone %s has been deleted", zone.Name)
			} else if c.PathValue("room") != "" {
				old, err := findRoom(c, tx.Snapshot, zone)
				if err != nil {
					return err
				}
				text, _ := json.Marshal(old)
				_ = json.Unmarshal(text, r)
			}
			if result, err = edit(c, body, r); err != nil {
				return err
			} else if err := room.Check(r, zone); err != nil {
				return invalid("%v", err)
			}
			return tx.PutRoom(r)
		})
		if err != nil {
			return nil, err
		}
		return result(), nil
	})
}

func roomSettings(c *call, _ *catalog.Zone) (any, error) {
	var settings struct {
		Bypass bool `json:"search_engine_crawler_bypass"`
	}
	if c.Method == http.MethodGet {
		return settings, nil
	} else if err := c.read(&settings); err != nil || !settings.Bypass {
		return settings, err
	}
	return nil, invalid("Hearth cannot tell real search engines from others. Give their addresses in a bypass rule")
}

func (a *API) makePreview(c *call, _ *catalog.Zone) (any, error) {
	var given struct {
		HTML string `json:"custom_html"`
	}
	if err := c.read(&given); err != nil {
		return nil, err
	}
	html, err := room.Preview(given.HTML)
	if err != nil {
		return nil, invalid("%v", err)
	}
	key := TempFolder + catalog.NewID()
	link := c.link("http", Prefix+"/waiting_rooms/preview/"+issue(a, c.token, "room-preview", time.Hour, key))
	return object{"preview_url": link}, store.Put(c.ctx, a.Store, key, html)
}

func (a *API) showPreview(_ http.ResponseWriter, r *http.Request) (any, error) {
	g, err := redeem[string](a, "room-preview", r.PathValue("grant"))
	if err != nil {
		return nil, err
	}
	html, _, err := a.Store.Get(r.Context(), g.Value)
	if errors.Is(err, store.ErrNotFound) {
		err = problem(http.StatusNotFound, codeNotFound, "this preview has expired. Make another")
	}
	return download{http.Header{"Content-Type": {"text/html; charset=utf-8"}}, bytes.NewReader(html), func() {}}, err
}
