package apitypes

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// Usage is what an account has now, and what its Workers used in a period.
type Usage struct {
	Account catalog.Account `json:"account"`
	Workers int             `json:"workers"`
	Stored  int64           `json:"stored_bytes"`
	// From and To are the first and the last of the Days that Counts are of.
	From   string       `json:"from"`
	To     string       `json:"to"`
	Days   int          `json:"days"`
	Counts usage.Counts `json:"counts"`
	// Namespaces has the names of the account's dispatch namespaces, by the IDs that are in the keys of Counts.
	Namespaces map[string]string `json:"namespaces"`
	// BuiltIn says what the keys of Counts that are no Workers stand for, such as "D1 database shop".
	BuiltIn map[catalog.WorkerKey]string `json:"built_in"`
	// Logs is what is kept, of LogRoom bytes and for LogDays.
	Logs    logs.Kept `json:"logs"`
	LogRoom int64     `json:"log_room_bytes"`
	LogDays int       `json:"log_days"`
}

// UsageRow is one Worker's use.
type UsageRow struct {
	// Namespace is a name, or the ID of one that has been deleted. It is empty for the account's own Workers.
	Namespace, Worker string
	usage.Count
}

// Rows returns the counts in the order of their names.
func (u *Usage) Rows() []UsageRow {
	rows := make([]UsageRow, 0, len(u.Counts))
	for key, count := range u.Counts {
		namespace := cmp.Or(u.Namespaces[key.Namespace()], key.Namespace())
		if key.IsBuiltIn() {
			namespace = "(built in)"
		}
		rows = append(rows, UsageRow{namespace, key.Name(), count})
	}
	slices.SortFunc(rows, func(a, b UsageRow) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Worker, b.Worker))
	})
	return rows
}

// Column is one of the counts in a row of CSV.
type Column struct {
	Name  string
	Value int64
}

// Columns returns a count's.
func Columns(c usage.Count) []Column {
	return []Column{
		{"requests", c.Requests},
		{"waited", c.Waited},
		{"errors", c.Errors},
		{"cpu_ms", c.CPU.Milliseconds()},
		{"bytes_out", c.BytesOut},
		{"object_ms", c.ObjectTime.Milliseconds()},
		{"kv_reads", c.KVReads},
		{"kv_writes", c.KVWrites},
		{"r2_reads", c.R2Reads},
		{"r2_writes", c.R2Writes},
		{"queue_sends", c.QueueSends},
		{"d1_queries", c.Queries},
		{"rows_read", c.RowsRead},
		{"rows_written", c.RowsWritten},
		{"stored_byte_days", c.StoredByteDays},
	}
}

// WriteCSV writes a heading and the rows. No name can begin with a character that a spreadsheet would take for a formula.
func (u *Usage) WriteCSV(w io.Writer) error {
	heading := []string{"account", "from", "to", "namespace", "worker"}
	for _, column := range Columns(usage.Count{}) {
		heading = append(heading, column.Name)
	}
	records := [][]string{heading}
	for _, row := range u.Rows() {
		record := []string{u.Account.Name, u.From, u.To, row.Namespace, row.Worker}
		for _, column := range Columns(row.Count) {
			record = append(record, fmt.Sprint(column.Value))
		}
		records = append(records, record)
	}
	return csv.NewWriter(w).WriteAll(records)
}
