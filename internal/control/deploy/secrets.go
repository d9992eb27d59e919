package deploy

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
)

// Secret is a binding whose value is never shown again.
type Secret struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Text string `json:"text,omitempty"`
}

// SecretChange asks for a version that differs from the latest only in its secrets.
type SecretChange struct {
	// Secrets are by name. A nil one is deleted.
	Secrets     map[string]*Secret
	Annotations map[string]string
	GoLive      bool
}

// SecretsOf returns a version's secrets, by name.
func SecretsOf(m *catalog.Manifest) map[string]string {
	secrets := map[string]string{}
	for _, b := range m.Bindings {
		if b.Type == catalog.BindSecretText {
			secrets[b.Name] = b.Text
		}
	}
	return secrets
}

// ChangeSecrets makes the version.
func (s *Service) ChangeSecrets(
	ctx context.Context, worker catalog.WorkerKey, by Author, change SecretChange,
) (Published, error) {
	return s.publishInTurn(ctx, request{
		worker:      worker,
		author:      by,
		trigger:     "secret",
		annotations: change.Annotations,
		goLive:      change.GoLive,
		build:       func(base basis) (catalog.Manifest, error) { return change.build(worker, base) },
	})
}

func (change SecretChange) build(worker catalog.WorkerKey, base basis) (m catalog.Manifest, err error) {
	if _, err := base.snapshot.Worker(worker); err != nil {
		return m, err
	}
	m = *base.latest
	if change.GoLive && !base.latestIsDeployed() {
		return m, apierror.New(http.StatusBadRequest, apierror.CodeNotDeployed,
			"the latest version of the Worker is not the one deployed, and changing a secret would deploy it. "+
				"Deploy it first, or use: wrangler versions secret put")
	}
	for _, name := range slices.Sorted(maps.Keys(change.Secrets)) {
		if m.Bindings, err = setSecret(m.Bindings, name, change.Secrets[name]); err != nil {
			return m, err
		}
	}
	return m, nil
}

func setSecret(bindings []catalog.Binding, name string, secret *Secret) ([]catalog.Binding, error) {
	if at := slices.IndexFunc(bindings, func(b catalog.Binding) bool { return b.Name == name }); at >= 0 {
		if bindings[at].Type != catalog.BindSecretText {
			return nil, apierror.Rejected(
				"%q is already a binding of the type %s. Remove it from wrangler's config and deploy first", name,
				bindings[at].Type)
		}
		bindings = slices.Delete(bindings, at, at+1)
	}
	if secret == nil {
		return bindings, nil
	}
	if secret.Type != "" && secret.Type != catalog.BindSecretText {
		return nil, apierror.Rejected("secret %.200q has the type %.100q; Hearth supports only secret_text", name,
			secret.Type)
	}
	return append(bindings, catalog.Binding{Name: name, Type: catalog.BindSecretText, Text: secret.Text}), nil
}
