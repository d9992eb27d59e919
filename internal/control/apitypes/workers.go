package apitypes

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/telemetry/figures"
)

// Session says whose a token is.
type Session struct {
	Token       catalog.Token `json:"token"`
	AccountName string        `json:"account_name"`
}

// Worker is what leads to one, and how it is watched.
type Worker struct {
	// Host is its own below the cluster's domain, if it answers there.
	Host    string   `json:"host,omitempty"`
	Routes  []string `json:"routes"`
	Domains []string `json:"domains"`
	Crons   []string `json:"crons"`
	// Queues are those that it consumes.
	Queues  []string `json:"queues"`
	LogRate float64  `json:"log_rate"`
}

// Background is how a Worker's background work stands.
type Background struct {
	Crons []Cron `json:"crons"`
	// NextAlarm is the first of its objects' and Workflows' alarms that has not finished.
	NextAlarm       time.Time       `json:"next_alarm,omitzero"`
	AlarmLateMillis int64           `json:"alarm_late_ms"`
	Queues          []ConsumedQueue `json:"queues"`
}

// ConsumedQueue is a queue whose messages go to the Worker.
type ConsumedQueue struct {
	Name   string `json:"name"`
	Paused bool   `json:"paused,omitempty"`
	// LateMillis is how long its next batch has been due.
	LateMillis int64 `json:"late_ms"`
}

// Cron is how one of a Worker's cron triggers stands.
type Cron struct {
	Cron string `json:"cron"`
	// Last is the latest tick that has ended. Next is the first that no node has taken up, and is in the past if it is late.
	Last *Tick     `json:"last,omitempty"`
	Next time.Time `json:"next"`
	// NextLateMillis is how long that has been due.
	NextLateMillis int64 `json:"next_late_ms"`
	// UnderWay counts the ticks that are running, or wait for room.
	UnderWay int `json:"under_way"`
}

// Tick is one that has ended.
type Tick struct {
	Scheduled  time.Time `json:"scheduled"`
	LateMillis int64     `json:"late_ms"`
	Outcome    string    `json:"outcome"`
}

// Figure is a Worker's kept figures for some time, with percentiles of its latency in place of the counts.
type Figure struct {
	figures.Figure
	P50 float64 `json:"p50_ms,omitempty"`
	P90 float64 `json:"p90_ms,omitempty"`
	P99 float64 `json:"p99_ms,omitempty"`
}

// FigureOf returns the API's form of one.
func FigureOf(f figures.Figure) Figure {
	view := Figure{Figure: f, P50: f.Percentile(0.5), P90: f.Percentile(0.9), P99: f.Percentile(0.99)}
	view.Latencies = nil
	return view
}

// Series is a Worker's figures in equal steps. The last is the present one.
type Series struct {
	Start       time.Time `json:"start"`
	StepSeconds int       `json:"step_seconds"`
	Steps       []Figure  `json:"steps"`
	Total       Figure    `json:"total"`
}

// ParseDuration reads a positive length of time as Go writes one, or a number of days, such as 90d.
func ParseDuration(text string) (time.Duration, error) {
	digits, inDays := strings.CutSuffix(text, "d")
	if days, err := strconv.ParseUint(digits, 10, 16); inDays && err == nil {
		text = fmt.Sprint(24*days, "h")
	}
	length, err := time.ParseDuration(text)
	if err == nil && length <= 0 {
		err = errors.New("it is not above 0")
	}
	return length, err
}
