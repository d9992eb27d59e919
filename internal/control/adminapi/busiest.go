package adminapi

import (
	"cmp"
	"context"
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
	// lastHourLimit gives up on a store that is slow or down, since the rest of an overview is then needed most.
	lastHourLimit = 3 * time.Second
)

type runningWorkers = map[catalog.WorkerKey]apitypes.WorkerState

// busiestPage returns a page of Workers, by their requests in the last hour, and the figures of that hour.
// With an error the page is still there, in the order of the requests that running instances have had.
func (a *api) busiestPage(f filter, keys []catalog.WorkerKey, running runningWorkers) ([]catalog.WorkerKey, figures.ByWorker, error) {
	ctx, cancel := context.WithTimeout(f.Ctx, lastHourLimit)
	defer cancel()
	ranked := accountsToRank(keys, running)
	lastHour := figures.ByWorker{}
	err := a.addLastHour(ctx, f.Snapshot, ranked, lastHour)
	if err != nil {
		clear(lastHour)
	}
	requests := func(key catalog.WorkerKey) int64 {
		if figure := lastHour[key]; figure != nil {
			return figure.Requests
		}
		return 0
	}
	slices.SortStableFunc(keys, func(x, y catalog.WorkerKey) int {
		return cmp.Or(cmp.Compare(requests(y), requests(x)), cmp.Compare(running[y].Requests, running[x].Requests))
	})
	page := pageOf(keys, f.page, shownWorkers)
	var unranked []catalog.WorkerKey
	for _, key := range page {
		if !slices.Contains(ranked, figures.AllOf(key.Account())) {
			unranked = append(unranked, f.Snapshot.MeterOf(key))
		}
	}
	if err == nil && len(unranked) > 0 {
		err = a.addLastHour(ctx, f.Snapshot, unranked, lastHour)
	}
	return page, lastHour, err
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
	return ranked
}

// addLastHour adds the figures of some meters to totals, by their Workers' keys. It leaves out those of deleted Workers.
func (a *api) addLastHour(ctx context.Context, snapshot *catalog.Snapshot, meters []catalog.WorkerKey, totals figures.ByWorker) error {
	byMeter := figures.ByWorker{}
	err := a.Figures.Each(ctx, meters, time.Now().Add(-time.Hour), func(_ time.Time, found figures.ByWorker) { byMeter.Add(found) })
	for meter, figure := range byMeter {
		if key := catalog.WorkerOfMeter(meter); snapshot.MeterOf(key) == meter {
			totals[key] = figure
		}
	}
	return err
}
