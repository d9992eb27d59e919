package s3api

import (
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf16"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-workers/hearth/internal/state/layout"
)

const (
	metaPrefix = "X-Amz-Meta-"
	// envelopeHeader is where workerd's R2 keeps an object's metadata, as JSON in ASCII.
	envelopeHeader = metaPrefix + "Workerd-R2"
	maxMetadata    = 8192
)

// httpFields has the envelope's name for each header that is kept.
var httpFields = map[string]string{
	"Content-Type":        "contentType",
	"Content-Language":    "contentLanguage",
	"Content-Disposition": "contentDisposition",
	"Content-Encoding":    "contentEncoding",
	"Cache-Control":       "cacheControl",
}

// envelope is an object's metadata. Its times are in Unix milliseconds.
type envelope struct {
	Custom       map[string]string `json:"custom"`
	HTTP         map[string]any    `json:"http"`
	Checksums    map[string]string `json:"checksums"`
	StorageClass string            `json:"storageClass"`
	Uploaded     int64             `json:"uploaded,omitempty"`
}

// envelopeFrom takes the metadata from a request.
func envelopeFrom(header http.Header) (envelope, error) {
	e := envelope{Custom: map[string]string{}, HTTP: map[string]any{}, Checksums: map[string]string{}, StorageClass: "Standard"}
	size := 0
	for name, values := range header {
		value := strings.Join(values, ",")
		if name == "Content-Encoding" {
			codings := strings.FieldsFunc(value, func(c rune) bool { return c == ',' || c == ' ' })
			value = strings.Join(slices.DeleteFunc(codings, func(coding string) bool { return coding == "aws-chunked" }), ", ")
		}
		if custom, isCustom := strings.CutPrefix(name, metaPrefix); isCustom {
			// As at Cloudflare, text that is not ASCII travels in the form of RFC 2047.
			if decoded, err := new(mime.WordDecoder).DecodeHeader(value); err == nil {
				value = decoded
			}
			e.Custom[strings.ToLower(custom)] = value
			size += len(custom) + len(value)
		} else if field, isKept := httpFields[name]; isKept && value != "" {
			e.HTTP[field] = value
			size += len(value)
		}
	}
	if expires, err := http.ParseTime(header.Get("Expires")); err == nil {
		e.HTTP["cacheExpiry"] = max(expires.UnixMilli(), 0)
	}
	if size > maxMetadata {
		return e, refuse(http.StatusBadRequest, "MetadataTooLarge", "The metadata has %d bytes; the limit is %d.", size, maxMetadata)
	}
	return e, nil
}

func envelopeOf(record *layout.Record) (e envelope) {
	_ = json.Unmarshal([]byte(record.Headers[envelopeHeader]), &e)
	return e
}

// stored returns the headers of a record with this metadata.
func (e envelope) stored() map[string]string {
	text, _ := json.Marshal(e)
	var ascii strings.Builder
	for _, unit := range utf16.Encode([]rune(string(text))) {
		if unit < 0x7f {
			ascii.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&ascii, `\u%04x`, unit)
		}
	}
	return map[string]string{envelopeHeader: ascii.String()}
}

// setHTTPFields and setCustomFields leave out what no header can hold. A Worker can store any text.
func (e envelope) setHTTPFields(header http.Header) {
	for name, field := range httpFields {
		if value, ok := e.HTTP[field].(string); ok && httpguts.ValidHeaderFieldValue(value) {
			header.Set(name, value)
		}
	}
	if millis, ok := e.HTTP["cacheExpiry"].(float64); ok {
		header.Set("Expires", time.UnixMilli(int64(millis)).UTC().Format(http.TimeFormat))
	}
}

func (e envelope) setCustomFields(header http.Header) {
	for name, value := range e.Custom {
		if httpguts.ValidHeaderFieldName(name) {
			// Some clients take the name's case as it comes.
			header[strings.ToLower(metaPrefix+name)] = []string{mime.BEncoding.Encode("utf-8", value)}
		}
	}
}
