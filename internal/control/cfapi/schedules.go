package cfapi

import (
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
)

const maxCrons = 250

func (a *API) routeSchedules() {
	a.route("GET "+script+"/schedules", withWorker(func(_ *call, w *catalog.Worker) (any, error) { return schedulesView(w.Crons), nil }))
	a.route("PUT "+script+"/schedules", withWorker(a.putSchedules))
}

func schedulesView(crons []string) object {
	views := []object{}
	for _, cron := range crons {
		views = append(views, object{"cron": cron})
	}
	return object{"schedules": views}
}

func (a *API) putSchedules(c *call, w *catalog.Worker) (any, error) {
	var given []struct{ Cron string }
	if err := c.read(&given); err != nil {
		return nil, err
	} else if len(given) > maxCrons {
		return nil, invalid("a Worker may have %d cron triggers", maxCrons)
	}
	var crons []string
	for _, g := range given {
		crons = append(crons, strings.TrimSpace(g.Cron))
	}
	if slices.Equal(crons, w.Crons) {
		return schedulesView(crons), nil
	}
	// workerd's own parser judges them, as it loads.
	trial := catalog.StorageManifest(c.token.Account, catalog.Schedule(&catalog.Worker{Key: w.Key, Crons: list(crons)}))
	if _, err := a.Cluster.Check(c.ctx, &trial); err != nil {
		reason, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "Uncaught Error: "), "\n")
		return nil, rejected("%.600s", reason)
	}
	return schedulesView(crons), a.updateStorage(c, func(tx *catalog.Tx) error {
		return tx.EditWorker(w.Key, func(w *catalog.Worker) error {
			w.Crons = crons
			return nil
		})
	})
}
