package adminapi

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/telemetry/figures"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
)

const (
	maxSearchText = 1000
	// maxSearches bounds the searches of logs that run on a node, each of which reads many files at once.
	maxSearches = 4
	// maxHistories bounds the reads of figures, usage and the audit log, which are lighter.
	maxHistories = 8
)

func (a *api) routeWorkers() {
	const account = prefix + "/accounts/{account}"
	for _, worker := range []string{account + "/workers/{script}", account + "/namespaces/{namespace}/workers/{script}"} {
		a.server.Route("GET "+worker, rest.ReadWorkers, withWorker(a.describeWorker))
		a.server.Route("GET "+worker+"/logs", rest.ReadWorkers, withWorker(a.searchLogs))
		a.server.Route("GET "+worker+"/figures", rest.ReadWorkers, withWorker(a.series))
	}
	a.server.Route("GET "+account+"/workers/{script}/background", rest.ReadWorkers, withWorker(a.getBackground))
}

func withWorker(handle func(*rest.Call, *catalog.Worker) (any, error)) rest.Handler {
	return func(c *rest.Call) (any, error) {
		key := catalog.KeyOf(c.Token.Account, c.PathValue("script"))
		if name := c.PathValue("namespace"); name != "" {
			namespace, err := c.Snapshot.FindNamespace(c.Token.Account, name)
			if err != nil {
				return nil, err
			}
			key = namespace.Key(c.PathValue("script"))
		}
		w, err := c.Snapshot.Worker(key)
		if err != nil {
			return nil, err
		}
		return handle(c, w)
	}
}

func (a *api) describeWorker(c *rest.Call, w *catalog.Worker) (any, error) {
	view := apitypes.Worker{
		Routes:  []string{},
		Domains: rest.List(w.Domains),
		Crons:   []string{},
		Queues:  []string{},
		LogRate: w.LogRate,
	}
	for _, schedule := range w.Schedules {
		view.Crons = append(view.Crons, schedule.Cron)
	}
	if w.Key.Namespace() != "" {
		return view, nil
	}
	if w.Subdomain && c.Token.Account == c.Snapshot.FirstAccount() {
		view.Host = w.Key.Name() + "." + a.Domain
	} else if w.Subdomain {
		view.Host = w.Key.Name() + "." + c.Snapshot.Accounts.Get(c.Token.Account).Name + "." + a.Domain
	}
	for _, pattern := range w.Routes {
		view.Routes = append(view.Routes, fmt.Sprint(pattern))
	}
	for _, queue := range c.Snapshot.ConsumedBy(w.Key) {
		view.Queues = append(view.Queues, queue.Name)
	}
	return view, nil
}

func (a *api) searchLogs(c *rest.Call, w *catalog.Worker) (any, error) {
	query := c.URL.Query()
	now := time.Now()
	q := logs.Query{
		Worker: w.Key,
		Tag:    w.Tag,
		Errors: query.Get("errors") == "true",
		ByFile: query.Get("by_file") == "true",
		Text:   query.Get("search"),
		Ray:    strings.TrimSpace(query.Get("ray")),
		Cursor: query.Get("cursor"),
	}
	var badLimit, badTime error
	q.Limit, badLimit = queryNumber(c, "limit", 100, 1, 1000)
	q.Since, badTime = parseSince(cmp.Or(query.Get("since"), "1h"), now)
	if err := cmp.Or(badLimit, badTime, catalog.Between("the search's length", len(q.Text)+len(q.Ray), 0, maxSearchText)); err != nil {
		return nil, err
	}
	// What is past the retention may be there until the next trim.
	if earliest := now.Add(-c.Snapshot.Accounts.Get(c.Token.Account).Quota.LogRetention()); q.Since.Before(earliest) {
		q.Since = earliest
	}
	release, err := a.searches.Take(c.Ctx, c.Token.Account)
	if err != nil {
		return nil, err
	}
	defer release()
	page, err := logs.Search(c.Ctx, a.Store, q, now)
	if errors.Is(err, logs.ErrCursor) {
		return nil, apierror.Invalid("%v", err)
	}
	return page, err
}

// parseSince reads a time, or how long ago that was.
func parseSince(text string, now time.Time) (time.Time, error) {
	if moment, err := time.Parse(time.RFC3339, text); err == nil {
		return moment, nil
	}
	ago, err := apitypes.ParseDuration(text)
	if err != nil {
		return now, apierror.Invalid("since is %.100q; give a length such as 10m, 12h or 7d, or a time such as 2026-12-01T09:30:00Z", text)
	}
	return now.Add(-ago), nil
}

// series goes in minutes for up to two hours, and beyond that in hours.
func (a *api) series(c *rest.Call, w *catalog.Worker) (any, error) {
	hours, err := queryNumber(c, "hours", 1, 1, int(figures.Retention.Hours()))
	if err != nil {
		return nil, err
	}
	step := time.Hour
	if hours <= 2 {
		step = time.Minute
	}
	steps := make([]figures.Figure, time.Duration(hours)*time.Hour/step)
	start := time.Now().Truncate(step).Add(-time.Duration(len(steps)-1) * step)
	var total figures.Figure
	release, err := a.histories.Take(c.Ctx, c.Token.Account)
	if err != nil {
		return nil, err
	}
	defer release()
	meter := c.Snapshot.MeterOf(w.Key)
	err = a.Figures.Each(c.Ctx, []catalog.WorkerKey{meter}, start, func(at time.Time, found figures.ByWorker) {
		if f := found[meter]; f != nil {
			steps[min(int(at.Sub(start)/step), len(steps)-1)].Add(f)
			total.Add(f)
		}
	})
	series := apitypes.Series{Start: start.UTC(), StepSeconds: int(step.Seconds()), Total: apitypes.FigureOf(total)}
	for _, f := range steps {
		series.Steps = append(series.Steps, apitypes.FigureOf(f))
	}
	return series, err
}
