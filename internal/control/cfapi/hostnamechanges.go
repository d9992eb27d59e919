package cfapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/edge/certs"
)

// maxHostMetadata is Cloudflare's limit, in bytes of JSON.
const maxHostMetadata = 4096

// hostnameChange has the parts of a custom hostname that a request gives. Each is nil if the request leaves it as it is.
type hostnameChange struct {
	metadata *json.RawMessage
	origin   *string
	tls      *catalog.HostnameTLS
	// uploaded goes with tls: settings that come without a certificate ask for one from the CA.
	uploaded *catalog.UploadedCertificate
}

func (change hostnameChange) apply(to *catalog.HostnameSettings) {
	to.Metadata = *cmp.Or(change.metadata, &to.Metadata)
	to.Origin = *cmp.Or(change.origin, &to.Origin)
	if change.tls != nil {
		to.TLS = *change.tls
		to.Uploaded = change.uploaded
	}
}

// readHostnameChange also stores the certificates that the request has.
func (a *api) readHostnameChange(c *call, zone *catalog.Zone, name string, fields fieldSet) (change hostnameChange, err error) {
	if given, isGiven := fields["custom_metadata"]; isGiven {
		if change.metadata, err = parseHostMetadata(given); err != nil {
			return change, err
		}
	}
	if fields["custom_origin_server"] != nil {
		change.origin = new("")
	}
	var ssl fieldSet
	fields.skip("custom_metadata")
	if err := cmp.Or(fields.take("custom_origin_server", change.origin), fields.take("ssl", &ssl), fields.refuseUnknown("")); err != nil {
		return change, err
	}
	if change.origin != nil && *change.origin != "" {
		if *change.origin, err = parseOriginName(c, zone, *change.origin); err != nil {
			return change, err
		}
	}
	if ssl == nil {
		return change, nil
	}
	var pairs []certs.Pair
	if change.tls, pairs, err = parseSSL(ssl); err != nil || len(pairs) == 0 {
		return change, err
	}
	change.uploaded, err = a.Uploads.Put(c.Ctx, zone.Account, name, pairs)
	if errors.Is(err, certs.ErrBadUpload) {
		err = apierror.Invalid("%v", err)
	}
	return change, err
}

func parseHostMetadata(given json.RawMessage) (*json.RawMessage, error) {
	var object map[string]json.RawMessage
	var compact bytes.Buffer
	if json.Unmarshal(given, &object) != nil || json.Compact(&compact, given) != nil {
		return nil, apierror.Invalid("custom_metadata must be a JSON object")
	}
	if compact.Len() > maxHostMetadata {
		return nil, apierror.Invalid("custom_metadata has %d bytes; the limit is %d. Keep the rest in KV", compact.Len(), maxHostMetadata)
	}
	if object == nil {
		return new(json.RawMessage), nil
	}
	return new(json.RawMessage(bytes.ToValidUTF8(compact.Bytes(), []byte("\ufffd")))), nil
}

func parseSSL(ssl fieldSet) (*catalog.HostnameTLS, []certs.Pair, error) {
	var tls catalog.HostnameTLS
	var settings fieldSet
	var single certs.Pair
	var pairs []certs.Pair
	err := cmp.Or(
		ssl.takeChoice("type", new(""), "dv"),
		ssl.takeChoice("method", &tls.Method, "http", "txt"),
		ssl.takeChoice("bundle_method", &tls.BundleMethod, "ubiquitous", "optimal", "force"),
		ssl.takeChoice("certificate_authority", &tls.Authority, "lets_encrypt"),
		ssl.take("custom_certificate", &single.Chain),
		ssl.take("custom_key", &single.Key),
		ssl.take("custom_cert_bundle", &pairs),
		ssl.take("settings", &settings),
		ssl.refuseUnknown("ssl."),
		settings.takeChoice("min_tls_version", &tls.MinVersion, "1.0", "1.1", "1.2", "1.3"),
		settings.takeChoice("http2", &tls.HTTP2, "on", "off"),
		settings.takeChoice("tls_1_3", &tls.TLS13, "on", "off"),
		settings.takeChoice("early_hints", new(""), "off"),
		settings.refuseUnknown("ssl.settings."),
	)
	if err == nil && tls.MinVersion == "1.3" && tls.TLS13 == "off" {
		err = apierror.Invalid("min_tls_version is 1.3 and tls_1_3 is off, so no client could connect")
	}
	if single != (certs.Pair{}) {
		pairs = append(pairs, single)
	}
	return &tls, pairs, err
}
