package catalog

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/store/blob"
)

// historyLength is how many versions, and how many deployments, a Worker keeps.
// A live version is kept beyond it.
const historyLength = 100

// History is a Worker's versions and deployments, newest first.
type History struct {
	Format      int          `json:"format"`
	Versions    []Version    `json:"versions"`
	Deployments []Deployment `json:"deployments"`
}

// Origin says who made a version or a deployment, and why.
type Origin struct {
	Created     time.Time         `json:"created"`
	Author      string            `json:"author"`
	Source      string            `json:"source"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Version is an upload.
type Version struct {
	ID       string  `json:"id"`
	Number   int     `json:"number"`
	Manifest blob.ID `json:"manifest"`
	Uses     []Use   `json:"uses,omitempty"`
	// Classes are the unique keys of its classes and Workflows.
	Classes []string `json:"classes,omitempty"`
	Origin
}

// Deployment splits traffic between versions.
type Deployment struct {
	ID      string    `json:"id"`
	Traffic []Traffic `json:"traffic"`
	Origin
}

// Find returns the version with this ID.
func (h *History) Find(id string) (Version, error) {
	if i := slices.IndexFunc(h.Versions, func(v Version) bool { return v.ID == id }); i >= 0 {
		return h.Versions[i], nil
	}
	return Version{}, fail(ErrNotFound,
		"there is no version %.80q among the Worker's last %d. List them with: wrangler versions list", id, historyLength)
}

// History reads a Worker's history.
func (c *Catalog) History(ctx context.Context, w *Worker) (*History, error) {
	h := &History{Format: documentFormat}
	if w.History == "" {
		return h, nil
	}
	return h, c.readDocument(ctx, w.History, h)
}

func (c *Catalog) readDocument(ctx context.Context, id blob.ID, into any) error {
	data, err := c.blobs.Get(ctx, id)
	if err != nil {
		return unavailable(err)
	}
	return decode("blob "+string(id), data, into)
}

func (c *Catalog) writeDocument(ctx context.Context, document any) (blob.ID, error) {
	data, err := json.Marshal(document)
	if err != nil {
		return "", err
	}
	id, err := c.blobs.Put(ctx, data)
	if err != nil {
		return "", unavailable(err)
	}
	return id, nil
}

// History reads a Worker's history as the change has it.
func (tx *Tx) History(w *Worker) (*History, error) { return tx.catalog.History(tx.ctx, w) }

func (tx *Tx) editHistory(key WorkerKey, edit func(*Worker, *History) error) error {
	return tx.EditWorker(key, func(w *Worker) error {
		h, err := tx.History(w)
		if err != nil {
			return err
		}
		if err := edit(w, h); err != nil {
			return err
		}
		oldest := h.Versions[0].Number - historyLength
		h.Versions = slices.DeleteFunc(h.Versions, func(v Version) bool {
			return v.Number <= oldest && !w.Serves(v.Manifest)
		})
		h.Deployments = h.Deployments[:min(len(h.Deployments), historyLength)]
		w.History, err = tx.catalog.replaceHistory(tx.ctx, w.History, h)
		return err
	})
}

// replaceHistory stores a history, with the fields of the old one that this release does not know.
func (c *Catalog) replaceHistory(ctx context.Context, old blob.ID, next *History) (blob.ID, error) {
	if old == "" {
		return c.writeDocument(ctx, next)
	}
	data, err := c.blobs.Get(ctx, old)
	if err != nil {
		return "", unavailable(err)
	}
	var before History
	if stored, _ := decodeKnown(data, &before); stored == nil {
		return c.writeDocument(ctx, next)
	}
	known, _ := json.Marshal(before)
	changed, _ := json.Marshal(next)
	return c.writeDocument(ctx, keepUnknown(data, known, changed))
}

// LatestManifest reads the manifest of the version that was uploaded last, whether or not that is live.
// It is empty for a Worker that has no version yet.
func (c *Catalog) LatestManifest(ctx context.Context, w *Worker) (*Manifest, error) {
	history, err := c.History(ctx, w)
	if err != nil {
		return nil, err
	}
	if len(history.Versions) == 0 {
		return new(Manifest), nil
	}
	return c.Manifest(ctx, history.Versions[0].Manifest)
}

// CurrentManifests reads those of a Worker's latest version and of its live ones. A version may come twice.
func (c *Catalog) CurrentManifests(ctx context.Context, w *Worker) ([]*Manifest, error) {
	latest, err := c.LatestManifest(ctx, w)
	if err != nil {
		return nil, err
	}
	manifests := []*Manifest{latest}
	for _, live := range w.Live {
		m, err := c.Manifest(ctx, live.Manifest)
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, m)
	}
	return manifests, nil
}

// DeleteVersion removes a version that is neither live nor the latest, on which the next one builds.
func (tx *Tx) DeleteVersion(key WorkerKey, id string) error {
	return tx.editHistory(key, func(w *Worker, h *History) error {
		version, err := h.Find(id)
		if err != nil {
			return err
		}
		if w.Serves(version.Manifest) || id == h.Versions[0].ID {
			return fail(ErrInvalid, "version %s is deployed, or is the latest. Deploy another one first", id)
		}
		h.Versions = slices.DeleteFunc(h.Versions, func(v Version) bool { return v.ID == id })
		return nil
	})
}

// FindDeployment returns the place of the deployment with this ID. The live one is at 0.
func (h *History) FindDeployment(id string) (int, error) {
	if i := slices.IndexFunc(h.Deployments, func(d Deployment) bool { return d.ID == id }); i >= 0 {
		return i, nil
	}
	return 0, fail(ErrNotFound, "there is no deployment %.80q among the Worker's last %d", id, historyLength)
}

// DeleteDeployment removes an earlier deployment from the history.
func (tx *Tx) DeleteDeployment(key WorkerKey, id string) error {
	return tx.editHistory(key, func(_ *Worker, h *History) error {
		at, err := h.FindDeployment(id)
		if err != nil {
			return err
		}
		if at == 0 {
			return fail(ErrInvalid, "deployment %s is the live one. Make another first", id)
		}
		h.Deployments = slices.Delete(h.Deployments, at, at+1)
		return nil
	})
}
