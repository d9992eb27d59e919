package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
)

type logsCommand struct {
	Worker string `arg:"" help:"Its name, or NAMESPACE/NAME."`
	Search string `arg:"" optional:"" help:"Text in a URL, a line, an exception or a stack."`
	Since  string `env:"-" default:"1h" placeholder:"TIME" help:"As in 10m, 7d or 2026-12-01T09:30:00Z (1h)."`
	Errors bool   `env:"-" help:"Only what threw, was killed, or answered with 500 or above."`
	Ray    string `env:"-" placeholder:"ID" help:"Only the request with this CF-Ray header."`
	Limit  int    `env:"-" default:"100" help:"How many of the newest to show."`
	Follow bool   `env:"-" short:"f" help:"Go on showing new ones, which come within 10 s."`
	JSON   bool   `env:"-" help:"Print a line of JSON for each."`
}

const (
	logsPage    = 1000
	followEvery = 2 * time.Second
	// followBack covers the time from a file's making to its landing, and the differences of nodes' clocks.
	followBack = 20 * time.Second
)

func (c *logsCommand) path() string {
	path := "/hearth/v1/accounts/{account}"
	name := c.Worker
	if namespace, inner, isInOne := strings.Cut(name, "/"); isInOne {
		path += "/namespaces/" + url.PathEscape(namespace)
		name = inner
	}
	return path + "/workers/" + url.PathEscape(name)
}

// search returns up to so many of the newest records, oldest first.
func (c *logsCommand) search(ctx context.Context, remote client.Client, query url.Values, limit int) (all []logs.Found, _ error) {
	query.Set("search", c.Search)
	query.Set("ray", c.Ray)
	query.Set("errors", strconv.FormatBool(c.Errors))
	for isFirst := true; len(all) < limit && (isFirst || query.Get("cursor") != ""); isFirst = false {
		query.Set("limit", strconv.Itoa(min(limit-len(all), logsPage)))
		var page logs.Page
		if err := remote.Call(ctx, http.MethodGet, c.path()+"/logs?"+query.Encode(), nil, &page); err != nil {
			return nil, err
		}
		all = append(all, page.Records...)
		query.Set("cursor", page.Cursor)
	}
	slices.SortStableFunc(all, func(a, b logs.Found) int { return a.Time.Compare(b.Time) })
	return all, nil
}

func (c *logsCommand) Run(ctx context.Context, remote client.Client) error {
	if c.Limit < 1 {
		return fmt.Errorf("--limit %d: use 1 or more", c.Limit)
	}
	found, err := c.search(ctx, remote, url.Values{"since": {c.Since}}, c.Limit)
	if err != nil {
		return err
	}
	for _, r := range found {
		c.print(r)
	}
	c.explainGaps(ctx, remote, len(found))
	if !c.Follow {
		return nil
	}
	return c.follow(ctx, remote, found)
}

// explainGaps says on standard error why there may be less than was expected.
func (c *logsCommand) explainGaps(ctx context.Context, remote client.Client, count int) {
	if count == c.Limit && !c.Follow {
		fmt.Fprintf(os.Stderr, "These are the newest %d. For more, raise --limit.\n", count)
	}
	var worker apitypes.Worker
	if remote.Call(ctx, http.MethodGet, c.path(), nil, &worker) == nil && worker.LogRate == 0 && !c.Errors {
		fmt.Fprintln(os.Stderr, `Only exceptions and kills are kept. For the rest, deploy with "observability": {"enabled": true}.`)
	}
	var series apitypes.Series
	if remote.Call(ctx, http.MethodGet, c.path()+"/figures", nil, &series) == nil && series.Total.Dropped > 0 {
		fmt.Fprintf(os.Stderr, "In the last hour, %d records and lines were dropped for want of room.\n", series.Total.Dropped)
	}
}

// follow asks again and again for the files of the last moments, and shows the records that it has not seen.
func (c *logsCommand) follow(ctx context.Context, remote client.Client, shown []logs.Found) error {
	seen := map[string]time.Time{}
	for _, r := range shown {
		seen[r.Place] = time.Now()
	}
	// What --limit has left out stays out.
	var oldest time.Time
	if len(shown) == c.Limit {
		oldest = shown[0].Time
	}
	for asked := time.Now(); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followEvery):
		}
		query := url.Values{"since": {(time.Since(asked) + followBack).String()}, "by_file": {"true"}}
		asked = time.Now()
		found, err := c.search(ctx, remote, query, math.MaxInt)
		if err != nil && ctx.Err() == nil {
			return err
		}
		for _, r := range found {
			if seen[r.Place].IsZero() && !r.Time.Before(oldest) {
				c.print(r)
			}
			seen[r.Place] = asked
		}
		maps.DeleteFunc(seen, func(_ string, last time.Time) bool { return asked.Sub(last) > followBack })
	}
}

func (c *logsCommand) print(r logs.Found) {
	if c.JSON {
		_ = json.NewEncoder(os.Stdout).Encode(r.Record)
		return
	}
	words := []string{r.Time.Local().Format("2006-01-02 15:04:05.000"), printable(r.Title())}
	if r.Status != 0 {
		words = append(words, strconv.Itoa(r.Status))
	}
	if r.Outcome != "" {
		words = append(words, printable(r.Outcome), fmt.Sprintf("%.1f ms", r.Millis))
	}
	fmt.Println(strings.Join(words, "  "), "", printable(cmp.Or(logs.RayOf(r.ID), r.ID)))
	for _, line := range r.Lines {
		printIndented(line.Level + ": " + line.Text)
	}
	for _, e := range r.Exceptions {
		printIndented(e.Name + ": " + e.Message + "\n" + e.Stack)
	}
	if r.Truncated {
		printIndented("(The rest was over the limit.)")
	}
}

func printIndented(text string) {
	for line := range strings.Lines(text) {
		fmt.Println("   ", printable(strings.TrimSuffix(line, "\n")))
	}
}
