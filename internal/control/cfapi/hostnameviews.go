package cfapi

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/edge/hostnames"
)

type hostnameView struct {
	ID       string          `json:"id"`
	Hostname string          `json:"hostname"`
	Created  time.Time       `json:"created_at"`
	Metadata json.RawMessage `json:"custom_metadata,omitempty"`
	Origin   string          `json:"custom_origin_server,omitempty"`
	Status   string          `json:"status"`
	Problems []string        `json:"verification_errors,omitempty"`
	TXT      txtProofView    `json:"ownership_verification"`
	HTTP     httpProofView   `json:"ownership_verification_http"`
	SSL      sslView         `json:"ssl"`
}

type txtProofView struct {
	Type  string `json:"type"`
	Name  string `json:"name"`
	Value string `json:"value"`
}

type httpProofView struct {
	URL  string `json:"http_url"`
	Body string `json:"http_body"`
}

type sslView struct {
	ID           string          `json:"id"`
	Type         string          `json:"type"`
	Method       string          `json:"method"`
	BundleMethod string          `json:"bundle_method"`
	Authority    string          `json:"certificate_authority,omitempty"`
	Settings     tlsSettingsView `json:"settings,omitzero"`
	Status       string          `json:"status"`
	Problems     []messageView   `json:"validation_errors,omitempty"`
	Hosts        []string        `json:"hosts"`
	Issuer       string          `json:"issuer,omitempty"`
	Serial       string          `json:"serial_number,omitempty"`
	Expires      time.Time       `json:"expires_on,omitzero"`
	Uploaded     time.Time       `json:"uploaded_on,omitzero"`
}

type tlsSettingsView struct {
	MinVersion string `json:"min_tls_version,omitempty"`
	HTTP2      string `json:"http2,omitempty"`
	TLS13      string `json:"tls_1_3,omitempty"`
}

type messageView struct {
	Message string `json:"message"`
}

func (a *api) viewHostname(snapshot *catalog.Snapshot, zone *catalog.Zone, h *catalog.Hostname) hostnameView {
	now := time.Now()
	status := hostnames.StatusOf(snapshot, zone, h, now)
	sslStatus, issued := a.Certificates.CertificateOf(snapshot, h, now)
	proof := h.Proof()
	view := hostnameView{
		ID:       h.ID(),
		Hostname: h.Name,
		Created:  h.Created,
		Metadata: h.Metadata,
		Origin:   h.Origin,
		Status:   status.Name,
		TXT:      txtProofView{Type: "txt", Name: proof.Name, Value: proof.Value},
		HTTP:     httpProofView{URL: "http://" + h.Name + h.ProofPath(), Body: proof.Value},
		SSL: sslView{
			ID:           catalog.StableID("ssl", h.ID()),
			Type:         "dv",
			Method:       cmp.Or(h.TLS.Method, "http"),
			BundleMethod: cmp.Or(h.TLS.BundleMethod, "ubiquitous"),
			Authority:    h.TLS.Authority,
			Settings:     tlsSettingsView{MinVersion: h.TLS.MinVersion, HTTP2: h.TLS.HTTP2, TLS13: h.TLS.TLS13},
			Status:       sslStatus.Name,
			Hosts:        []string{h.Name},
			Issuer:       issued.Issuer,
			Serial:       issued.Serial,
			Expires:      issued.Expires,
		},
	}
	if status.Problem != "" {
		view.Problems = []string{status.Problem}
	}
	if sslStatus.Problem != "" {
		view.SSL.Problems = []messageView{{sslStatus.Problem}}
	}
	if h.Uploaded != nil {
		view.SSL.Uploaded = h.Uploaded.At
	}
	return view
}
