package cfapi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"

	"github.com/google/uuid"
	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/catalog"
)

const maxAnnotations = 8 << 10 // bytes

// release is a new version on its way into the catalog.
type release struct {
	trigger     string
	annotations map[string]string
	settings    settings
	deploy      bool
	// build makes the manifest from the Worker and its latest version, which
	// are nil and empty for a new Worker.
	build func(w *catalog.Worker, latest *catalog.Manifest) (catalog.Manifest, error)
}

var errOvertaken = errors.New("another version was added meanwhile")

// upload is the way of a bundle, from the request's body to a version.
func (a *API) upload(c *call, deploy bool) (catalog.Version, *catalog.Manifest, error) {
	if err := catalog.CheckWorkerName(c.PathValue("script")); err != nil {
		return catalog.Version{}, nil, err
	}
	free, err := a.uploadSlot(c.ctx, c.token.Account)
	if err != nil {
		return catalog.Version{}, nil, err
	}
	defer free()
	f, err := readForm(c.Header.Get("Content-Type"), c.Body, a.MaxBundle)
	if err != nil {
		return catalog.Version{}, nil, err
	}
	d, err := parseUpload(f)
	if err != nil {
		return catalog.Version{}, nil, err
	}
	return a.publish(c, release{
		trigger: "upload", annotations: d.annotations, settings: d.settings, deploy: deploy,
		build: func(w *catalog.Worker, latest *catalog.Manifest) (m catalog.Manifest, err error) {
			m = d.manifest
			if m.Bindings, err = inherit(m.Bindings, d.keep, latest.Bindings); err != nil {
				return m, err
			}
			if m.Assets, err = a.planAssets(c, d.assets, latest, d.alone); err != nil {
				return m, err
			}
			err = planClasses(c, w, d, &m)
			return m, err
		},
	})
}

// triggerTransfer marks a version that gives a class away. The catalog changes when another Worker takes it.
const triggerTransfer = "transfer"

// amend deploys a version of a Worker that differs from its live one by an edit.
func (a *API) amend(c *call, key catalog.WorkerKey, trigger string, edit func(*catalog.Manifest)) error {
	other := *c
	other.other, other.namespace, other.transfers = key, nil, trigger == triggerTransfer
	defer func() { c.snapshot = other.snapshot }()
	// It takes no lock, as it may run under another Worker's.
	_, _, err := a.publishUnlocked(&other, release{trigger: trigger, deploy: true, build: func(w *catalog.Worker, _ *catalog.Manifest) (catalog.Manifest, error) {
		if w == nil || len(w.Live) != 1 {
			return catalog.Manifest{}, rejected("the Worker %.300q must have one version deployed for this", key.Name())
		}
		m, err := a.Catalog.Manifest(c.ctx, w.Live[0].Manifest)
		if err != nil {
			return catalog.Manifest{}, err
		}
		edit(m)
		return *m, nil
	}})
	return err
}

// publish builds on the latest version, so it starts over if another is added first.
func (a *API) publish(c *call, r release) (catalog.Version, *catalog.Manifest, error) {
	editing := &a.editing[xxh3.HashString(string(c.key()))%uint64(len(a.editing))]
	editing.Lock()
	defer editing.Unlock()
	return a.publishUnlocked(c, r)
}

func (a *API) publishUnlocked(c *call, r release) (catalog.Version, *catalog.Manifest, error) {
	for {
		c.snapshot = a.Catalog.Snapshot()
		version, m, err := a.tryPublish(c, r)
		if !errors.Is(err, errOvertaken) {
			return version, m, err
		}
	}
}

func (a *API) tryPublish(c *call, r release) (version catalog.Version, _ *catalog.Manifest, err error) {
	if version.Origin, err = origin(c, r.trigger, r.annotations); err != nil {
		return version, nil, err
	}
	key, latest := c.key(), new(catalog.Manifest)
	base := c.snapshot.Workers.Get(string(key))
	if base != nil {
		if latest, err = a.latest(c, base); err != nil {
			return version, nil, err
		}
	}
	m, err := r.build(base, latest)
	if err != nil {
		return version, nil, err
	}
	version.ID = uuid.NewString()
	m.Worker, m.Version = key, version.ID
	if err := cmp.Or(resolveTargets(c, &m), r.settings.check(c)); err != nil {
		return version, nil, err
	}
	version.Uses, version.Classes = m.Uses(), m.UniqueKeys()
	if err := a.check(c, &m, version.Annotations["workers/tag"]); err != nil {
		return version, nil, err
	}
	if version.Manifest, err = a.Catalog.SaveManifest(c.ctx, m); err != nil {
		return version, nil, err
	}
	traffic := []catalog.Traffic{{Version: version.ID, Manifest: version.Manifest, Percent: 100}}
	if r.deploy {
		if err := a.release(c, &m); err != nil {
			return version, nil, err
		}
	}
	if r.deploy && base != nil {
		a.Cluster.PrepareDeploy(c.ctx, key, traffic)
	}
	commit := func(tx *catalog.Tx) (err error) {
		if now := tx.Workers.Get(string(key)); (now == nil) != (base == nil) || now != nil && now.History != base.History {
			return errOvertaken
		}
		if version, err = tx.AddVersion(key, version); err != nil || !r.deploy {
			return err
		}
		if _, err := tx.Deploy(key, catalog.Deployment{Traffic: traffic, Origin: version.Origin}); err != nil {
			return err
		}
		if !c.transfers {
			if err := adopt(tx, &m); err != nil {
				return err
			}
		}
		return tx.EditWorker(key, func(w *catalog.Worker) error {
			r.settings.apply(w)
			return nil
		})
	}
	if r.deploy {
		err = a.goLive(c, &m, version.Manifest, commit)
	} else {
		err = a.update(c, commit)
	}
	return version, &m, err
}

// check holds a version to the limits, and runs its top-level code.
func (a *API) check(c *call, m *catalog.Manifest, tag string) error {
	if size := int64(m.Size()); size > a.MaxBundle {
		return tooLarge("bundle is", size, a.MaxBundle)
	}
	if err := finishBindings(m, tag); err != nil {
		return err
	}
	startup, err := a.Cluster.Check(c.ctx, m)
	if err != nil {
		return err
	}
	if m.ServiceWorker && len(startup.Handlers) == 0 {
		return rejected(`the script adds no event listener. Add addEventListener("fetch", …), or export a default object with a fetch method`)
	}
	m.Handlers, m.StartupMillis = startup.Handlers, int(math.Ceil(startup.CPU.Seconds()*1000))
	return nil
}

func (a *API) latest(c *call, w *catalog.Worker) (*catalog.Manifest, error) {
	history, err := a.Catalog.History(c.ctx, w)
	if err != nil {
		return nil, err
	}
	return a.Catalog.Manifest(c.ctx, history.Versions[0].Manifest)
}

func origin(c *call, trigger string, annotations map[string]string) (catalog.Origin, error) {
	o := catalog.Origin{Author: c.token.Name, Source: "api", Annotations: map[string]string{}}
	if strings.HasPrefix(c.UserAgent(), "wrangler") {
		o.Source = "wrangler"
	}
	if size := len(fmt.Sprint(annotations)); size > maxAnnotations {
		return o, invalid("the message, tag and other annotations have %d bytes; the limit is %d", size, maxAnnotations)
	}
	maps.Copy(o.Annotations, annotations)
	o.Annotations["workers/triggered_by"] = trigger
	return o, nil
}
