package catalog

import (
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// WorkerKey names a Worker in the cluster: its account's ID, "/" and its name.
// In a dispatch namespace, ":" and the namespace's ID follow the account's.
type WorkerKey string

// KeyOf returns the key of an account's Worker.
func KeyOf(account, name string) WorkerKey { return WorkerKey(account + "/" + name) }

// Account is the ID of the Worker's account.
func (k WorkerKey) Account() string {
	scope, _, _ := strings.Cut(string(k), "/")
	account, _, _ := strings.Cut(scope, ":")
	return account
}

// Namespace is the ID of the Worker's dispatch namespace, or empty.
func (k WorkerKey) Namespace() string {
	scope, _, _ := strings.Cut(string(k), "/")
	_, namespace, _ := strings.Cut(scope, ":")
	return namespace
}

// Name is the Worker's name within its account.
func (k WorkerKey) Name() string {
	_, name, _ := strings.Cut(string(k), "/")
	return name
}

// IsBuiltIn reports whether Hearth made the Worker for the account, which does not see it.
func (k WorkerKey) IsBuiltIn() bool { return k.IsStorage() || k == SessionsOf(k.Account()) }

// Worker holds what a node needs to route to a Worker. Every node keeps all of
// them in memory, so the rest is in blobs.
type Worker struct {
	Key      WorkerKey `json:"key"`
	Tag      string    `json:"tag"`
	Created  time.Time `json:"created"`
	Modified time.Time `json:"modified"`
	// Meter is what MeterOf returns. It is empty for a storage Worker, and for one from before store format 3.
	Meter WorkerKey `json:"meter,omitempty"`
	// Live is the current deployment.
	Live    []Traffic `json:"live,omitempty"`
	History blob.ID   `json:"history"`
	// Suspended is as an account's, for one user Worker.
	Suspended bool `json:"suspended,omitempty"`

	// Subdomain makes the Worker answer below the cluster's domain, and
	// Previews each of its versions.
	Subdomain bool            `json:"subdomain,omitempty"`
	Previews  bool            `json:"previews,omitempty"`
	Routes    []route.Pattern `json:"routes,omitempty"`
	Domains   []string        `json:"domains,omitempty"`
	Tags      []string        `json:"tags,omitempty"`
	// Tails names its Tail Workers, and Uses what its live versions call.
	Tails []string `json:"tails,omitempty"`
	Uses  []Use    `json:"uses,omitempty"`
	// Classes are the unique keys of its live classes and Workflows. With any it is stateful.
	Classes []string `json:"classes,omitempty"`
	// Migration is the tag of its last Durable Object migration.
	Migration string     `json:"migration,omitempty"`
	Schedules []Schedule `json:"schedules,omitempty"`
	// EarlierCrons are its cron triggers in store formats 1 and 2, until AdoptEarlierCrons.
	EarlierCrons []string `json:"crons,omitempty"`
	// LogRate is the share of its invocations that are kept, and of its console output that goes to the node's log.
	LogRate float64 `json:"log_rate,omitempty"`
	LogPolicy
	// TraceRate is the share of its requests whose spans go to the node's OTLP endpoint.
	TraceRate float64 `json:"trace_rate,omitempty"`
	// Observability is the setting that gave those rates, as JSON. Several mean the same, and a tool
	// that reads back another than it wrote takes that for a change.
	Observability string `json:"observability,omitempty"`
}

const meterMark = "#"

// MeterOf returns the name under which a Worker's usage and figures are filed. It differs from that of
// any deleted Worker that had the key, and may have been someone else's. What is no Worker's key is returned as it is.
func (s *Snapshot) MeterOf(key WorkerKey) WorkerKey {
	if w := s.Workers.Get(string(key)); w != nil && w.Meter != "" {
		return w.Meter
	}
	return key
}

// WorkerOfMeter returns the key that a meter's Worker has or had.
func WorkerOfMeter(meter WorkerKey) WorkerKey {
	key, _, _ := strings.Cut(string(meter), meterMark)
	return WorkerKey(key)
}

// LogPolicy is what a Worker's owner wants left out of its logs.
type LogPolicy struct {
	// NoStoredLogs keeps its records out of the store and the node's log. They can still be exported.
	NoStoredLogs bool `json:"no_stored_logs,omitempty"`
	// NoInvocationLogs leaves only console lines and faults in its records, and nothing of the request.
	NoInvocationLogs bool `json:"no_invocation_logs,omitempty"`
}

// Use is a Worker of the same account that another has a binding to.
type Use struct {
	// Worker is empty for a storage Worker.
	Worker string `json:"worker"`
	// Namespace is set if it is the outbound Worker for that one.
	Namespace string `json:"namespace,omitempty"`
	// Queue is the ID of one that is sent to.
	Queue string `json:"queue,omitempty"`
	// Kind and Resource name a KV namespace, a D1 database or an R2 bucket. KindClass is for a class of the Worker.
	Kind     Kind   `json:"kind,omitempty"`
	Resource string `json:"resource,omitempty"`
}

// CallsHost reports whether the callee's hosts get the calls.
func (use Use) CallsHost() bool { return use.Kind != "" || use.Queue != "" }

// Callee returns the Worker that a Use of an account's leads to. It is empty for what the node itself serves:
// a bucket, or a rate limit, for which store formats 1 and 2 have the zero Use.
func (use Use) Callee(account string) WorkerKey {
	switch {
	case use.Worker != "":
		return KeyOf(account, use.Worker)
	case use.Kind == KindR2 || use == Use{}:
		return ""
	}
	return StorageFor(&Resource{Account: account, Kind: use.Kind, ID: use.Resource})
}

// HostsUsedBy lists the Workers whose hosts have a Worker's data: its own classes, and what it has bindings to.
func (s *Snapshot) HostsUsedBy(key WorkerKey) (hosts []WorkerKey) {
	w := s.Workers.Get(string(key))
	if w == nil {
		return nil
	}
	if w.Stateful() {
		hosts = append(hosts, key)
	}
	for _, use := range w.Uses {
		if callee := use.Callee(key.Account()); use.CallsHost() && callee != "" && !slices.Contains(hosts, callee) {
			hosts = append(hosts, callee)
		}
	}
	return hosts
}

var workerName = regexp.MustCompile(`^[a-z0-9_][a-z0-9_-]{0,254}$`)

// CheckWorkerName applies Cloudflare's rule for names.
func CheckWorkerName(name string) error {
	if !workerName.MatchString(name) {
		return fail(ErrInvalid, "Worker name %.300q: use up to 255 lower-case letters, digits, dashes and underscores",
			name)
	}
	return nil
}

// Worker returns the Worker, or an error of the kind ErrNoWorker.
func (s *Snapshot) Worker(key WorkerKey) (*Worker, error) {
	if w := s.Workers.Get(string(key)); w != nil {
		return w, nil
	}
	return nil, fail(ErrNoWorker, "this account has no Worker %.300q", key.Name())
}

// EditWorker changes a Worker's settings. edit gets a shallow copy.
func (tx *Tx) EditWorker(key WorkerKey, edit func(*Worker) error) error {
	old, err := tx.Worker(key)
	if err != nil {
		return err
	}
	w := *old
	if err := edit(&w); err != nil {
		return err
	}
	if string(tx.Workers.op("", &w).Value) != string(tx.Workers.op("", old).Value) {
		w.Modified = tx.now
		put(tx, &tx.Workers, string(key), w)
	}
	return nil
}

// CreateWorker adds a Worker that has no version yet.
func (tx *Tx) CreateWorker(key WorkerKey) error {
	if err := CheckWorkerName(key.Name()); err != nil {
		return err
	}
	if tx.Workers.Get(string(key)) != nil {
		return fail(ErrTaken, "there is already a Worker %q", key.Name())
	}
	if key.Namespace() != "" && tx.NamespaceOf(key) == nil {
		return fail(ErrNoNamespace, "the dispatch namespace was deleted during the upload")
	}
	if err := tx.checkWorkerQuota(key.Account()); err != nil && !key.IsBuiltIn() {
		return err
	}
	tag := NewID()
	put(tx, &tx.Workers, string(key), Worker{Key: key, Tag: tag, Meter: key + WorkerKey(meterMark+tag[:12]), Created: tx.now, Modified: tx.now})
	return nil
}

// AddVersion records a version whose manifest is stored, and makes the Worker if it is new.
func (tx *Tx) AddVersion(key WorkerKey, version Version) (Version, error) {
	if tx.Workers.Get(string(key)) == nil {
		if err := tx.CreateWorker(key); err != nil {
			return Version{}, err
		}
	}
	err := tx.editHistory(key, func(_ *Worker, h *History) error {
		version.Number = 1
		version.Created = tx.now
		if len(h.Versions) > 0 {
			version.Number = h.Versions[0].Number + 1
		}
		h.Versions = slices.Insert(h.Versions, 0, version)
		return nil
	})
	return version, err
}

// Deploy makes a deployment the live one. Its traffic need only name versions and percentages.
func (tx *Tx) Deploy(key WorkerKey, deployment Deployment) (Deployment, error) {
	err := tx.editHistory(key, func(w *Worker, h *History) (err error) {
		if deployment.Traffic, err = h.Resolve(deployment.Traffic); err != nil {
			return err
		}
		deployment.ID = uuid.NewString()
		deployment.Created = tx.now
		// Wrangler orders deployments by time, and nodes' clocks differ.
		if len(h.Deployments) > 0 && !deployment.Created.After(h.Deployments[0].Created) {
			deployment.Created = h.Deployments[0].Created.Add(time.Millisecond)
		}
		h.Deployments = slices.Insert(h.Deployments, 0, deployment)
		w.Live = deployment.Traffic
		w.Uses = nil
		w.Classes = nil
		for _, v := range h.Versions {
			if w.Serves(v.Manifest) {
				w.Classes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(w.Classes, v.Classes))))
			}
			for _, use := range v.Uses {
				if w.Serves(v.Manifest) && !slices.Contains(w.Uses, use) {
					w.Uses = append(w.Uses, use)
				}
			}
		}
		return nil
	})
	return deployment, err
}

