package cfapi

import (
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

const maxCrons = 250

func (a *api) routeSchedules() {
	a.route("GET "+script+"/schedules", rest.ReadWorkers, withWorker(func(_ *call, w *catalog.Worker) (any, error) {
		return viewSchedules(w.Crons), nil
	}))
	a.route("PUT "+script+"/schedules", rest.WriteWorkers, withWorker(a.putSchedules))
}

type schedule struct {
	Cron string `json:"cron"`
}

type schedulesView struct {
	Schedules []schedule `json:"schedules"`
}

func viewSchedules(crons []string) schedulesView {
	view := schedulesView{Schedules: []schedule{}}
	for _, cron := range crons {
		view.Schedules = append(view.Schedules, schedule{cron})
	}
	return view
}

func (a *api) putSchedules(c *call, w *catalog.Worker) (any, error) {
	var given []schedule
	if err := c.Decode(&given); err != nil {
		return nil, err
	}
	if len(given) > maxCrons {
		return nil, apierror.Invalid("a Worker may have %d cron triggers", maxCrons)
	}
	var crons []string
	for _, g := range given {
		crons = append(crons, strings.TrimSpace(g.Cron))
	}
	if slices.Equal(crons, w.Crons) {
		return viewSchedules(crons), nil
	}
	// workerd's own parser judges them, as it loads.
	trial := catalog.StorageManifest(c.Token.Account,
		catalog.Schedule(&catalog.Worker{Key: w.Key, Crons: rest.List(crons)}))
	if _, err := a.Check(c.Ctx, &trial); err != nil {
		reason, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "Uncaught Error: "), "\n")
		return nil, apierror.Rejected("%.600s", reason)
	}
	return viewSchedules(crons), a.updateStorage(c, func(tx *catalog.Tx) error {
		return tx.EditWorker(w.Key, func(w *catalog.Worker) error {
			w.Crons = crons
			return nil
		})
	})
}
