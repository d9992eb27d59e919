package catalog

import (
	"slices"

	"github.com/hearth-workers/hearth/internal/store/blob"
)

// Ref names one version of a Worker, by the blob of its manifest.
type Ref struct {
	Worker   WorkerKey `json:"worker"`
	Manifest blob.ID   `json:"manifest"`
	// Host chooses the version's hosts, which run its objects, over its instances, which run its handlers.
	Host bool `json:"host,omitempty"`
}

// Hosts names the same version's hosts.
func (r Ref) Hosts() Ref {
	r.Host = true
	return r
}

// Traffic gives a version its share of a deployment.
type Traffic struct {
	Version  string  `json:"version"`
	Manifest blob.ID `json:"manifest"`
	Percent  float64 `json:"percent"`
}

// LiveVersion is the one rule for which version of a Worker runs.
//
// A version that was chosen earlier, by another node or before a deploy, is kept for as long
// as it is in the deployment. Otherwise draw, from 0 up to 1, picks one by its share of the
// traffic. ok is false if the Worker is nil or has no deployment.
func (w *Worker) LiveVersion(earlier blob.ID, draw float64) (chosen Traffic, ok bool) {
	if w == nil || len(w.Live) == 0 {
		return Traffic{}, false
	}
	chosen = w.Live[0]
	passed := 0.0
	for _, t := range w.Live {
		if t.Manifest == earlier {
			return t, true
		}
		if t.Percent > 0 && passed <= draw*100 {
			chosen = t
		}
		passed += t.Percent
	}
	return chosen, true
}

// LiveRef applies LiveVersion to a ref, whose Manifest is empty if no version has been chosen yet.
// If the Worker has no deployment or is suspended, the ref comes back unchanged and ok is false.
func (s *Snapshot) LiveRef(ref Ref, draw float64) (_ Ref, ok bool) {
	chosen, ok := s.inService(ref.Worker).LiveVersion(ref.Manifest, draw)
	if ok {
		ref.Manifest = chosen.Manifest
	}
	return ref, ok
}

// Serves reports whether the version is in the current deployment.
func (w *Worker) Serves(manifest blob.ID) bool {
	return slices.ContainsFunc(w.Live, func(t Traffic) bool { return t.Manifest == manifest })
}

// Serves reports whether the Worker is in service, and has the version in its deployment.
func (s *Snapshot) Serves(ref Ref) bool {
	w := s.inService(ref.Worker)
	return w != nil && w.Serves(ref.Manifest)
}

// Stateful reports whether the Worker exists, and is a storage Worker or is deployed with Durable Object classes or Workflows.
func (w *Worker) Stateful() bool { return w != nil && (len(w.Classes) > 0 || w.Key.IsStorage()) }

// Stateful reports whether the version is a storage Worker's, or has Durable Object classes or Workflows.
func (m *Manifest) Stateful() bool {
	return len(m.Classes) > 0 || len(m.Workflows) > 0 || m.Worker.IsStorage()
}
