package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
)

func accountPath(name string) string { return "/hearth/v1/accounts/" + url.PathEscape(name) }

func describeQuota(a catalog.Account) string {
	var parts []string
	for _, part := range []struct {
		applies bool
		text    string
	}{
		{a.Quota.Workers > 0, fmt.Sprint(a.Quota.Workers, " Workers")},
		{a.Quota.Hostnames > 0, fmt.Sprint(a.Quota.Hostnames, " custom hostnames")},
		{a.Quota.MemoryPercent > 0, fmt.Sprint(a.Quota.MemoryPercent, "% of memory")},
		{a.Quota.Storage > 0, fmt.Sprint(bytesize.Size(a.Quota.Storage), " of storage")},
		{a.Fullness > 0, "which it is over"},
		{a.Quota.Logs > 0, fmt.Sprint(bytesize.Size(a.Quota.Logs), " of logs")},
		{a.Quota.LogDays > 0, fmt.Sprint(a.Quota.LogDays, " days of logs")},
	} {
		if part.applies {
			parts = append(parts, part.text)
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

type accountQuota struct {
	Account     string         `arg:"" help:"The account's name or ID."`
	Workers     *int           `placeholder:"N" help:"How many Workers it may have."`
	Hostnames   *int           `env:"-" placeholder:"N" help:"How many custom hostnames it may have (500000)."`
	MemoryShare *int           `placeholder:"PERCENT" help:"How much of each node's budget its instances may take."`
	Storage     *bytesize.Size `placeholder:"SIZE" help:"How much state it may store."`
	Logs        *bytesize.Size `placeholder:"SIZE" help:"How much of its logs is kept (1GiB)."`
	LogDays     *int           `placeholder:"DAYS" help:"For how long (7)."`
}

func (c *accountQuota) Run(ctx context.Context, remote client.Client) error {
	var account catalog.Account
	change := apitypes.QuotaChange{
		Workers:       c.Workers,
		Hostnames:     c.Hostnames,
		MemoryPercent: c.MemoryShare,
		Storage:       (*int64)(c.Storage),
		Logs:          (*int64)(c.Logs),
		LogDays:       c.LogDays,
	}
	if err := remote.Call(ctx, http.MethodPatch, accountPath(c.Account)+"/quota", change, &account); err != nil {
		return err
	}
	fmt.Printf("The quota of %s: %s\n", account.Name, describeQuota(account))
	return nil
}

type accountUsage struct {
	listing
	Account string `arg:"" optional:"" help:"The account's name or ID (your own)."`
	From    string `env:"-" placeholder:"DAY" help:"The first day, in UTC, as in 2027-01-01."`
	To      string `env:"-" placeholder:"DAY" help:"The last day (today)."`
	Days    string `placeholder:"30" help:"How many days."`
	CSV     bool   `env:"-" help:"Print CSV."`
}

func (c *accountUsage) Run(ctx context.Context, remote client.Client) error {
	if c.JSON && c.CSV {
		return errors.New("give --json or --csv, not both")
	}
	period := url.Values{"from": {c.From}, "to": {c.To}, "days": {c.Days}}
	var u apitypes.Usage
	if err := remote.Call(ctx, http.MethodGet, accountPath(cmp.Or(c.Account, remote.Account))+"/usage?"+period.Encode(), nil, &u); err != nil {
		return err
	}
	switch {
	case c.JSON:
		return printJSON(u)
	case c.CSV:
		return u.WriteCSV(os.Stdout)
	}
	fmt.Printf("%s has %d Workers, and stores %v. Its quota: %s\n", u.Account.Name, u.Workers, bytesize.Size(u.Stored),
		describeQuota(u.Account))
	fmt.Printf("Its logs take %v of %v, and are kept for %d days.\n\n", bytesize.Size(u.Logs.Bytes), bytesize.Size(u.LogRoom), u.LogDays)
	fmt.Printf("From %s to %s:\n", u.From, u.To)
	return printList(c.listing, u.Rows(), "WORKER\tREQUESTS\tWAITED\tERRORS\tCPU\tSENT\tOBJECTS\tSTORAGE CALLS\tROWS", func(row apitypes.UsageRow) []any {
		return []any{
			path.Join(row.Namespace, row.Worker), row.Requests, row.Waited, row.Errors, row.CPU.Round(time.Millisecond),
			bytesize.Size(row.BytesOut), row.ObjectTime.Round(time.Millisecond),
			row.KVReads + row.KVWrites + row.R2Reads + row.R2Writes + row.QueueSends + row.Queries, row.RowsRead + row.RowsWritten,
		}
	})
}

type accountAudit struct {
	listing
	Account string `arg:"" optional:"" help:"Only this account's."`
	Limit   int    `default:"50" help:"How many to show."`
	Before  uint64 `placeholder:"NUMBER" help:"Go back from this change."`
}

func (c *accountAudit) Run(ctx context.Context, remote client.Client) error {
	var page apitypes.Audit
	target := fmt.Sprintf("/hearth/v1/audit?account=%s&limit=%d&before=%d", url.QueryEscape(c.Account), c.Limit, c.Before)
	if err := remote.Call(ctx, http.MethodGet, target, nil, &page); err != nil {
		return err
	}
	if page.Next > 0 {
		defer fmt.Fprintf(os.Stderr, "For earlier ones, add --before %d\n", page.Next)
	}
	return printList(c.listing, page.Actions, "NUMBER\tTIME\tTOKEN\tFROM\tACTION\t", func(a catalog.Action) []any {
		return []any{a.Number, a.Time.Format(time.DateTime), a.TokenName, a.Address,
			a.Method + " " + strings.TrimPrefix(a.Path, apitypes.Prefix+"/accounts/"+a.Account), a.Detail}
	})
}
