package cfapi

import (
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeSchedules() {
	a.route("GET "+script+"/schedules", rest.ReadWorkers, withWorker(func(_ *call, w *catalog.Worker) (any, error) {
		return viewSchedules(w.Schedules), nil
	}))
	a.route("PUT "+script+"/schedules", rest.WriteWorkers, withWorker(a.putSchedules))
}

type scheduleView struct {
	Cron string `json:"cron"`
	// A trigger cannot be changed, only replaced, so these are the same.
	Created  time.Time `json:"created_on"`
	Modified time.Time `json:"modified_on"`
}

type schedulesView struct {
	Schedules []scheduleView `json:"schedules"`
}

func viewSchedules(schedules []catalog.Schedule) schedulesView {
	view := schedulesView{Schedules: []scheduleView{}}
	for _, s := range schedules {
		view.Schedules = append(view.Schedules, scheduleView{Cron: s.Cron, Created: s.Since, Modified: s.Since})
	}
	return view
}

func (a *api) putSchedules(c *call, w *catalog.Worker) (any, error) {
	var given []struct {
		Cron string `json:"cron"`
	}
	if err := c.Decode(&given); err != nil {
		return nil, err
	}
	var crons []string
	for _, g := range given {
		crons = append(crons, g.Cron)
	}
	var view schedulesView
	err := c.Update(func(tx *catalog.Tx) error {
		err := tx.SetSchedules(w.Key, crons)
		if err == nil {
			view = viewSchedules(tx.Workers.Get(string(w.Key)).Schedules)
		}
		return err
	})
	return view, err
}
