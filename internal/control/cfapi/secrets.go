package cfapi

import (
	"maps"
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
)

func (a *API) routeSecrets() {
	a.route("GET "+script+"/secrets", withWorker(a.listSecrets))
	a.route("PUT "+script+"/secrets", a.putSecret)
	a.route("DELETE "+script+"/secrets/{secret}", withWorker(a.deleteSecret))
	a.route("PATCH "+script+"/secrets-bulk", a.bulkSecrets)
	a.route("PATCH "+account+"/workers/workers/{script}/versions/latest", a.patchLatest)
}

type secret struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Text string `json:"text,omitempty"`
}

func secretsOf(m *catalog.Manifest) map[string]string {
	secrets := map[string]string{}
	for _, b := range m.Bindings {
		if b.Type == catalog.BindSecretText {
			secrets[b.Name] = b.Text
		}
	}
	return secrets
}

func (a *API) listSecrets(c *call, w *catalog.Worker) (any, error) {
	m, err := a.latest(c, w)
	if err != nil {
		return nil, err
	}
	views := []secret{}
	for _, name := range slices.Sorted(maps.Keys(secretsOf(m))) {
		views = append(views, secret{Name: name, Type: catalog.BindSecretText})
	}
	return views, nil
}

func (a *API) putSecret(c *call) (any, error) {
	var s secret
	if err := c.read(&s); err != nil {
		return nil, err
	}
	_, err := a.changeSecrets(c, map[string]*secret{s.Name: &s}, nil, true)
	return secret{Name: s.Name, Type: catalog.BindSecretText}, err
}

func (a *API) deleteSecret(c *call, w *catalog.Worker) (any, error) {
	m, err := a.latest(c, w)
	if err != nil {
		return nil, err
	}
	name := c.PathValue("secret")
	if _, ok := secretsOf(m)[name]; !ok {
		return nil, problem(http.StatusNotFound, codeNoSecret, "the Worker has no secret %.200q. List them with: wrangler secret list", name)
	}
	_, err = a.changeSecrets(c, map[string]*secret{name: nil}, nil, true)
	return nil, err
}

func (a *API) bulkSecrets(c *call) (any, error) {
	var body struct {
		Secrets map[string]*secret `json:"secrets"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	_, err := a.changeSecrets(c, body.Secrets, nil, true)
	return object{}, err
}

func (a *API) patchLatest(c *call) (any, error) {
	var body struct {
		Env         map[string]*secret `json:"env"`
		Annotations map[string]string  `json:"annotations"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	version, err := a.changeSecrets(c, body.Env, body.Annotations, false)
	return object{"id": version.ID, "number": version.Number}, err
}

// changeSecrets makes a version that differs from the latest in its secrets. A nil one is deleted.
func (a *API) changeSecrets(c *call, changes map[string]*secret, annotations map[string]string, deploy bool) (catalog.Version, error) {
	build := func(w *catalog.Worker, latest *catalog.Manifest) (catalog.Manifest, error) {
		m := *latest
		if w == nil {
			_, err := c.worker()
			return m, err
		}
		if deploy && !slices.ContainsFunc(w.Live, func(t catalog.Traffic) bool { return t.Version == m.Version && t.Percent == 100 }) {
			return m, problem(http.StatusBadRequest, codeNotDeployed, "the latest version of the Worker is not the one deployed, and changing a secret would deploy it. Deploy it first, or use: wrangler versions secret put")
		}
		for _, name := range slices.Sorted(maps.Keys(changes)) {
			if at := findBinding(m.Bindings, name); at >= 0 && m.Bindings[at].Type != catalog.BindSecretText {
				return m, rejected("%q is already a binding of the type %s. Remove it from wrangler's config and deploy first", name, m.Bindings[at].Type)
			} else if at >= 0 {
				m.Bindings = slices.Delete(m.Bindings, at, at+1)
			}
			if s := changes[name]; s != nil && s.Type != "" && s.Type != catalog.BindSecretText {
				return m, rejected("secret %.200q has the type %.100q; Hearth supports only secret_text", name, s.Type)
			} else if s != nil {
				m.Bindings = append(m.Bindings, catalog.Binding{Name: name, Type: catalog.BindSecretText, Text: s.Text})
			}
		}
		return m, nil
	}
	version, _, err := a.publish(c, release{trigger: "secret", annotations: annotations, deploy: deploy, build: build})
	return version, err
}
