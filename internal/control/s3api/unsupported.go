package s3api

import (
	"net/http"
	"slices"
	"strings"
)

// Nothing is accepted and then ignored. So a header of S3's or R2's is refused unless it is listed here.

// honouredHeaders are acted on, whatever their values. So are those that begin with metaPrefix, and those in checksums.
var honouredHeaders = strings.Fields(`
	X-Amz-Date X-Amz-Content-Sha256 X-Amz-Decoded-Content-Length X-Amz-Storage-Class X-Amz-Mp-Object-Size
	X-Amz-Expected-Bucket-Owner X-Amz-Source-Expected-Bucket-Owner X-Amz-Copy-Source X-Amz-Copy-Source-Range
	X-Amz-Copy-Source-If-Match X-Amz-Copy-Source-If-None-Match
	X-Amz-Copy-Source-If-Modified-Since X-Amz-Copy-Source-If-Unmodified-Since
	Cf-Copy-Destination-If-Match Cf-Copy-Destination-If-None-Match
	Cf-Copy-Destination-If-Modified-Since Cf-Copy-Destination-If-Unmodified-Since`)

// hintHeaders can change no result. They describe the client, ask for checksums or attributes where
// there are any, say who pays, or get past locks and MFA, which no object has.
var hintHeaders = strings.Fields(`
	X-Amz-User-Agent X-Amz-Api-Version X-Amz-Te X-Amz-Security-Token
	X-Amz-Sdk-Checksum-Algorithm X-Amz-Checksum-Algorithm X-Amz-Checksum-Type X-Amz-Checksum-Mode
	X-Amz-Optional-Object-Attributes X-Amz-Request-Payer X-Amz-Bypass-Governance-Retention X-Amz-Mfa`)

// allowedValues has the headers that are taken only with a value that says what Hearth does.
var allowedValues = map[string][]string{
	"X-Amz-Acl":                        {"private", "bucket-owner-full-control"},
	"X-Amz-Object-Ownership":           {"BucketOwnerEnforced"},
	"X-Amz-Bucket-Object-Lock-Enabled": {"false"},
	"X-Amz-Metadata-Directive":         {"COPY", "REPLACE", "MERGE"},
	"X-Amz-Tagging-Directive":          {"COPY", "REPLACE"},
}

// signatureParameters are the parts of a presigned URL's query that stand for no header.
var signatureParameters = strings.Fields(`
	X-Amz-Algorithm X-Amz-Credential X-Amz-Date X-Amz-Expires X-Amz-Signedheaders X-Amz-Signature X-Amz-Content-Sha256`)

// unsupportedParameters make a request one for a part of S3 that is not served.
var unsupportedParameters = strings.Fields(`abac accelerate acl analytics attributes cors encryption intelligent-tiering inventory
	legal-hold lifecycle logging metadataConfiguration metadataInventoryTable metadataJournalTable metadataTable metrics
	notification object-lock ownershipControls policy policyStatus publicAccessBlock renameObject replication requestPayment
	restore retention select session tagging torrent versionId versioning versions website annotation`)

// isS3Header reports whether a header is for the S3 API. Proxies add others that begin with Cf-.
func isS3Header(name string) bool {
	return strings.HasPrefix(name, "X-Amz-") || strings.HasPrefix(name, "Cf-Copy-") || strings.HasPrefix(name, "Cf-Create-")
}

func notImplemented(format string, args ...any) error {
	return refuse(http.StatusNotImplemented, "NotImplemented", format, args...)
}

func (c *call) refuseUnsupported() error {
	for name := range c.query {
		if slices.Contains(unsupportedParameters, name) {
			return notImplemented("Hearth does not support ?%s. Set CORS and expiry rules with: wrangler r2 bucket", name)
		}
	}
	for name := range c.Header {
		if value := c.Header.Get(name); isS3Header(name) && value != "" && !c.takes(name, value) {
			return notImplemented("Hearth does not support the header %s as it was sent. Leave it out.", strings.ToLower(name))
		}
	}
	for _, name := range []string{"X-Amz-Expected-Bucket-Owner", "X-Amz-Source-Expected-Bucket-Owner"} {
		if owner := c.Header.Get(name); owner != "" && owner != c.account {
			return refuse(http.StatusForbidden, "AccessDenied", "The bucket's owner is not the one in %s.", strings.ToLower(name))
		}
	}
	return nil
}

func (c *call) takes(name, value string) bool {
	switch {
	case checksums[name] != nil:
		// In a completion it is that of the whole object, which is not read again.
		return c.Method != http.MethodPost || !c.query.Has("uploadId")
	case name == "X-Amz-Trailer":
		return checksums[http.CanonicalHeaderKey(value)] != nil
	}
	return strings.HasPrefix(name, metaPrefix) || slices.Contains(honouredHeaders, name) || slices.Contains(hintHeaders, name) ||
		slices.ContainsFunc(allowedValues[name], func(allowed string) bool { return strings.EqualFold(allowed, value) })
}
