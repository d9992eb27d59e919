package adminapi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/telemetry/figures"
)

const (
	// rankedAccounts bounds the accounts whose figures are read to put Workers in order. Each takes a listing of the store.
	rankedAccounts = 200
	// rankingLife is how long calls share the figures by which Workers are divided into pages.
	rankingLife = 15 * time.Second
	// lastHourLimit gives up on a store that is slow or down, since the rest of an overview is then needed most.
	lastHourLimit = 3 * time.Second
)

type runningWorkers = map[catalog.WorkerKey]apitypes.WorkerState

// busiestPage returns a page of Workers, by their requests in the last hour, and their figures of that hour.
// With an error the page is still there.
func (a *api) busiestPage(f filter, keys []catalog.WorkerKey, running runningWorkers) ([]catalog.WorkerKey, figures.ByWorker, error) {
	var ranking figures.ByWorker
	if len(keys) > shownWorkers {
		accounts := accountsToRank(keys, running)
		// What could be read in time is shared too, so that a slow store is not asked for it all at each call.
		ranking, _ = a.sharedRankings.get(fmt.Sprint(accounts), func() (figures.ByWorker, error) {
			found, _ := a.lastHour(context.WithoutCancel(f.Ctx), f.Snapshot, accounts)
			return found, nil
		})
	}
	sortByRequests(keys, ranking, running)
	page := pageOf(keys, f.page, shownWorkers)
	var meters []catalog.WorkerKey
	for _, key := range page {
		meters = append(meters, f.Snapshot.MeterOf(key))
	}
	lastHour, err := a.lastHour(f.Ctx, f.Snapshot, meters)
	if err == nil {
		sortByRequests(page, lastHour, running)
	}
	return page, lastHour, err
}

// sortByRequests goes by the running instances' own counts where the figures are equal.
func sortByRequests(keys []catalog.WorkerKey, by figures.ByWorker, running runningWorkers) {
	requests := func(key catalog.WorkerKey) int64 {
		if figure := by[key]; figure != nil {
			return figure.Requests
		}
		return 0
	}
	slices.SortStableFunc(keys, func(x, y catalog.WorkerKey) int {
		return cmp.Or(cmp.Compare(requests(y), requests(x)), cmp.Compare(running[y].Requests, running[x].Requests))
	})
}

// accountsToRank returns the Workers' accounts in the form of figures.AllOf, or of too many those whose instances have had most requests.
func accountsToRank(keys []catalog.WorkerKey, running runningWorkers) (ranked []catalog.WorkerKey) {
	requests := map[string]int64{}
	for _, key := range keys {
		requests[key.Account()] += running[key].Requests
	}
	accounts := slices.SortedFunc(maps.Keys(requests), func(x, y string) int {
		return cmp.Or(cmp.Compare(requests[y], requests[x]), cmp.Compare(x, y))
	})
	for _, account := range accounts[:min(len(accounts), rankedAccounts)] {
		ranked = append(ranked, figures.AllOf(account))
	}
	slices.Sort(ranked)
	return ranked
}

// lastHour adds up the figures of some meters, by their Workers' keys. It leaves out those of deleted Workers.
func (a *api) lastHour(ctx context.Context, snapshot *catalog.Snapshot, meters []catalog.WorkerKey) (figures.ByWorker, error) {
	ctx, cancel := context.WithTimeout(ctx, lastHourLimit)
	defer cancel()
	totals := figures.ByWorker{}
	byMeter := figures.ByWorker{}
	err := a.Figures.Each(ctx, meters, time.Now().Add(-time.Hour), func(_ time.Time, found figures.ByWorker) { byMeter.Add(found) })
	for meter, figure := range byMeter {
		if key := catalog.WorkerOfMeter(meter); snapshot.MeterOf(key) == meter {
			totals[key] = figure
		}
	}
	return totals, err
}
