package cfapi

import (
	"maps"
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeSecrets() {
	for _, path := range []string{script, userScript} {
		a.route("GET "+path+"/secrets", rest.ReadWorkers, withWorker(a.listSecrets))
		a.route("PUT "+path+"/secrets", rest.WriteWorkers, a.putSecret)
		a.route("GET "+path+"/secrets/{secret}", rest.ReadWorkers, withWorker(a.getSecret))
		a.route("DELETE "+path+"/secrets/{secret}", rest.WriteWorkers, withWorker(a.deleteSecret))
		a.route("PATCH "+path+"/secrets-bulk", rest.WriteWorkers, a.bulkSecrets)
	}
	a.route("PATCH "+workerPath+"/versions/latest", rest.WriteWorkers, byNameOrID(a.patchLatest))
}

func (a *api) listSecrets(c *call, w *catalog.Worker) (any, error) {
	m, err := a.Catalog.LatestManifest(c.Ctx, w)
	if err != nil {
		return nil, err
	}
	views := []deploy.Secret{}
	for _, name := range slices.Sorted(maps.Keys(deploy.SecretsOf(m))) {
		views = append(views, deploy.Secret{Name: name, Type: catalog.BindSecretText})
	}
	return views, nil
}

func (a *api) putSecret(c *call) (any, error) {
	var s deploy.Secret
	if err := c.Decode(&s); err != nil {
		return nil, err
	}
	err := a.deploySecrets(c, map[string]*deploy.Secret{s.Name: &s})
	return deploy.Secret{Name: s.Name, Type: catalog.BindSecretText}, err
}

func (a *api) getSecret(c *call, w *catalog.Worker) (any, error) {
	m, err := a.Catalog.LatestManifest(c.Ctx, w)
	if err != nil {
		return nil, err
	}
	name := c.PathValue("secret")
	if _, ok := deploy.SecretsOf(m)[name]; !ok {
		return nil, apierror.New(http.StatusNotFound, apierror.CodeNoSecret,
			"the Worker has no secret %.200q. List them with: wrangler secret list", name)
	}
	return deploy.Secret{Name: name, Type: catalog.BindSecretText}, nil
}

func (a *api) deleteSecret(c *call, w *catalog.Worker) (any, error) {
	if _, err := a.getSecret(c, w); err != nil {
		return nil, err
	}
	return nil, a.deploySecrets(c, map[string]*deploy.Secret{c.PathValue("secret"): nil})
}

func (a *api) bulkSecrets(c *call) (any, error) {
	var body struct {
		Secrets map[string]*deploy.Secret `json:"secrets"`
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	return rest.Empty{}, a.deploySecrets(c, body.Secrets)
}

func (a *api) patchLatest(c *call) (any, error) {
	var body struct {
		Env         map[string]*deploy.Secret `json:"env"`
		Annotations map[string]string         `json:"annotations"`
	}
	if err := c.decodeOnly(&body, "env", "annotations"); err != nil {
		return nil, err
	}
	published, err := a.changeSecrets(c, deploy.SecretChange{Secrets: body.Env, Annotations: body.Annotations})
	return numberedView{ID: published.Version.ID, Number: published.Version.Number}, err
}

func (a *api) changeSecrets(c *call, change deploy.SecretChange) (deploy.Published, error) {
	if _, err := c.worker(); err != nil {
		return deploy.Published{}, err
	}
	return a.Deploys.ChangeSecrets(c.Ctx, c.key(), c.author(), change)
}

// deploySecrets changes the secrets of the live version.
func (a *api) deploySecrets(c *call, secrets map[string]*deploy.Secret) error {
	_, err := a.changeSecrets(c, deploy.SecretChange{Secrets: secrets, GoLive: true})
	return err
}

type numberedView struct {
	ID     string `json:"id"`
	Number int    `json:"number"`
}
