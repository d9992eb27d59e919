package cfapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/resources"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

const (
	defaultConnections = 60
	maxConnections     = 1000
	// maxDatabaseText bounds the host, the names and the password together.
	maxDatabaseText = 16 << 10
)

func (a *api) routeHyperdrive() {
	const all, one = account + "/hyperdrive/configs", account + "/hyperdrive/configs/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindHyperdrive, handle) }
	a.route("GET "+all, rest.ReadStorage, listing(catalog.KindHyperdrive, viewHyperdrive))
	a.route("POST "+all, rest.WriteStorage, func(c *call) (any, error) {
		return a.putHyperdrive(c, newResource(c, catalog.KindHyperdrive, ""))
	})
	a.route("GET "+one, rest.ReadStorage, with(viewing(viewHyperdrive)))
	a.route("PUT "+one, rest.WriteStorage, with(a.putHyperdrive))
	a.route("PATCH "+one, rest.WriteStorage, with(a.putHyperdrive))
	a.route("DELETE "+one, rest.WriteStorage, with(func(c *call, r *catalog.Resource) (any, error) {
		return nil, c.Update(func(tx *catalog.Tx) error {
			tx.DeleteResource(r)
			return nil
		})
	}))
}

// hyperdriveView never shows the password.
type hyperdriveView struct {
	ID      string     `json:"id"`
	Name    string     `json:"name"`
	Origin  originView `json:"origin"`
	Caching struct {
		Disabled bool `json:"disabled"`
	} `json:"caching"`
	TLS struct {
		Mode string `json:"sslmode,omitempty"`
	} `json:"mtls"`
	Connections int `json:"origin_connection_limit"`
	timestamps
}

type originView struct {
	Scheme   string `json:"scheme"`
	Host     string `json:"host"`
	Port     int    `json:"port"`
	Database string `json:"database"`
	User     string `json:"user"`
}

func viewHyperdrive(_ *call, r *catalog.Resource) hyperdriveView {
	d := r.Database()
	view := hyperdriveView{
		ID:          r.ID,
		Name:        r.Name,
		Origin:      originView{Scheme: d.Scheme, Host: d.Host, Port: d.Port, Database: d.Name, User: d.User},
		Connections: d.Connections,
		timestamps:  timestamps{r.Created, r.Modified},
	}
	view.Caching.Disabled = true
	if d.Verify {
		view.TLS.Mode = "verify-full"
	}
	if d.Require {
		view.TLS.Mode = "require"
	}
	return view
}

// putHyperdrive saves a config once it has logged in with it. For PATCH it keeps what is not given.
func (a *api) putHyperdrive(c *call, old *catalog.Resource) (any, error) {
	r := new(*old)
	database := catalog.Database{Connections: defaultConnections}
	var password string
	if c.Method == http.MethodPatch {
		database = old.Database()
		kept, err := a.Catalog.OpenSecret(old)
		if err != nil {
			return nil, err
		}
		password = string(kept)
	}
	var fields fieldSet
	if err := cmp.Or(c.Decode(&fields), fields.take("name", &r.Name)); err != nil {
		return nil, err
	}
	if err := takeDatabase(fields, &database, &password); err != nil {
		return nil, err
	}
	if old.Secret != nil && database.IsMySQL() != old.Database().IsMySQL() {
		return nil, apierror.Invalid("a Hyperdrive config cannot change between PostgreSQL and MySQL. Make another")
	}
	if err := a.CheckDatabase(c.Ctx, database, password); err != nil {
		return nil, apierror.Invalid("cannot log in to the database: %.600s", err.Error())
	}
	r.Settings, _ = json.Marshal(database)
	r.Secret = &catalog.Secret{Sealed: a.Catalog.SealSecret(r, password)}
	err := c.Update(func(tx *catalog.Tx) error {
		now := tx.Resource(r.Account, r.Kind, r.ID)
		if old.Secret != nil && (now == nil || !now.Modified.Equal(old.Modified)) {
			return apierror.New(http.StatusConflict, apierror.CodeTaken, "the config was changed or deleted meanwhile. Try again")
		}
		return resources.Put(tx, r)
	})
	return viewHyperdrive(c, r), err
}

func takeDatabase(fields fieldSet, d *catalog.Database, password *string) error {
	var origin, tls fieldSet
	var mode string
	var given *string
	before := *d
	// An answer that is never from a cache is one that a cache could have given.
	fields.skip("caching")
	err := cmp.Or(
		fields.take("origin", &origin),
		origin.take("scheme", &d.Scheme),
		origin.take("host", &d.Host),
		origin.take("port", &d.Port),
		origin.take("database", &d.Name),
		origin.take("user", &d.User),
		fields.take("mtls", &tls),
		tls.take("sslmode", &mode),
		tls.refuseRest("mtls."),
		fields.take("origin_connection_limit", &d.Connections),
		fields.refuseRest(""),
	)
	if err = cmp.Or(err, origin.take("password", &given), origin.refuseRest("origin.")); err != nil {
		return err
	}
	switch strings.ToLower(mode) {
	case "":
	case "require", "required":
		d.Verify = false
		d.Require = true
	case "verify-full", "verify_identity":
		d.Verify = true
		d.Require = false
	default:
		return apierror.Invalid(`Hearth has no sslmode %.100q. Use "require" or "verify-full"`, mode)
	}
	// Otherwise whoever may change a config could have its password sent to a server of their own.
	if given == nil && (d.Host != before.Host || d.Port != before.Port) {
		return apierror.Invalid("give the password along with the database's host or its port")
	}
	*password = *cmp.Or(given, password)
	switch {
	case !slices.Contains([]string{"postgres", "postgresql", "mysql"}, d.Scheme):
		return apierror.Invalid(`the scheme is "postgres", "postgresql" or "mysql", not %.100q`, d.Scheme)
	case d.Host == "" || d.Name == "" || d.User == "":
		return apierror.Invalid("the origin needs a host, a database and a user")
	case len(d.Host)+len(d.Name)+len(d.User)+len(*password) > maxDatabaseText:
		return apierror.Invalid("the origin is over the limit of %d KiB", maxDatabaseText>>10)
	}
	return cmp.Or(
		catalog.Between("the port", d.Port, 1, 65535),
		catalog.Between("origin_connection_limit", d.Connections, 1, maxConnections),
	)
}
