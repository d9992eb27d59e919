package cfapi

import (
	"net/http"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/edge/room"
)

func (a *api) routeRoomEvents() {
	const events, event = roomPath + "/events", roomPath + "/events/{event}"
	a.route("GET "+events, rest.ReadZones, withRoom(func(c *call, r *catalog.Room) (any, error) {
		return page(c, r.Events), nil
	}))
	a.route("GET "+event, rest.ReadZones, withEvent(func(_ *catalog.Room, e catalog.RoomEvent) any { return e }))
	a.route("GET "+event+"/details", rest.ReadZones, withEvent(func(r *catalog.Room, e catalog.RoomEvent) any {
		s := room.During(r.RoomSettings, &e)
		e.TotalActiveUsers = &s.TotalActiveUsers
		e.NewUsersPerMinute = &s.NewUsersPerMinute
		e.SessionDuration = &s.SessionDuration
		e.DisableSessionRenewal = &s.DisableSessionRenewal
		e.QueueingMethod = &s.QueueingMethod
		e.CustomPageHTML = &s.CustomPageHTML
		return e
	}))
	for _, pattern := range []string{"POST " + events, "PUT " + event, "PATCH " + event, "DELETE " + event} {
		a.route(pattern, rest.WriteZones, a.editRoom(editEvent))
	}
}

func findEvent(c *call, r *catalog.Room) (int, error) {
	if i := slices.IndexFunc(r.Events, func(e catalog.RoomEvent) bool { return e.ID == c.PathValue("event") }); i >= 0 {
		return i, nil
	}
	return 0, apierror.NotFound("the waiting room %s has no event with the ID %.100q", r.Name, c.PathValue("event"))
}

func withEvent(view func(*catalog.Room, catalog.RoomEvent) any) handler {
	return withRoom(func(c *call, r *catalog.Room) (any, error) {
		i, err := findEvent(c, r)
		if err != nil {
			return nil, err
		}
		return view(r, r.Events[i]), nil
	})
}

func editEvent(c *call, body []byte, r *catalog.Room) (_ func() any, err error) {
	e := catalog.RoomEvent{Stamp: newStamp()}
	if c.Method != http.MethodPost {
		i, err := findEvent(c, r)
		if err != nil {
			return nil, err
		}
		e = r.Events[i]
		r.Events = slices.Delete(r.Events, i, i+1)
	}
	stamp := e.Stamp
	if c.Method == http.MethodPut {
		e = catalog.RoomEvent{}
	}
	if c.Method != http.MethodDelete {
		err = overlay(body, &e)
		e.Stamp = catalog.Stamp{ID: stamp.ID, Created: stamp.Created, Modified: time.Now().UTC()}
		r.Events = append(r.Events, e)
		slices.SortFunc(r.Events, func(a, b catalog.RoomEvent) int { return a.Start.Compare(b.Start) })
	}
	return func() any { return e }, err
}
