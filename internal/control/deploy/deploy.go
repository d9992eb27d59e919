// Package deploy makes versions of Workers, and makes them live. It knows nothing of how a
// request is encoded or who may send it.
//
// A new version goes through four steps:
//
//	plan    build its manifest from the request and the Worker's latest version
//	check   hold it to the limits, and run its top-level code once
//	stage   store its blobs, and start it at its home and wherever else the Worker is
//	commit  add it to the catalog in one change
//
// Until the commit, a failure leaves the Worker's live version as it was. The transfer of a class
// changes the Worker that loses the class sooner, while staging.
package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

const maxAnnotations = 8 << 10 // bytes

// Config is what a Service is made from.
type Config struct {
	Catalog *catalog.Catalog
	// MaxBundle is in bytes, uncompressed.
	MaxBundle int64
	// Traces is set if the node has somewhere to send Workers' spans.
	Traces bool

	// Check runs a version's top-level code in a process that then ends.
	Check func(context.Context, *catalog.Manifest) (workerd.Startup, error)
	// Prestart starts instances of versions on the nodes that are about to give them traffic.
	Prestart func(context.Context, catalog.WorkerKey, []catalog.Traffic)
	// PrestartNew is Prestart for a Worker's first version.
	PrestartNew func(context.Context, catalog.WorkerKey, []catalog.Traffic)
	// Supersede waits, for a bounded time, until a Worker's objects have left the hosts of versions that are no longer live.
	Supersede func(context.Context, catalog.WorkerKey)
	// MoveAlarms gives a Worker the alarms of a class that it takes from another.
	MoveAlarms func(ctx context.Context, from, to catalog.WorkerKey, class string) error
}

// Service deploys Workers.
type Service struct {
	config Config
	// publishing spares this node's deploys of one Worker from redoing each other's
	// work. Workers share locks by their hash.
	publishing [256]sync.Mutex
}

// New returns a Service.
func New(config Config) *Service { return &Service{config: config} }

// Author is who asks for a deploy.
type Author struct {
	// Name is that of the API token, and Source is "wrangler" or "api".
	Name, Source string
	// Reach is that of the token.
	Reach catalog.Reach
}

func (a Author) origin(trigger string, annotations map[string]string) (catalog.Origin, error) {
	if size := len(fmt.Sprint(annotations)); size > maxAnnotations {
		return catalog.Origin{}, apierror.Invalid(
			"the message, tag and other annotations have %d bytes; the limit is %d", size, maxAnnotations)
	}
	all := map[string]string{}
	maps.Copy(all, annotations)
	all["workers/triggered_by"] = trigger
	return catalog.Origin{Author: a.Name, Source: a.Source, Annotations: all}, nil
}

// Published is a version that is in the catalog.
type Published struct {
	Version  catalog.Version
	Manifest *catalog.Manifest
	// Notices say where it differs from what was asked for.
	Notices []string
}

// request asks for a new version.
type request struct {
	worker catalog.WorkerKey
	author Author
	// trigger is the version's "workers/triggered_by".
	trigger     string
	annotations map[string]string
	// build makes the manifest. It runs again if another version is added first.
	build func(basis) (catalog.Manifest, error)

	// goLive gives the version all the traffic, and applies the settings.
	goLive   bool
	settings Settings
	// givesClassAway is set for a version that lacks a class which another Worker is about to take.
	// The catalog goes on naming this Worker as the owner until then.
	givesClassAway bool
}

// basis is what a new version builds on.
type basis struct {
	snapshot *catalog.Snapshot
	// worker is nil for a new Worker, and latest is then empty.
	worker *catalog.Worker
	latest *catalog.Manifest
}

// latestIsDeployed reports whether the latest version has all the traffic.
func (b basis) latestIsDeployed() bool {
	return slices.ContainsFunc(b.worker.Live, func(t catalog.Traffic) bool {
		return t.Version == b.latest.Version && t.Percent == 100
	})
}

// draft is a version on its way into the catalog.
type draft struct {
	request
	basis    basis
	version  catalog.Version
	manifest *catalog.Manifest
	notices  []string
	checked  catalog.Checked
}

func (d *draft) traffic() []catalog.Traffic {
	return []catalog.Traffic{{Version: d.version.ID, Manifest: d.version.Manifest, Percent: 100}}
}

var errNoVersion = apierror.Rejected("the Worker has no version yet. Upload one first")

var errOvertaken = errors.New("another version was added meanwhile")

// publishInTurn is publish, after this node's other deploys of the Worker.
func (s *Service) publishInTurn(ctx context.Context, r request) (Published, error) {
	lock := &s.publishing[xxh3.HashString(string(r.worker))%uint64(len(s.publishing))]
	lock.Lock()
	defer lock.Unlock()
	return s.publish(ctx, r)
}

