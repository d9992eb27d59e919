package cfapi

import (
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// sessionLife is how long a remote session lasts. Wrangler begins another before that.
const sessionLife = time.Hour

// sessionField is a part of a session's upload. It says which hostnames are to lead to the session,
// which here are those of the account below the cluster's domain.
const sessionField = "wrangler-session-config"

func (a *api) routeSessions() {
	a.route("GET "+script+"/subdomain/edge-preview", rest.WriteWorkers, a.offerSession)
	a.route("POST "+script+"/edge-preview", rest.WriteWorkers, a.beginSession)
}

type sessionOfferView struct {
	// Token comes back with the upload, which has the API token too, so it stands for nothing.
	Token string `json:"token"`
	// Wrangler puts its Worker's name in place of this URL's first label, and sends its requests there.
	URL string `json:"exchange_url"`
}

type sessionView struct {
	Token string `json:"preview_token"`
}

func (a *api) offerSession(c *call) (any, error) {
	return sessionOfferView{Token: catalog.NewID(), URL: "https://" + a.hostOf(c, catalog.NewID()) + "/"}, nil
}

func (a *api) beginSession(c *call) (any, error) {
	key := catalog.SessionsOf(c.Token.Account)
	published, err := a.withForm(c, "metadata", func(f *form) (deploy.Published, error) {
		f.files = slices.DeleteFunc(f.files, func(file catalog.Module) bool { return file.Name == sessionField })
		return a.publish(c, key, f, false)
	})
	if err != nil {
		return nil, err
	}
	return sessionView{a.Catalog.SealSession(catalog.Session{
		Ref:     catalog.Ref{Worker: key, Manifest: published.Version.Manifest},
		Version: published.Version.ID,
		Expires: time.Now().Add(sessionLife),
		Token:   c.Token.ID,
	})}, nil
}
