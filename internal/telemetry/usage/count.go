package usage

import (
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// Count is a Worker's use over some time.
type Count struct {
	Requests int64 `json:"requests"`
	// Waited for a start, or needed a thaw. Errors are answers of 500 and above, and requests that got none.
	Waited int64         `json:"waited"`
	Errors int64         `json:"errors"`
	CPU    time.Duration `json:"cpu_ns"`
	// BytesOut are those of its responses' bodies and of its WebSockets, before the edge compresses them.
	BytesOut int64 `json:"bytes_out,omitempty"`
	// ObjectTime adds up how long each call to its objects and Workflows took to be answered.
	ObjectTime time.Duration `json:"object_ns,omitempty"`

	KVReads    int64 `json:"kv_reads,omitempty"`
	KVWrites   int64 `json:"kv_writes,omitempty"`
	R2Reads    int64 `json:"r2_reads,omitempty"`
	R2Writes   int64 `json:"r2_writes,omitempty"`
	QueueSends int64 `json:"queue_sends,omitempty"`
	// Queries are the statements that D1 has run for it, and the rows are those that they read and wrote.
	Queries     int64 `json:"d1_queries,omitempty"`
	RowsRead    int64 `json:"rows_read,omitempty"`
	RowsWritten int64 `json:"rows_written,omitempty"`
	// StoredByteDays adds up what it held in the store on each day.
	StoredByteDays int64 `json:"stored_byte_days,omitempty"`
}

// Plus adds times another count.
func (c Count) Plus(other Count, times int64) Count {
	c.Requests += times * other.Requests
	c.Waited += times * other.Waited
	c.Errors += times * other.Errors
	c.CPU += time.Duration(times) * other.CPU
	c.BytesOut += times * other.BytesOut
	c.ObjectTime += time.Duration(times) * other.ObjectTime
	c.KVReads += times * other.KVReads
	c.KVWrites += times * other.KVWrites
	c.R2Reads += times * other.R2Reads
	c.R2Writes += times * other.R2Writes
	c.QueueSends += times * other.QueueSends
	c.Queries += times * other.Queries
	c.RowsRead += times * other.RowsRead
	c.RowsWritten += times * other.RowsWritten
	c.StoredByteDays += times * other.StoredByteDays
	return c
}

// Operation is the count of one request to a resource, in the protocol of its binding or in S3's.
// A database counts for itself, as only it knows the statements and the rows.
func Operation(kind catalog.Kind, method string) Count {
	isRead := method == http.MethodGet || method == http.MethodHead
	switch {
	// KV takes a POST to read several keys.
	case kind == catalog.KindKV && (isRead || method == http.MethodPost):
		return Count{KVReads: 1}
	case kind == catalog.KindKV:
		return Count{KVWrites: 1}
	case kind == catalog.KindR2 && isRead:
		return Count{R2Reads: 1}
	case kind == catalog.KindR2:
		return Count{R2Writes: 1}
	case kind == catalog.KindQueue && !isRead:
		return Count{QueueSends: 1}
	}
	return Count{}
}

// Counts are by meter, unless they come from ByWorker.
type Counts map[catalog.WorkerKey]Count

// Add counts more for a meter.
func (c Counts) Add(meter catalog.WorkerKey, more Count) {
	if more != (Count{}) {
		c[meter] = c[meter].Plus(more, 1)
	}
}

// AddAll counts more for several.
func (c Counts) AddAll(more Counts) {
	for meter, count := range more {
		c.Add(meter, count)
	}
}

// ByWorker returns the counts by their Workers' keys. Those of deleted Workers whose
// key another has now are under that key with " (deleted)".
func (c Counts) ByWorker(s *catalog.Snapshot) Counts {
	named := Counts{}
	for meter, count := range c {
		key := catalog.WorkerOfMeter(meter)
		if s.Workers.Get(string(key)) != nil && s.MeterOf(key) != meter {
			key += " (deleted)"
		}
		named.Add(key, count)
	}
	return named
}
