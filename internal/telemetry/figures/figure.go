// Package figures keeps how much each Worker was used, and how well that went, over hours and days.
//
// Each node writes a file for each account that was active in a minute. One node later joins an hour's files into one.
package figures

import (
	"maps"
	"math"
	"slices"
	"time"
)

// Figure is a Worker's over some time.
type Figure struct {
	Requests int64 `json:"requests,omitempty"`
	// Errors are answers of 500 and above, requests that got none, and exceptions outside requests, as in a cron trigger.
	Errors int64 `json:"errors,omitempty"`
	// Kills are instances that passed a limit, crashed or could not start.
	Kills  int64         `json:"kills,omitempty"`
	Starts int64         `json:"starts,omitempty"`
	CPU    time.Duration `json:"cpu_ns,omitempty"`
	// CodeWaits counts the requests that waited for a Worker's start or thaw, and CodeWait adds those waits up.
	CodeWaits int64         `json:"code_waits,omitempty"`
	CodeWait  time.Duration `json:"code_wait_ns,omitempty"`
	// DataWaits and DataWait are the same for the waking of an object, a database, a KV namespace or a queue.
	DataWaits int64         `json:"data_waits,omitempty"`
	DataWait  time.Duration `json:"data_wait_ns,omitempty"`
	// Dropped counts the records and lines that its logs had no room for.
	Dropped int64 `json:"logs_dropped,omitempty"`
	// Latencies counts requests by the bucket of their time to a response's head.
	Latencies map[int]int64 `json:"latencies,omitempty"`
}

// Add adds another to it.
func (f *Figure) Add(other *Figure) {
	f.Requests += other.Requests
	f.Errors += other.Errors
	f.Kills += other.Kills
	f.Starts += other.Starts
	f.CPU += other.CPU
	f.CodeWaits += other.CodeWaits
	f.CodeWait += other.CodeWait
	f.DataWaits += other.DataWaits
	f.DataWait += other.DataWait
	f.Dropped += other.Dropped
	for bucket, count := range other.Latencies {
		f.addLatency(bucket, count)
	}
}

func (f *Figure) addLatency(bucket int, count int64) {
	if f.Latencies == nil {
		f.Latencies = map[int]int64{}
	}
	f.Latencies[bucket] += count
}

// A bucket is a quarter of a doubling wide, so a percentile is right within 10%. Bucket 0 is at 1 µs.
const bucketsInADoubling = 4

func bucketOf(latency time.Duration) int {
	return int(math.Round(bucketsInADoubling * math.Log2(float64(max(latency.Microseconds(), 1)))))
}

// Percentile returns the latency in milliseconds that a share of the requests were within, or 0 if there were none.
func (f *Figure) Percentile(share float64) float64 {
	var total, within int64
	for _, count := range f.Latencies {
		total += count
	}
	for _, bucket := range slices.Sorted(maps.Keys(f.Latencies)) {
		within += f.Latencies[bucket]
		if float64(within) >= share*float64(total) {
			return math.Round(math.Exp2(float64(bucket)/bucketsInADoubling)) / 1000
		}
	}
	return 0
}
