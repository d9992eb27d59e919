package edge

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/route"
)

// Trace says which ring a visitor's request for a URL is placed on, and why.
func (e *Edge) Trace(rings *homes.Rings, address string) (homes.Trace, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	u, err := url.Parse(address)
	if err != nil {
		return homes.Trace{}, err
	}
	snapshot := e.Catalog.Snapshot()
	host, _ := route.SplitHost(u.Host)
	if w := e.find(snapshot, host, func(p route.Pattern) bool { return p.Matches(u.Scheme, host, u.RequestURI()) }); w != nil {
		return rings.Workers.Trace(string(w.Key)), nil
	}
	zone := e.originZone(snapshot, host)
	if zone == nil {
		return homes.Trace{}, fmt.Errorf("no Worker and no origin serves %.300s", address)
	}
	trace := rings.Cache(zone.Features).Trace(u.Scheme + "://" + host + u.RequestURI())
	trace.Features = zone.Features
	return trace, nil
}
