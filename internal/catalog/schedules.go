package catalog

import (
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog/cronexpr"
)

// maxSchedules bounds a Worker's cron triggers.
const maxSchedules = 250

// Schedule is a cron trigger.
type Schedule struct {
	// Cron is the expression as it was given, which is also what its ticks tell the Worker.
	Cron string `json:"cron"`
	// Since is when it was added. Its ticks are those after that.
	Since time.Time `json:"since"`
}

// SetSchedules gives a Worker these cron triggers. Those that it has already go on as they were.
func (tx *Tx) SetSchedules(key WorkerKey, crons []string) error {
	if err := Between("the number of a Worker's cron triggers", len(crons), 0, maxSchedules); err != nil {
		return err
	}
	for _, cron := range crons {
		if _, err := cronexpr.Parse(cron); err != nil {
			return fail(ErrInvalid, "%v", err)
		}
	}
	return tx.EditWorker(key, func(w *Worker) error {
		var schedules []Schedule
		for _, cron := range crons {
			schedules = addSchedule(schedules, w.Schedules, Schedule{Cron: strings.TrimSpace(cron), Since: tx.now})
		}
		w.Schedules = schedules
		return nil
	})
}

// addSchedule adds a schedule unless the list has its expression. One from before with that expression takes its place.
func addSchedule(list, before []Schedule, added Schedule) []Schedule {
	isSame := func(s Schedule) bool { return s.Cron == added.Cron }
	if slices.ContainsFunc(list, isSame) {
		return list
	}
	if i := slices.IndexFunc(before, isSame); i >= 0 {
		added = before[i]
	}
	return append(list, added)
}