// publish takes a request through the four steps. A version builds on the latest one, so it
// starts over if another is added first.
func (s *Service) publish(ctx context.Context, r request) (Published, error) {
	for {
		d, err := s.plan(ctx, r)
		if err != nil {
			return Published{}, err
		}
		if err := s.check(ctx, d); err != nil {
			return Published{}, err
		}
		if err := s.stage(ctx, d); err != nil {
			return Published{}, err
		}
		err = s.commit(ctx, d)
		for errors.Is(err, catalog.ErrUnchecked) {
			if d.checked, err = s.config.Catalog.CheckUploads(ctx, d.version.Manifest, d.basis.latest); err == nil {
				err = s.commit(ctx, d)
			}
		}
		if errors.Is(err, errOvertaken) {
			continue
		}
		if err == nil {
			s.startIfNew(ctx, d)
		}
		return Published{Version: d.version, Manifest: d.manifest, Notices: d.notices}, err
	}
}

// startIfNew starts a Worker's first version. That cannot come before the commit, as nodes end
// the instances of a Worker that the catalog does not have.
func (s *Service) startIfNew(ctx context.Context, d *draft) {
	if d.goLive && d.basis.worker == nil {
		s.config.PrestartNew(ctx, d.worker, d.traffic())
	}
}

func (s *Service) plan(ctx context.Context, r request) (*draft, error) {
	origin, err := r.author.origin(r.trigger, r.annotations)
	if err != nil {
		return nil, err
	}
	snapshot := s.config.Catalog.Snapshot()
	base := basis{snapshot: snapshot, worker: snapshot.Workers.Get(string(r.worker)), latest: new(catalog.Manifest)}
	// The versions of remote sessions are anyone's, so none builds on another.
	if base.worker != nil && r.worker != catalog.SessionsOf(r.worker.Account()) {
		if base.latest, err = s.config.Catalog.LatestManifest(ctx, base.worker); err != nil {
			return nil, err
		}
	}
	m, err := r.build(base)
	if err != nil {
		return nil, err
	}
	if len(m.Modules) == 0 {
		return nil, errNoVersion
	}
	m.Worker = r.worker
	m.Version = uuid.NewString()
	// The check makes no new snapshot if the code and the variables are the same.
	m.Python = cmp.Or(m.Python, base.latest.Python)
	m.Entrypoints = nil
	d := &draft{request: r, basis: base, manifest: &m}
	if err := cmp.Or(d.resolveBindings(), r.settings.Check(snapshot, r.worker, r.author)); err != nil {
		return nil, err
	}
	if err := s.checkReach(ctx, snapshot, r.author, &m); err != nil {
		return nil, err
	}
	if rate := r.settings.TraceRate; rate != nil && *rate > 0 && !s.config.Traces {
		d.notices = append(d.notices, "observability.traces is on, but Hearth keeps no traces, and the operator has named no --otlp-endpoint to send them to.")
	}
	d.version = catalog.Version{ID: m.Version, Origin: origin, Uses: m.Uses(), Classes: m.UniqueKeys()}
	return d, nil
}

func (s *Service) check(ctx context.Context, d *draft) error {
	m := d.manifest
	if size := int64(m.Size()); size > s.config.MaxBundle {
		return apierror.BundleTooLarge("bundle is", size, s.config.MaxBundle)
	}
	if err := checkBindings(m.Bindings); err != nil {
		return err
	}
	fillVersionMetadata(m, d.version.Annotations["workers/tag"])

	startup, err := s.config.Check(ctx, m)
	if d.lowerDate(err, time.Now()) {
		startup, err = s.config.Check(ctx, m)
	}
	if broken, ok := errors.AsType[*workerd.StartError](err); ok {
		return apierror.Rejected("%s", broken.Message)
	}
	if err != nil {
		return err
	}
	// A change of a secret is not held up by rules that are deployed already.
	if len(startup.DroppedRules) > 0 && d.trigger == "upload" {
		return apierror.Rejected("these rules for static files would have no effect. Correct or remove them:\n%s",
			strings.Join(startup.DroppedRules, "\n"))
	}
	if m.ServiceWorker && len(startup.Handlers) == 0 {
		return apierror.Rejected(`the script adds no event listener. ` +
			`Add addEventListener("fetch", …), or export a default object with a fetch method`)
	}
	if startup.Python != nil && startup.Python.Obstacle != "" {
		d.notices = append(d.notices, fmt.Sprintf("The top-level code %s, which a snapshot cannot hold. So the snapshot has only "+
			"the imports before that, and the rest runs at each start. To start faster, move that into a handler.", startup.Python.Obstacle))
	}
	m.Handlers = startup.Handlers
	m.Entrypoints = startup.Entrypoints
	m.Python = startup.Python
	m.StartupMillis = int(math.Ceil(startup.CPU.Seconds() * 1000))
	return nil
}

