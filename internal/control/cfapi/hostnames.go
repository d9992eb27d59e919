package cfapi

import (
	"cmp"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/edge/hostnames"
)

const (
	allHostnames = zonePath + "/custom_hostnames"
	oneHostname  = allHostnames + "/{id}"

	// Cloudflare's codes.
	codeDuplicateHostname = 1406
	codeNoHostname        = 1436
	codeNoFallbackOrigin  = 1551

	hostnamesInAPage    = 20
	maxHostnamesInAPage = 1000
)

func (a *api) routeHostnames() {
	a.route("GET "+allHostnames, rest.ReadZones, withZone(a.listHostnames))
	a.route("POST "+allHostnames, rest.WriteZones, withZone(a.createHostname))
	a.route("GET "+oneHostname, rest.ReadZones, withHostname(func(c *call, zone *catalog.Zone, h *catalog.Hostname) (any, error) {
		return a.viewHostname(c.Snapshot, zone, h), nil
	}))
	a.route("PATCH "+oneHostname, rest.WriteZones, withHostname(a.editHostname))
	a.route("DELETE "+oneHostname, rest.WriteZones, withHostname(func(c *call, _ *catalog.Zone, h *catalog.Hostname) (any, error) {
		return idView{h.ID()}, c.Update(func(tx *catalog.Tx) error {
			tx.DeleteHostname(h)
			return nil
		})
	}))
}

func withHostname(handle func(*call, *catalog.Zone, *catalog.Hostname) (any, error)) handler {
	return withZone(func(c *call, zone *catalog.Zone) (any, error) {
		h := c.Snapshot.Hostname(zone, c.PathValue("id"))
		if h == nil {
			return nil, apierror.New(http.StatusNotFound, codeNoHostname, "the zone %s has no custom hostname with the ID %.100q", zone.Name, c.PathValue("id"))
		}
		c.Actor.Detail = h.Name
		return handle(c, zone, h)
	})
}

func (a *api) createHostname(c *call, zone *catalog.Zone) (any, error) {
	var fields fieldSet
	var given string
	if err := cmp.Or(c.Decode(&fields), fields.take("hostname", &given)); err != nil {
		return nil, err
	}
	if strings.HasPrefix(given, "*") {
		return nil, apierror.Invalid("Hearth has no wildcard custom hostnames. Add each name, or make %.253q a zone", strings.TrimLeft(given, "*."))
	}
	name, err := route.ParseHost(strings.TrimSpace(given))
	if err != nil {
		return nil, apierror.Invalid("%v", err)
	}
	if err := cmp.Or(c.Snapshot.CheckNotReserved(zone.Account, name, a.Domain), c.Snapshot.CheckNotReserved(zone.Account, name, a.R2Host)); err != nil {
		return nil, err
	}
	if c.Snapshot.Hostname(zone, catalog.HostnameID(zone.ID, name)) != nil {
		return nil, apierror.New(http.StatusConflict, codeDuplicateHostname, "%s is already a custom hostname of %s", name, zone.Name)
	}
	change, err := a.readHostnameChange(c, zone, name, fields)
	if err != nil {
		return nil, err
	}
	var settings catalog.HostnameSettings
	change.apply(&settings)
	c.Actor.Detail = name
	return a.saveHostname(c, zone, func(tx *catalog.Tx) (*catalog.Hostname, error) { return tx.AddHostname(zone.ID, name, settings) })
}

func (a *api) editHostname(c *call, zone *catalog.Zone, h *catalog.Hostname) (any, error) {
	var fields fieldSet
	name := h.Name
	if err := cmp.Or(c.Decode(&fields), fields.take("hostname", &name)); err != nil {
		return nil, err
	}
	if parsed, _ := route.ParseHost(name); parsed != h.Name {
		return nil, apierror.Invalid("a custom hostname cannot be renamed. Add the new name, and delete this one")
	}
	change, err := a.readHostnameChange(c, zone, h.Name, fields)
	if err != nil {
		return nil, err
	}
	return a.saveHostname(c, zone, func(tx *catalog.Tx) (*catalog.Hostname, error) { return tx.EditHostname(h.Key(), change.apply) })
}