// Resolve checks a split of traffic, and returns it with its manifests filled in.
func (h *History) Resolve(traffic []Traffic) ([]Traffic, error) {
	if len(traffic) == 0 || len(traffic) > 2 {
		return nil, fail(ErrInvalid, "a deployment has one or two versions, not %d", len(traffic))
	}
	if len(traffic) == 2 && traffic[0].Version == traffic[1].Version {
		return nil, fail(ErrInvalid, "the deployment names version %.80q twice", traffic[0].Version)
	}
	traffic = slices.Clone(traffic)
	sum := 0.0
	for i, t := range traffic {
		version, err := h.Find(t.Version)
		if err != nil {
			return nil, err
		}
		if t.Percent < 0 {
			return nil, fail(ErrInvalid, "version %s has %g%% of the traffic; use 0 to 100", t.Version, t.Percent)
		}
		traffic[i].Manifest = version.Manifest
		sum = sum + t.Percent
	}
	if math.Abs(sum-100) > 0.001 {
		return nil, fail(ErrInvalid, "the percentages add up to %g; they must add up to 100", sum)
	}
	return traffic, nil
}

// DeleteWorker removes a Worker with its routes and custom domains.
func (tx *Tx) DeleteWorker(key WorkerKey) error {
	w, err := tx.Worker(key)
	if err != nil {
		return err
	}
	tx.dropRoutes(w, nil)
	tx.dropDomains(w, nil)
	remove(tx, &tx.Workers, string(key))
	return tx.dropState(w)
}