// lowerDate gives a version the newest compatibility date that workerd knows, if its check failed
// for a later one that has come. Scaffolders write the day on which they run, in their own time zone.
func (d *draft) lowerDate(checkErr error, now time.Time) bool {
	broken, ok := errors.AsType[*workerd.StartError](checkErr)
	asked := d.manifest.CompatibilityDate
	if !ok || asked > now.UTC().AddDate(0, 0, 1).Format(time.DateOnly) {
		return false
	}
	newest := broken.NewestDate()
	if newest == "" || newest >= asked {
		return false
	}
	notice := fmt.Sprintf("compatibility_date %s is newer than this cluster's runtime, so the Worker runs with %s.",
		asked, newest)
	d.manifest.CompatibilityDate = newest
	d.notices = append(d.notices, notice)
	d.version.Annotations["workers/message"] = strings.TrimSpace(d.version.Annotations["workers/message"] + " " + notice)
	return true
}

func (s *Service) stage(ctx context.Context, d *draft) (err error) {
	d.version.Manifest, err = s.config.Catalog.SaveManifest(ctx, *d.manifest)
	if err != nil || !d.goLive {
		return err
	}
	return s.prepareTraffic(ctx, d.basis.snapshot, d.author, d.manifest, d.traffic())
}

// prepareTraffic does what must come just before a version gets traffic.
func (s *Service) prepareTraffic(
	ctx context.Context, planned *catalog.Snapshot, by Author, m *catalog.Manifest, traffic []catalog.Traffic,
) error {
	if err := s.takeClasses(ctx, planned, by, m); err != nil {
		return err
	}
	if s.config.Catalog.Snapshot().Workers.Get(string(m.Worker)) != nil {
		s.config.Prestart(ctx, m.Worker, traffic)
	}
	return nil
}

func (s *Service) commit(ctx context.Context, d *draft) error {
	if !d.goLive {
		return s.config.Catalog.Update(ctx, d.addVersion)
	}
	return s.goLive(ctx, d.manifest, func(tx *catalog.Tx) error {
		if err := d.addVersion(tx); err != nil {
			return err
		}
		if _, err := tx.Deploy(d.worker, catalog.Deployment{Traffic: d.traffic(), Origin: d.version.Origin}); err != nil {
			return err
		}
		if !d.givesClassAway {
			if err := recordState(tx, d.manifest); err != nil {
				return err
			}
		}
		return tx.EditWorker(d.worker, func(w *catalog.Worker) error {
			d.settings.Apply(w)
			return nil
		})
	})
}

func (d *draft) addVersion(tx *catalog.Tx) error {
	before := d.basis.worker
	now := tx.Workers.Get(string(d.worker))
	if (now == nil) != (before == nil) || now != nil && now.History != before.History {
		return errOvertaken
	}
	if err := tx.NeedChecked(d.checked); err != nil {
		return err
	}
	added, err := tx.AddVersion(d.worker, d.version)
	if err == nil {
		d.version = added
	}
	return err
}

// goLive commits a change that gives a version traffic.
func (s *Service) goLive(ctx context.Context, m *catalog.Manifest, edit func(*catalog.Tx) error) error {
	hadHosts := s.config.Catalog.Snapshot().Workers.Get(string(m.Worker)).Stateful()
	err := s.config.Catalog.Update(ctx, edit)
	if err == nil && (hadHosts || m.Stateful()) {
		s.config.Supersede(context.WithoutCancel(ctx), m.Worker)
	}
	return err
}

// amend deploys a version of a Worker that differs from its live one by an edit. r says all but
// how it is built. It does not wait for its turn, as it may run within another Worker's.
func (s *Service) amend(ctx context.Context, r request, edit func(*catalog.Manifest)) error {
	r.goLive = true
	r.build = func(base basis) (catalog.Manifest, error) {
		if base.worker == nil || len(base.worker.Live) != 1 {
			return catalog.Manifest{}, apierror.Rejected(
				"the Worker %.300q must have one version deployed for this", r.worker.Name())
		}
		m, err := s.config.Catalog.Manifest(ctx, base.worker.Live[0].Manifest)
		if err != nil {
			return catalog.Manifest{}, err
		}
		edit(m)
		return *m, nil
	}
	_, err := s.publish(ctx, r)
	return err
}
