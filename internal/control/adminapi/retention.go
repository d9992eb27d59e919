package adminapi

import (
	"cmp"
	"context"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/resources"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

func (a *api) routeRetention() {
	a.server.Route("GET "+prefix+"/retention", rest.AnyToken, func(c *rest.Call) (any, error) {
		return apitypes.Retention{Seconds: int(c.Snapshot.Retention().Seconds())}, nil
	})
	a.server.Route("PUT "+prefix+"/retention", rest.Operator, setRetention)
	a.server.Route("GET "+prefix+"/accounts/{account}/deleted", rest.ReadStorage, listDeleted)
	a.server.Route("POST "+prefix+"/accounts/{account}/deleted/{id}/restore", rest.WriteStorage, restoreDeleted)
	a.server.Route("DELETE "+prefix+"/accounts/{account}/deleted/{id}", rest.WriteStorage, a.purgeDeleted)
}

func setRetention(c *rest.Call) (any, error) {
	var body apitypes.Retention
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	if err := catalog.Between("the retention in seconds", body.Seconds, 0, int(catalog.MaxRetention.Seconds())); err != nil {
		return nil, err
	}
	return body, c.Update(func(tx *catalog.Tx) error {
		tx.SetRetention(time.Duration(body.Seconds) * time.Second)
		return nil
	})
}

func listDeleted(c *rest.Call) (any, error) {
	all := []apitypes.Deleted{}
	for _, d := range c.Snapshot.DeletedOf(c.Token.Account) {
		if d.CanBeRestored(time.Now()) {
			all = append(all, apitypes.Deleted{Kind: string(d.Kind), ID: d.ID, Name: d.Name, Deleted: d.At, Until: d.Until})
		}
	}
	return all, nil
}

func restoreDeleted(c *rest.Call) (any, error) {
	var body, restored apitypes.Deleted
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	err := c.Update(func(tx *catalog.Tx) error {
		found, err := tx.FindDeleted(c.Token.Account, c.PathValue("id"))
		if err != nil {
			return err
		}
		r := &found.Resource
		r.Name = cmp.Or(body.Name, r.Name)
		restored = apitypes.Deleted{Kind: string(r.Kind), ID: r.ID, Name: r.Name}
		tx.ForgetDeleted(r)
		return resources.Put(tx, r)
	})
	return restored, err
}

// purgeDeleted returns once the data is gone. Should that fail, the daily collection deletes the rest.
func (a *api) purgeDeleted(c *rest.Call) (any, error) {
	release, err := a.histories.Take(c.Ctx, c.Token.Account)
	if err != nil {
		return nil, err
	}
	defer release()
	var found *catalog.Deleted
	err = c.Update(func(tx *catalog.Tx) (err error) {
		if found, err = tx.FindDeleted(c.Token.Account, c.PathValue("id")); err == nil {
			c.Actor.Detail = found.Name
			tx.GiveUp(*found)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	purged := apitypes.Deleted{Kind: string(found.Kind), ID: found.ID, Name: found.Name}
	return purged, upkeep.PurgeResource(context.WithoutCancel(c.Ctx), a.Store, &found.Resource)
}
