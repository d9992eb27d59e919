package adminapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

// accountSizes is the costly part of an account's usage. Measuring lists all that the account has.
type accountSizes struct {
	stored int64
	logs   logs.Kept
}

const (
	// sizesLife is how long a tenant gets the same sizes.
	sizesLife      = time.Minute
	measureTimeout = 2 * time.Minute
)

func (a *api) usage(c *rest.Call) (any, error) {
	account, err := findBilledAccount(c, c.PathValue("name"))
	if err != nil {
		return nil, err
	}
	query := c.URL.Query()
	period, err := usage.ParsePeriod(query.Get("from"), query.Get("to"), query.Get("days"), time.Now())
	if err != nil {
		return nil, apierror.Invalid("%v", err)
	}
	format := cmp.Or(query.Get("format"), "json")
	if format != "json" && format != "csv" {
		return nil, apierror.Invalid("format %.40q: use json or csv", format)
	}
	used, err := a.readUsage(c, account, period)
	if err != nil || format == "json" {
		return used, err
	}
	var text bytes.Buffer
	err = used.WriteCSV(&text)
	return rest.Download{Header: http.Header{"Content-Type": {"text/csv"}}, Body: &text}, err
}

var accountID = regexp.MustCompile(`^[0-9a-f]{32}$`)

// findBilledAccount is findAccount, but for an operator also finds one that is deleted, or by its ID one that has been purged.
func findBilledAccount(c *rest.Call, name string) (*catalog.Account, error) {
	account, err := findAccount(c, name)
	if !errors.Is(err, catalog.ErrNotFound) {
		return account, err
	}
	if deleted, deletedErr := c.Snapshot.FindDeletedAccount(name); !errors.Is(deletedErr, catalog.ErrNotFound) {
		return deleted, deletedErr
	}
	if accountID.MatchString(name) {
		return &catalog.Account{ID: name, Name: name}, nil
	}
	return nil, err
}

func (a *api) readUsage(c *rest.Call, account *catalog.Account, period usage.Period) (*apitypes.Usage, error) {
	release, err := a.histories.Take(c.Ctx, account.ID)
	if err != nil {
		return nil, err
	}
	defer release()
	sizes, err := a.sizesFor(c, account)
	if err != nil {
		return nil, err
	}
	byMeter, err := usage.Read(c.Ctx, a.Store, account.ID, period)
	if err != nil {
		return nil, err
	}
	namespaces := map[string]string{}
	for _, namespace := range c.Snapshot.Namespaces.Prefix(account.ID + "/") {
		namespaces[namespace.ID] = namespace.Name
	}
	builtIn := map[catalog.WorkerKey]string{}
	for meter := range byMeter {
		if key := catalog.WorkerOfMeter(meter); key.IsBuiltIn() {
			builtIn[key] = c.Snapshot.DescribeBuiltIn(key)
		}
	}
	return &apitypes.Usage{
		Account:    *account,
		Workers:    c.Snapshot.CountWorkers(account.ID),
		From:       period.First().Format(time.DateOnly),
		To:         period.Last.Format(time.DateOnly),
		Days:       period.Days,
		Counts:     byMeter.ByWorker(c.Snapshot),
		Namespaces: namespaces,
		BuiltIn:    builtIn,
		Stored:     sizes.stored,
		Logs:       sizes.logs,
		LogRoom:    account.Quota.LogRoom(),
		LogDays:    int(account.Quota.LogRetention().Hours() / 24),
	}, nil
}

// sizesFor also has the nodes write their counts, whenever it measures.
func (a *api) sizesFor(c *rest.Call, account *catalog.Account) (accountSizes, error) {
	measure := func() (sizes accountSizes, _ error) {
		// A caller who leaves must not cause the work to be done again.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Ctx), measureTimeout)
		defer cancel()
		a.Cluster.FlushUsage(ctx)
		var logsErr error
		stored, storedErr := upkeep.Stored(ctx, a.Store, account.ID)
		sizes.stored = stored.Bytes
		sizes.logs, _, logsErr = logs.Measure(ctx, a.Store, account, time.Now())
		return sizes, cmp.Or(storedErr, logsErr)
	}
	if c.Token.Operator {
		return measure()
	}
	return a.sharedSizes.get(account.ID, measure)
}