func (a *api) saveHostname(c *call, zone *catalog.Zone, edit func(*catalog.Tx) (*catalog.Hostname, error)) (any, error) {
	var saved *catalog.Hostname
	err := c.Update(func(tx *catalog.Tx) (err error) {
		saved, err = edit(tx)
		return err
	})
	if err != nil {
		return nil, err
	}
	// The view is made outside the edit, where all that it reads would count for conflicts.
	view := a.viewHostname(c.Snapshot, zone, cmp.Or(c.Snapshot.Hostnames.Get(saved.Key()), saved))
	if view.SSL.Method == "txt" {
		return rest.Noted{Result: view, Notices: []string{"There are no validation_records: the certificate is validated by HTTP, once the name leads to the cluster."}}, nil
	}
	return view, nil
}

// listHostnames makes views only for one page, as a zone may have very many.
func (a *api) listHostnames(c *call, zone *catalog.Zone) (any, error) {
	query := c.URL.Query()
	size, sizeErr := wholeNumber(query, "per_page", hostnamesInAPage, maxHostnamesInAPage)
	number, numberErr := wholeNumber(query, "page", 1, 1<<30)
	if err := cmp.Or(sizeErr, numberErr, checkHostnameQuery(query)); err != nil {
		return nil, err
	}
	wanted := a.hostnameFilter(c.Snapshot, zone, query)
	var views []hostnameView
	total := 0
	for h := range candidateHostnames(c.Snapshot, zone, query) {
		if !wanted(h) {
			continue
		}
		if total/size == number-1 {
			views = append(views, a.viewHostname(c.Snapshot, zone, h))
		}
		total++
	}
	return rest.NewPage(views, number, size, total), nil
}

func checkHostnameQuery(query url.Values) error {
	known := []string{"page", "per_page", "id", "hostname", "hostname.exact", "hostname.contain", "hostname.startsWith",
		"hostname_status", "ssl_status", "custom_origin_server"}
	for name := range query {
		if !slices.Contains(known, name) {
			return apierror.Invalid("Hearth cannot filter or sort custom hostnames by %.100q. It takes %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

// candidateHostnames looks up the one that the query names, if it names one.
func candidateHostnames(snapshot *catalog.Snapshot, zone *catalog.Zone, query url.Values) iter.Seq[*catalog.Hostname] {
	id := query.Get("id")
	if given := cmp.Or(query.Get("hostname"), query.Get("hostname.exact")); given != "" {
		name, _ := route.ParseHost(given)
		id = catalog.HostnameID(zone.ID, name)
	}
	if id == "" {
		return snapshot.HostnamesOf(zone)
	}
	return func(yield func(*catalog.Hostname) bool) {
		if h := snapshot.Hostname(zone, id); h != nil && matches(query, "id", id) {
			yield(h)
		}
	}
}

func (a *api) hostnameFilter(snapshot *catalog.Snapshot, zone *catalog.Zone, query url.Values) func(*catalog.Hostname) bool {
	now := time.Now()
	part := strings.ToLower(query.Get("hostname.contain"))
	start := strings.ToLower(query.Get("hostname.startsWith"))
	status := query.Get("hostname_status")
	sslStatus := query.Get("ssl_status")
	return func(h *catalog.Hostname) bool {
		if !strings.Contains(h.Name, part) || !strings.HasPrefix(h.Name, start) || !matches(query, "custom_origin_server", h.Origin) {
			return false
		}
		if sslStatus != "" {
			if found, _ := a.Certificates.CertificateOf(snapshot, h, now); found.Name != sslStatus {
				return false
			}
		}
		return status == "" || hostnames.StatusOf(snapshot, zone, h, now).Name == status
	}
}
