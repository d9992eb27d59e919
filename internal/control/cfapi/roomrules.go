package cfapi

import (
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeRoomRules() {
	const rules, rule = roomPath + "/rules", roomPath + "/rules/{rule}"
	list := func(r *catalog.Room) any { return append([]catalog.RoomRule{}, r.Rules...) }
	a.route("GET "+rules, rest.ReadZones, withRoom(func(_ *call, r *catalog.Room) (any, error) { return list(r), nil }))
	for _, pattern := range []string{"POST " + rules, "PUT " + rules, "PATCH " + rule, "DELETE " + rule} {
		a.route(pattern, rest.WriteZones, a.editRoom(func(c *call, body []byte, r *catalog.Room) (func() any, error) {
			return func() any { return list(r) }, editRules(c, body, r)
		}))
	}
}

func findRule(r *catalog.Room, id string) (int, error) {
	if i := slices.IndexFunc(r.Rules, func(rule catalog.RoomRule) bool { return rule.ID == id }); i >= 0 {
		return i, nil
	}
	return 0, apierror.NotFound("the waiting room %s has no rule with the ID %.100q", r.Name, id)
}

func editRules(c *call, body []byte, r *catalog.Room) error {
	bodies := []json.RawMessage{body}
	switch c.Method {
	case http.MethodPut:
		bodies = nil
		r.Rules = nil
		if overlay(body, &bodies) != nil {
			return apierror.Invalid("the request's body must be a list of rules")
		}
	case http.MethodPatch, http.MethodDelete:
		i, err := findRule(r, c.PathValue("rule"))
		if err != nil {
			return err
		}
		old := r.Rules[i]
		r.Rules = slices.Delete(r.Rules, i, i+1)
		if c.Method == http.MethodDelete {
			return nil
		}
		return insertRule(r, old, body, i)
	}
	for _, body := range bodies {
		if err := insertRule(r, catalog.RoomRule{ID: catalog.NewID(), Enabled: true}, body, len(r.Rules)); err != nil {
			return err
		}
	}
	return nil
}

// insertRule puts a changed rule where the body says, or else at the given index.
func insertRule(r *catalog.Room, old catalog.RoomRule, body []byte, at int) error {
	given := struct {
		catalog.RoomRule
		Position struct {
			Index         int
			Before, After *string
		}
	}{RoomRule: old}
	err := overlay(body, &given)
	switch p := given.Position; {
	case err != nil:
	case p.Index != 0:
		at = p.Index - 1
		err = catalog.Between("position.index", p.Index, 1, len(r.Rules)+1)
	case p.Before != nil:
		at = 0
		if *p.Before != "" {
			at, err = findRule(r, *p.Before)
		}
	case p.After != nil:
		at = len(r.Rules) - 1
		if *p.After != "" {
			at, err = findRule(r, *p.After)
		}
		at++
	}
	if err == nil {
		given.ID = old.ID
		given.Version = old.Version + 1
		given.Updated = time.Now().UTC()
		r.Rules = slices.Insert(r.Rules, at, given.RoomRule)
	}
	return err
}
