package hostnames

import (
	"fmt"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/edge/certs"
)

const inAnotherZone = "The name is in another zone of this cluster, which serves it."

// Status is how far a hostname or its certificate has come, by the names of Cloudflare's API.
type Status struct {
	Name string
	// Problem says why it does not work yet, and what to do. It is empty if nothing needs doing.
	Problem string
}

// StatusOf returns a hostname's.
func StatusOf(snapshot *catalog.Snapshot, zone *catalog.Zone, h *catalog.Hostname, now time.Time) Status {
	switch holder := snapshot.ZoneOf(h.Name); {
	case !h.Proved && now.Sub(h.LastAsked()) >= catalog.ProofTime:
		return Status{"pending", "No proof was found in 7 days. Send any edit of the hostname to look again. " + h.Problem}
	case !h.Proved:
		return Status{"pending", h.Problem}
	case holder != nil && holder != zone:
		return Status{"moved", inAnotherZone}
	case snapshot.ActiveHostname(h.Name) != h:
		return Status{"moved", "Another zone has proved the name since. Send any edit of the hostname to get a new proof, and to look for that or a CNAME."}
	}
	hasWorker := snapshot.Match(h.Name, func(p route.Pattern) bool { return p.MatchesHost(h.Name) }) != nil
	if !hasWorker && snapshot.OriginOf(zone, h.Name) == "" {
		return Status{"active", "Nothing answers for the name. Give a Worker the route */* in the zone, or set a fallback origin that is a Worker's custom domain."}
	}
	return Status{Name: "active"}
}

// Sources are where a node's certificates come from. Each is nil if the node lacks it.
type Sources struct {
	Files *certs.Files
	ACME  *certs.ACME
}

// CertificateOf returns the status of a hostname's certificate, and the certificate if there is one.
func (s Sources) CertificateOf(snapshot *catalog.Snapshot, h *catalog.Hostname, now time.Time) (Status, catalog.Issued) {
	if h.Uploaded != nil {
		return statusOfIssued(h.Uploaded.Issued, "Upload a new one.", now), h.Uploaded.Issued
	}
	if snapshot.ActiveHostname(h.Name) != h {
		return Status{Name: "pending_validation"}, catalog.Issued{}
	}
	if issued, isCovered := s.Files.Describe(h.Name); isCovered {
		return statusOfIssued(issued, "It is the operator's to renew.", now), issued
	}
	order, isOrdered := s.ACME.OrderFor(h.Name)
	if !isOrdered {
		return Status{"pending_issuance", "This cluster orders no certificates. Upload one, or ask the operator for --acme."}, catalog.Issued{}
	}
	row := snapshot.Certificates.Get(order.Subject)
	switch turn := snapshot.TurnOf(order); {
	case row == nil && now.Before(turn):
		return Status{"pending_issuance", "The CA's rate limits allow no order before " + turn.UTC().Format(time.RFC3339) + "."}, catalog.Issued{}
	case row == nil || row.Issued.Serial == "" && row.Problem == "":
		return Status{Name: "pending_issuance"}, catalog.Issued{}
	case row.Issued.Serial == "" && row.IsGivenUp(h):
		return Status{"validation_timed_out", fmt.Sprintf("Orders failed for 7 days, as %s. Send any edit of the hostname to try again.", row.Problem)}, catalog.Issued{}
	case row.Problem == "":
		return statusOfIssued(row.Issued, "It is being renewed.", now), row.Issued
	}
	problem := fmt.Sprintf("The last order failed, as %s. The next is at %s, or sooner after any edit of the hostname.", row.Problem, snapshot.TurnOf(order).UTC().Format(time.RFC3339))
	if row.Issued.Serial == "" {
		return Status{"pending_validation", problem}, catalog.Issued{}
	}
	return Status{statusOfIssued(row.Issued, "", now).Name, problem}, row.Issued
}

func statusOfIssued(issued catalog.Issued, fix string, now time.Time) Status {
	if now.After(issued.Expires) {
		return Status{"expired", "The certificate has expired. " + fix}
	}
	return Status{Name: "active"}
}
