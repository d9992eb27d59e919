// Package apitypes has the requests and replies that the API's servers share with Hearth's own clients.
package apitypes

import (
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

const (
	// Prefix is where Cloudflare's API is served.
	Prefix = "/client/v4"
	// AdminPrefix is where Hearth's own is.
	AdminPrefix = "/hearth/v1"
)

// MaxWeight is the largest weight of a node.
const MaxWeight = 1_000_000

// Node is a live node as the operator sees it.
type Node struct {
	peer.Info
	// State is "serving", "out of service" or "unreachable". Share is its part of its data center's weight.
	State   string      `json:"state"`
	Share   float64     `json:"share"`
	Version string      `json:"version,omitempty"`
	Policy  policy.Name `json:"policy,omitempty"`
	Catalog uint64      `json:"catalog"`
	// Visitors and API are the addresses that it listens on.
	Visitors string `json:"visitors,omitempty"`
	API      string `json:"api,omitempty"`
	// Memory is the budget, and NodeMemory what the node's own process has.
	Memory     int64           `json:"memory_budget_bytes"`
	NodeMemory int64           `json:"node_memory_bytes"`
	Cores      int             `json:"cores"`
	Workers    []core.Resident `json:"workers"`
	// Freezer is zero if the node does not freeze instances.
	Freezer core.FreezerConfig `json:"freezer"`
	// Counters are the node's own metrics, by name and labels.
	Counters map[string]float64 `json:"counters,omitempty"`
	// Error is set if the node did not answer.
	Error string `json:"error,omitempty"`
}

// Finding is the result of one check of `hearth doctor`.
type Finding struct {
	Check   string `json:"check"`
	Verdict string `json:"verdict"`
	Detail  string `json:"detail"`
}

// The verdicts.
const (
	Good     = "ok"
	Doubtful = "warning"
	Bad      = "FAILED"
)

// Why is the way of a request, with the Worker's instances by node.
type Why struct {
	homes.Why
	Instances map[string]int `json:"instances,omitempty"`
	// Frozen says how many of each node's instances are.
	Frozen map[string]int `json:"frozen,omitempty"`
	// Asleep names the Workers that have its data, and no host awake. It may be among them itself.
	Asleep []string `json:"asleep,omitempty"`
	Warm   bool     `json:"warm"`
	Reason string   `json:"reason,omitempty"`
}

// Overview is the cluster at a glance, for `hearth status` and the dashboard.
type Overview struct {
	// LastHourUnknown is set if the store did not give all of the Workers' figures in time.
	LastHourUnknown bool `json:"last_hour_unknown,omitempty"`

	// Nodes come without their Workers. Down names those that went within the last hour, without stopping.
	// Only the operator gets them, and the Rings.
	Nodes []Node   `json:"nodes"`
	Down  []string `json:"down"`
	// Workers are the busiest of those that match, of which there are WorkerCount.
	Workers     []WorkerState `json:"workers"`
	WorkerCount int           `json:"worker_count"`
	Rings       catalog.Rings `json:"rings"`
	Rooms       []RoomState   `json:"rooms"`
	RoomCount   int           `json:"room_count"`
}

// WorkerState is a Worker across the nodes.
type WorkerState struct {
	Key         catalog.WorkerKey `json:"key"`
	Name        string            `json:"name"`
	Account     string            `json:"account"`
	AccountName string            `json:"account_name"`
	Namespace   string            `json:"namespace,omitempty"`
	Storage     bool              `json:"storage,omitempty"`
	// BuiltIn says what a Worker that Hearth has made stands for, such as "D1 database shop".
	BuiltIn string `json:"built_in,omitempty"`
	// Home is the one in the data center of the node that answers.
	Home      string         `json:"home"`
	Instances map[string]int `json:"instances"`
	// Frozen says how many of each node's instances are.
	Frozen    map[string]int `json:"frozen,omitempty"`
	Memory    int64          `json:"memory_bytes"`
	StartCost time.Duration  `json:"start_ns"`
	// Count is from the nodes that have an instance now.
	usage.Count
	// LastHour is from the kept figures.
	LastHour Figure `json:"last_hour"`
	// Background is there only if it was asked for.
	Background *Background `json:"background,omitempty"`
}

// UnknownStatus is that of a room whose counter does not answer. Its counts then mean nothing.
const UnknownStatus = "unknown"

// RoomState is a waiting room, and what its counter says.
type RoomState struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	About string `json:"description"`
	Where string `json:"where"`
	Limit int    `json:"limit"`
	room.Status
}

// NewToken is a token with its secret, which is shown once.
type NewToken struct {
	catalog.Token
	Secret string `json:"secret"`
}

// QuotaChange leaves as they are the parts that it does not have.
type QuotaChange struct {
	Workers       *int   `json:"workers,omitempty"`
	Hostnames     *int   `json:"hostnames,omitempty"`
	MemoryPercent *int   `json:"memory_percent,omitempty"`
	Storage       *int64 `json:"storage_bytes,omitempty"`
	Logs          *int64 `json:"log_bytes,omitempty"`
	LogDays       *int   `json:"log_days,omitempty"`
}

// Audit is a page of the audit log. Next, unless it is 0, is the "before" of the page after.
type Audit struct {
	Actions []catalog.Action `json:"actions"`
	Next    uint64           `json:"next"`
}

// Supplier is the Worker that answers for a type of binding.
type Supplier struct {
	Type string `json:"type,omitempty"`
	// Account is a name or an ID. Empty means the first.
	Account    string `json:"account"`
	Worker     string `json:"worker"`
	Entrypoint string `json:"entrypoint,omitempty"`
}

// ZoneOwner names an account, by its name or its ID.
type ZoneOwner struct {
	Account string `json:"account"`
}

// ZoneSettings is what the operator gives a zone. Only the operator may name an origin, since it may be private.
type ZoneSettings struct {
	// Account is a name or an ID. Empty means the zone's own, or else the first.
	Account  string   `json:"account"`
	Origin   string   `json:"origin"`
	Features []string `json:"features"`
	// Cache says which paths the cache may keep: static or all. Empty means static.
	Cache string `json:"cache,omitempty"`
	// DefaultLifetime is none, cloudflare or heuristic. Empty means none.
	DefaultLifetime string `json:"default_lifetime,omitempty"`
}

// Certificate is what became of the orders for a hostname or a wildcard.
type Certificate struct {
	Subject string `json:"subject"`
	catalog.Certificate
}

// Purge is that of a deleted account. Unless it is Done, it goes on in the background.
type Purge struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Done bool   `json:"done"`
}

// RoomView is a room in the API.
type RoomView struct {
	catalog.RoomSettings
	catalog.Stamp
	Zone         string     `json:"zone_id"`
	Cookie       string     `json:"hearth_cookie"`
	NextPrequeue *time.Time `json:"next_event_prequeue_start_time"`
	NextEvent    *time.Time `json:"next_event_start_time"`
}

// Retention is how long history and deleted resources are kept.
type Retention struct {
	Seconds int `json:"seconds"`
}

// Deleted is a database, a KV namespace or a bucket that can be brought back.
type Deleted struct {
	Kind    string    `json:"kind"`
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Deleted time.Time `json:"deleted,omitzero"`
	Until   time.Time `json:"until,omitzero"`
}

// Rotation is the result of changing the cluster key.
type Rotation struct {
	Fingerprint string `json:"fingerprint"`
	// NewToken is set if the operator's token was derived from the old key, and so has changed too.
	NewToken bool `json:"new_token"`
}
