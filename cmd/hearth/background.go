package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
)

// printBackground prints the Workers' cron triggers, next alarms and queues, if they have any.
func printBackground(workers []apitypes.WorkerState) error {
	moment := func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05Z") }
	late := func(millis int64) string {
		return (time.Duration(millis) * time.Millisecond).Round(100 * time.Millisecond).String()
	}
	rows := [][]string{{"WORKER", "ACCOUNT", "BACKGROUND WORK", "LAST", "NEXT", "LATE BY"}}
	for _, w := range workers {
		add := func(cells ...string) {
			rows = append(rows, append([]string{strings.TrimPrefix(w.Namespace+"/"+w.Name, "/"), w.AccountName}, cells...))
		}
		if w.Background == nil {
			continue
		}
		for _, cron := range w.Background.Crons {
			last := "-"
			lateMillis := max(time.Since(cron.Next).Milliseconds(), 0)
			if cron.Last != nil {
				last = moment(cron.Last.Scheduled) + " " + cron.Last.Outcome
				lateMillis = max(lateMillis, cron.Last.LateMillis)
			}
			add("cron "+cron.Cron, last, moment(cron.Next), late(lateMillis))
		}
		if next := w.Background.NextAlarm; !next.IsZero() {
			add("alarms", "-", moment(next), late(w.Background.AlarmLateMillis))
		}
		for _, queue := range w.Background.Queues {
			add("queue "+queue.Name, "-", map[bool]string{true: "paused", false: "-"}[queue.Paused], late(queue.LateMillis))
		}
	}
	if len(rows) == 1 {
		return nil
	}
	fmt.Println()
	return printTable(rows)
}
