package s3api

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/state/s3front"

	"github.com/aws/smithy-go/encoding/httpbinding"
)

// This file checks AWS's Signature Version 4. The AWS SDK's signer cannot stand in for that: it
// chooses by itself which headers are signed, and other clients choose otherwise.

const (
	algorithm       = "AWS4-HMAC-SHA256"
	dateLayout      = "20060102T150405Z"
	unsignedPayload = "UNSIGNED-PAYLOAD"
	maxSkew         = 15 * time.Minute
	maxLife         = 7 * 24 * time.Hour
)

// signature is what a request says of its own.
type signature struct {
	accessKey string
	// scope is <day>/<region>/s3/aws4_request.
	scope   string
	headers []string
	given   string
	date    time.Time
	// life is set for a presigned URL.
	life time.Duration
	// payload is the body's SHA-256, or a word for how else that is signed.
	payload string
	// key is set by verify.
	key []byte
}

func malformed(format string, args ...any) error {
	return refuse(http.StatusBadRequest, "AuthorizationHeaderMalformed", format, args...)
}

func parseSignature(r *http.Request, query url.Values) (*signature, error) {
	s := new(signature)
	fields := map[string]string{}
	var kind, date string
	switch header := r.Header.Get("Authorization"); {
	case query.Has("X-Amz-Signature"):
		kind = query.Get("X-Amz-Algorithm")
		date = query.Get("X-Amz-Date")
		for _, name := range []string{"Credential", "SignedHeaders", "Signature"} {
			fields[name] = query.Get("X-Amz-" + name)
		}
		seconds, _ := strconv.ParseUint(query.Get("X-Amz-Expires"), 10, 32)
		s.life = time.Duration(seconds) * time.Second
		if s.life == 0 || s.life > maxLife {
			return nil, malformed("X-Amz-Expires must be from 1 to %.0f.", maxLife.Seconds())
		}
		s.payload = cmp.Or(query.Get("X-Amz-Content-Sha256"), r.Header.Get("X-Amz-Content-Sha256"), unsignedPayload)
	case header != "":
		kind, header, _ = strings.Cut(header, " ")
		date = r.Header.Get("X-Amz-Date")
		for field := range strings.SplitSeq(header, ",") {
			name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
			fields[name] = value
		}
		s.payload = r.Header.Get("X-Amz-Content-Sha256")
	default:
		return nil, refuse(http.StatusForbidden, "AccessDenied", "The request has no signature of version 4.")
	}
	s.accessKey, s.scope, _ = strings.Cut(fields["Credential"], "/")
	s.headers = strings.Split(fields["SignedHeaders"], ";")
	s.given = fields["Signature"]
	var err error
	s.date, err = time.Parse(dateLayout, date)
	switch {
	case kind != algorithm:
		return nil, malformed("Sign with %s.", algorithm)
	case err != nil || !strings.HasPrefix(s.scope, date[:8]+"/") || !strings.HasSuffix(s.scope, "/s3/aws4_request"):
		return nil, malformed("The credential must be <key>/<day>/<region>/s3/aws4_request, with the day of X-Amz-Date.")
	case s.payload == "" || !slices.Contains(s.headers, "host"):
		return nil, malformed("The request needs X-Amz-Content-Sha256, and must sign its host.")
	}
	return s, nil
}

var errMismatch = refuse(http.StatusForbidden, "SignatureDoesNotMatch",
	"The signature does not match. The secret key is the SHA-256 of the API token, in hex.")

func (s *signature) verify(r *http.Request, query url.Values, secret string, now time.Time) error {
	s.key = []byte("AWS4" + secret)
	for part := range strings.SplitSeq(s.scope, "/") {
		s.key = mac(s.key, part)
	}
	if !s.matches(s.given, algorithm, hashText(s.canonicalRequest(r, query))) {
		return errMismatch
	}
	// Whoever has a presigned URL could otherwise add one, and turn an upload into a copy.
	for name := range r.Header {
		name = strings.ToLower(name)
		if strings.HasPrefix(name, "x-amz-") && name != "x-amz-content-sha256" && !slices.Contains(s.headers, name) {
			return refuse(http.StatusForbidden, "AccessDenied", "The header %s is not signed.", name)
		}
	}
	switch age := now.Sub(s.date); {
	case s.life > 0 && age > s.life:
		return refuse(http.StatusForbidden, "ExpiredRequest", "The URL expired at %s.", s3front.Timestamp(s.date.Add(s.life)))
	case age < -maxSkew || s.life == 0 && age > maxSkew:
		return refuse(http.StatusForbidden, "RequestTimeTooSkewed", "The request's time is far from the server's, %s.", s3front.Timestamp(now))
	}
	return nil
}

func (s *signature) canonicalRequest(r *http.Request, query url.Values) string {
	var pairs [][]string
	for name, values := range query {
		for _, value := range values {
			if name != "X-Amz-Signature" {
				pairs = append(pairs, []string{httpbinding.EscapePath(name, true), httpbinding.EscapePath(value, true)})
			}
		}
	}
	slices.SortFunc(pairs, slices.Compare)
	var parameters []string
	for _, pair := range pairs {
		parameters = append(parameters, strings.Join(pair, "="))
	}
	lines := []string{r.Method, httpbinding.EscapePath(r.URL.Path, false), strings.Join(parameters, "&")}
	for _, name := range s.headers {
		lines = append(lines, name+":"+signedValue(r, name))
	}
	return strings.Join(append(lines, "", strings.Join(s.headers, ";"), s.payload), "\n")
}

// signedValue also has the headers that a server takes out.
func signedValue(r *http.Request, name string) string {
	switch name {
	case "host":
		return r.Host
	case "content-length":
		return fmt.Sprint(r.ContentLength)
	case "transfer-encoding":
		return "chunked"
	}
	var values []string
	for _, value := range r.Header.Values(name) {
		values = append(values, strings.Join(strings.FieldsFunc(value, func(c rune) bool { return c == ' ' || c == '\t' }), " "))
	}
	return strings.Join(values, ",")
}

// matches reports whether given is the signature of some lines, of a kind of thing.
func (s *signature) matches(given, kind string, lines ...string) bool {
	text := strings.Join(append([]string{kind, s.date.Format(dateLayout), s.scope}, lines...), "\n")
	return hmac.Equal([]byte(given), []byte(hex.EncodeToString(mac(s.key, text))))
}

func mac(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

func hashText(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
