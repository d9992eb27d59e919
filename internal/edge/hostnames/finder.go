package hostnames

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

const (
	lookTimeout  = 10 * time.Second
	maxProofBody = 1 << 10
)

// Finder looks for one hostname's proof.
type Finder struct {
	Resolver *net.Resolver
	// Fetch reaches only the addresses that a Worker may.
	Fetch func(context.Context, origin.Server, *relay.Request) (*relay.Response, error)
}

// Look returns why a hostname is not proved, or "" if it is. Any of three things proves it: a CNAME to a name
// in its zone, its TXT record, or that record's value at a path of the server that has the name now.
func (f Finder) Look(ctx context.Context, snapshot *catalog.Snapshot, h *catalog.Hostname) (problem string) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	zone := snapshot.ZoneByID(h.Zone)
	switch holder := snapshot.ZoneOf(h.Name); {
	case zone == nil:
		return "Its zone has been removed."
	case holder == zone:
		return ""
	case holder != nil:
		return inAnotherZone
	}
	// Without the dot, the resolver would also try the name below this machine's own domains.
	canonical, lookUpErr := f.Resolver.LookupCNAME(ctx, h.Name+".")
	target, _ := route.SplitHost(canonical)
	if lookUpErr == nil && snapshot.ZoneOf(target) == zone {
		return ""
	}
	values, _ := f.Resolver.LookupTXT(ctx, h.Proof().Name+".")
	// Only DNS can take a name from another zone. There, the server would be a Worker of someone who need not own the name.
	if slices.Contains(values, h.Proof().Value) || lookUpErr == nil && snapshot.ActiveHostname(h.Name) == nil && f.serverShowsProof(ctx, h) {
		return ""
	}
	const fix = " Point it to a name in %s by a CNAME, or add the TXT record of ownership_verification."
	failure, _ := errors.AsType[*net.DNSError](lookUpErr)
	switch {
	case len(values) > 0:
		return "The TXT record " + h.Proof().Name + " has another value than ownership_verification."
	case failure != nil && failure.IsNotFound:
		return fmt.Sprintf("DNS does not have the name."+fix, zone.Name)
	case lookUpErr != nil:
		// The failure names the node's name server, which a tenant need not know.
		return "DNS gave no answer for the name. Check its name servers."
	case target != h.Name:
		return fmt.Sprintf("The name is a CNAME to %s."+fix, target, zone.Name)
	}
	return fmt.Sprintf("The name has an address, and no CNAME."+fix, zone.Name)
}

func (f Finder) serverShowsProof(ctx context.Context, h *catalog.Hostname) bool {
	addresses, err := f.Resolver.LookupHost(ctx, h.Name+".")
	if err != nil {
		return false
	}
	server := origin.Server{URL: "http://" + h.Name, Via: addresses[0]}
	resp, err := f.Fetch(ctx, server, &relay.Request{Method: http.MethodGet, Target: h.ProofPath(), Host: h.Name, Header: http.Header{}})
	if err != nil {
		return false
	}
	defer resp.Close()
	body, _ := io.ReadAll(io.LimitReader(resp, maxProofBody))
	return resp.Status == http.StatusOK && strings.TrimSpace(string(body)) == h.Proof().Value
}
