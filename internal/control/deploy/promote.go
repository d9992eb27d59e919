package deploy

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
)

// Promotion gives traffic to versions that the Worker has already. A rollback is one too.
type Promotion struct {
	// Traffic need only name versions and percentages.
	Traffic     []catalog.Traffic
	Annotations map[string]string
	// Force allows a rollback to a version with other secrets.
	Force bool
}

// Promote makes a deployment the live one.
func (s *Service) Promote(
	ctx context.Context, w *catalog.Worker, by Author, p Promotion,
) (made catalog.Deployment, err error) {
	history, err := s.config.Catalog.History(ctx, w)
	if err != nil {
		return made, err
	}
	traffic, err := history.Resolve(p.Traffic)
	if err != nil {
		return made, err
	}
	manifests := make([]*catalog.Manifest, len(traffic))
	for i, t := range traffic {
		if manifests[i], err = s.config.Catalog.Manifest(ctx, t.Manifest); err != nil {
			return made, err
		}
	}
	planned := s.config.Catalog.Snapshot()
	if err := checkClasses(planned, history, manifests); err != nil {
		return made, err
	}
	for _, m := range manifests {
		if err := s.checkReach(ctx, planned, by, m); err != nil {
			return made, err
		}
	}

	trigger := "promotion"
	if older, live, isRollback := findRollback(w, history, traffic); isRollback {
		trigger = "rollback"
		if !p.Force {
			if err := s.checkSecretsUnchanged(ctx, older, live); err != nil {
				return made, err
			}
		}
	}
	origin, err := by.origin(trigger, p.Annotations)
	if err != nil {
		return made, err
	}

	// checkClasses has made sure that the versions have the same classes, so the first stands for both.
	if err := s.prepareTraffic(ctx, planned, by, manifests[0], traffic); err != nil {
		return made, err
	}
	err = s.goLive(ctx, manifests[0], func(tx *catalog.Tx) (err error) {
		if made, err = tx.Deploy(w.Key, catalog.Deployment{Traffic: traffic, Origin: origin}); err != nil {
			return err
		}
		// Another deploy may have changed the classes meanwhile.
		current, err := tx.History(tx.Workers.Get(string(w.Key)))
		if err != nil {
			return err
		}
		if err := checkClasses(tx.Snapshot, current, manifests); err != nil {
			return err
		}
		return recordState(tx, manifests[0])
	})
	return made, err
}

// checkClasses stops a deployment from running code against classes that it was not written for.
// Only the newest version, with all the traffic, may bring a migration.
func checkClasses(s *catalog.Snapshot, history *catalog.History, manifests []*catalog.Manifest) error {
	for _, m := range manifests {
		mayMigrate := len(manifests) == 1 && m.Version == history.Versions[0].ID
		if !mayMigrate && !slices.Equal(m.Classes, currentClasses(s, m.Worker)) {
			return apierror.Rejected("version %s has other Durable Object classes than the Worker has now. "+
				"A migration can be neither rolled back nor deployed gradually", m.Version)
		}
	}
	return nil
}

// findRollback looks for a version that is to get traffic again, and is older than one that is live.
func findRollback(
	w *catalog.Worker, history *catalog.History, traffic []catalog.Traffic,
) (older, live catalog.Version, ok bool) {
	for _, v := range history.Versions { // Newest first.
		getsTraffic := slices.ContainsFunc(traffic, func(t catalog.Traffic) bool { return t.Version == v.ID })
		switch isLive := w.Serves(v.Manifest); {
		case isLive && live.ID == "":
			live = v
		case !isLive && live.ID != "" && getsTraffic:
			return v, live, true
		}
	}
	return older, live, false
}

// checkSecretsUnchanged stops a rollback from quietly bringing back a secret that was replaced.
func (s *Service) checkSecretsUnchanged(ctx context.Context, older, live catalog.Version) error {
	olderManifest, err := s.config.Catalog.Manifest(ctx, older.Manifest)
	if err != nil {
		return err
	}
	liveManifest, err := s.config.Catalog.Manifest(ctx, live.Manifest)
	if err != nil {
		return err
	}
	changed := differingKeys(SecretsOf(olderManifest), SecretsOf(liveManifest))
	if len(changed) == 0 {
		return nil
	}
	// Wrangler reads the names out of these words, and asks the user.
	return apierror.New(http.StatusBadRequest, apierror.CodeSecretsChanged,
		"Version %s has other secrets than the live one; `wrangler rollback` can force it. "+
			"The following secrets have changed: %s",
		older.ID, strings.Join(changed, ", "))
}

// differingKeys returns, sorted, the keys that only one map has, or that have different values.
func differingKeys(a, b map[string]string) (keys []string) {
	for key, value := range a {
		if other, ok := b[key]; !ok || other != value {
			keys = append(keys, key)
		}
	}
	for key := range b {
		if _, ok := a[key]; !ok {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
