package cfapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	roomsPath = zonePath + "/waiting_rooms"
	roomPath  = roomsPath + "/{room}"
)

func (a *api) routeRooms() {
	a.route("GET "+account+"/waiting_rooms", rest.ReadZones, func(c *call) (any, error) { return listRooms(c, "") })
	a.route("GET "+roomsPath, rest.ReadZones, withZone(func(c *call, zone *catalog.Zone) (any, error) {
		return listRooms(c, zone.ID)
	}))
	a.route("GET "+roomPath, rest.ReadZones, withRoom(func(_ *call, r *catalog.Room) (any, error) {
		return roomView(r), nil
	}))
	for _, pattern := range []string{"POST " + roomsPath, "PUT " + roomPath, "PATCH " + roomPath} {
		a.route(pattern, rest.WriteZones, a.editRoom(func(c *call, body []byte, r *catalog.Room) (func() any, error) {
			if c.Method != http.MethodPatch {
				r.RoomSettings = catalog.RoomSettings{}
			}
			given := apitypes.RoomView{RoomSettings: r.RoomSettings}
			err := overlay(body, &given)
			r.RoomSettings = given.RoomSettings
			r.Modified = time.Now().UTC()
			return func() any { return roomView(r) }, err
		}))
	}
	a.route("DELETE "+roomPath, rest.WriteZones, withRoom(func(c *call, r *catalog.Room) (any, error) {
		return idView{r.ID}, c.Update(func(tx *catalog.Tx) error {
			tx.DeleteRoom(r)
			return nil
		})
	}))
	a.route("GET "+roomPath+"/status", rest.ReadZones, withRoom(func(c *call, r *catalog.Room) (any, error) {
		status, err := a.Rooms.Status(c.Ctx, r)
		if err != nil {
			return nil, apierror.New(http.StatusServiceUnavailable, apierror.CodeInternal, "%v", err)
		}
		return status, nil
	}))
	a.route("GET "+roomsPath+"/settings", rest.ReadZones, withZone(roomSettings))
	a.route("PUT "+roomsPath+"/settings", rest.WriteZones, withZone(roomSettings))
	a.route("PATCH "+roomsPath+"/settings", rest.WriteZones, withZone(roomSettings))
	a.route("POST "+roomsPath+"/preview", rest.WriteZones, withZone(a.makePreview))
	a.server.RouteWithoutToken("GET "+apitypes.Prefix+"/waiting_rooms/preview/{grant}", a.showPreview)
	a.routeRoomEvents()
	a.routeRoomRules()
}

func roomView(r *catalog.Room) apitypes.RoomView {
	view := apitypes.RoomView{RoomSettings: r.RoomSettings, Stamp: r.Stamp, Zone: r.Zone, Cookie: r.Cookie}
	for _, e := range r.Events {
		if !e.Suspended && e.Start.After(time.Now()) && (view.NextEvent == nil || e.Start.Before(*view.NextEvent)) {
			view.NextPrequeue = e.Prequeue
			view.NextEvent = &e.Start
		}
	}
	return view
}

func listRooms(c *call, zone string) (any, error) {
	var views []apitypes.RoomView
	for _, r := range c.Snapshot.Rooms.Prefix(zone) {
		if r.Account == c.Token.Account {
			views = append(views, roomView(r))
		}
	}
	slices.SortFunc(views, func(a, b apitypes.RoomView) int { return a.Created.Compare(b.Created) })
	return page(c, views), nil
}

func findRoom(c *call, s *catalog.Snapshot, zone *catalog.Zone) (*catalog.Room, error) {
	if r := s.Rooms.Get(zone.ID + "/" + c.PathValue("room")); r != nil {
		return r, nil
	}
	return nil, apierror.NotFound("the zone %s has no waiting room with the ID %.100q", zone.Name, c.PathValue("room"))
}

func withRoom(handle func(*call, *catalog.Room) (any, error)) handler {
	return withZone(func(c *call, zone *catalog.Zone) (any, error) {
		r, err := findRoom(c, c.Snapshot, zone)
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
		return apierror.Invalid("the request's body: %.300s. See docs/waiting-room.md", err.Error())
	}
	return nil
}

func newStamp() catalog.Stamp {
	now := time.Now().UTC()
	return catalog.Stamp{ID: catalog.NewID(), Created: now, Modified: now}
}

// editRoom gives edit a copy of the room in the path, or a new one. The result is
// taken once the room is checked and stored.
func (a *api) editRoom(edit func(c *call, body []byte, r *catalog.Room) (result func() any, err error)) handler {
	return withZone(func(c *call, zone *catalog.Zone) (any, error) {
		var body json.RawMessage
		if c.Method != http.MethodDelete {
			if err := c.Decode(&body); err != nil {
				return nil, err
			}
		}
		var result func() any
		err := c.Update(func(tx *catalog.Tx) (err error) {
			r := &catalog.Room{Stamp: newStamp(), Zone: zone.ID, Account: zone.Account}
			if tx.ZoneByID(zone.ID) == nil {
				return apierror.Invalid("the zone %s has been deleted", zone.Name)
			}
			if c.PathValue("room") != "" {
				old, err := findRoom(c, tx.Snapshot, zone)
				if err != nil {
					return err
				}
				text, _ := json.Marshal(old)
				_ = json.Unmarshal(text, r)
			}
			if result, err = edit(c, body, r); err != nil {
				return err
			}
			if err := room.Check(r, zone); err != nil {
				return apierror.Invalid("%v", err)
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
	}
	if err := c.Decode(&settings); err != nil || !settings.Bypass {
		return settings, err
	}
	return nil, apierror.Invalid(
		"Hearth cannot tell real search engines from others. Give their addresses in a bypass rule")
}

type previewView struct {
	URL string `json:"preview_url"`
}

func (a *api) makePreview(c *call, _ *catalog.Zone) (any, error) {
	var given struct {
		HTML string `json:"custom_html"`
	}
	if err := c.Decode(&given); err != nil {
		return nil, err
	}
	html, err := room.Preview(given.HTML)
	if err != nil {
		return nil, apierror.Invalid("%v", err)
	}
	key := tempFolder + catalog.NewID()
	link := c.link("http", apitypes.Prefix+"/waiting_rooms/preview/"+issue(a, c.Token, "room-preview", time.Hour, key))
	return previewView{link}, store.Put(c.Ctx, a.Store, key, html)
}

func (a *api) showPreview(_ http.ResponseWriter, r *http.Request) (any, error) {
	g, err := redeem[string](a, "room-preview", r.PathValue("grant"))
	if err != nil {
		return nil, err
	}
	html, _, err := a.Store.Get(r.Context(), g.Value)
	if errors.Is(err, store.ErrNotFound) {
		err = apierror.NotFound("this preview has expired. Make another")
	}
	return rest.Download{
		Header: http.Header{"Content-Type": {"text/html; charset=utf-8"}},
		Body:   bytes.NewReader(html),
	}, err
}
