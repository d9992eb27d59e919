package edge

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/edge/room/rule"
	"github.com/hearth-workers/hearth/internal/homes"
)

// Why follows a visitor's GET of a URL as serve would, and runs nothing.
func (e *Edge) Why(rings *homes.Rings, address string) (why homes.Why, err error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	u, err := url.Parse(address)
	if err != nil {
		return why, err
	}
	snapshot := e.Catalog.Snapshot()
	host, _ := route.SplitHost(u.Host)
	req := rule.Request{
		Scheme: u.Scheme,
		Host:   host,
		Method: http.MethodGet,
		Target: u.RequestURI(),
		Header: http.Header{},
	}
	if room := e.Rooms.Find(snapshot, req); room != nil && e.mayOwn(snapshot, room.Account, host) {
		why.Room = room.Name
	}
	var matched *route.Pattern
	w := e.find(snapshot, host, func(p route.Pattern) bool {
		if p.Matches(u.Scheme, host, req.Target) {
			matched = &p
		}
		return matched != nil
	})
	if w != nil {
		why.Worker = w.Key
		why.Route = e.describeRoute(snapshot, host, matched)
		why.Explanation = rings.Workers.Explain(string(w.Key))
		return why, nil
	}
	if bucket := e.publicBucket(snapshot, host); bucket != nil {
		if zone := snapshot.ZoneOf(host); zone != nil && zone.Account == bucket.Account {
			why.Features = zone.Features
		}
		why.Route = fmt.Sprintf("no Worker has it, so the cache and the public bucket %s", bucket.Name)
		why.Explanation = rings.Cache(why.Features).Explain(u.Scheme + "://" + host + req.Target)
		return why, nil
	}
	zone := e.originZone(snapshot, host)
	if zone == nil {
		return why, fmt.Errorf("no Worker and no origin serves %.300s", address)
	}
	why.Route = fmt.Sprintf("no Worker has it, so the cache and the origin %s of the zone %s", zone.Origin, zone.Name)
	why.Explanation = rings.Cache(zone.Features).Explain(u.Scheme + "://" + host + req.Target)
	why.Features = zone.Features
	return why, nil
}

func (e *Edge) describeRoute(snapshot *catalog.Snapshot, host string, matched *route.Pattern) string {
	if matched != nil {
		return "the route " + matched.String()
	}
	if account, name, below := e.splitSubdomain(snapshot, host); below && snapshot.Workers.Get(account+"/"+name) != nil {
		return "its name below " + e.Domain
	}
	return "its custom domain"
}
