package layout

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"golang.org/x/net/http/httpguts"
)

// metadataHeader is the entry of Record.Headers that has an R2 object's Metadata, as JSON.
const metadataHeader = "X-Amz-Meta-Workerd-R2"

// R2's storage classes. They are kept and shown, and every object is stored alike.
const (
	StandardClass   = "Standard"
	InfrequentClass = "InfrequentAccess"
)

// Metadata is what an R2 object has besides its bytes.
type Metadata struct {
	Custom map[string]string `json:"custom,omitempty"`
	HTTP   HTTPFields        `json:"http"`
	// Checksums has those that its writer gave, in hex, under the names sha1, sha256, sha384 and sha512.
	Checksums    map[string]string `json:"checksums,omitempty"`
	StorageClass string            `json:"storageClass,omitempty"`
}

// HTTPFields are the headers that an R2 object is served with. Their names are those of the R2 binding.
type HTTPFields struct {
	ContentType        string `json:"contentType,omitempty"`
	ContentLanguage    string `json:"contentLanguage,omitempty"`
	ContentDisposition string `json:"contentDisposition,omitempty"`
	ContentEncoding    string `json:"contentEncoding,omitempty"`
	CacheControl       string `json:"cacheControl,omitempty"`
	// CacheExpiry is in Unix milliseconds.
	CacheExpiry *int64 `json:"cacheExpiry,omitempty"`
}

// Metadata returns that of an R2 object.
func (r *Record) Metadata() (m Metadata) {
	_ = json.Unmarshal([]byte(r.Headers[metadataHeader]), &m)
	m.StorageClass = cmp.Or(m.StorageClass, StandardClass)
	return m
}

// Headers returns those of a Record that has the metadata.
func (m Metadata) Headers() map[string]string {
	text, _ := json.Marshal(m)
	return map[string]string{metadataHeader: string(text)}
}

// Size counts the names and values that a user gave, as R2 does.
func (m Metadata) Size() (size int) {
	for name, value := range m.Custom {
		size += serializedSize(name) + serializedSize(value)
	}
	return size
}

// serializedSize is that of a string in V8: a byte for each character, or two if any is beyond Latin-1.
func serializedSize(text string) int {
	units := len(utf16.Encode([]rune(text)))
	if strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxLatin1 }) {
		return 2 * units
	}
	return units
}

// byHeader leaves out CacheExpiry, which is no text.
func (f *HTTPFields) byHeader() map[string]*string {
	return map[string]*string{
		"Content-Type":        &f.ContentType,
		"Content-Language":    &f.ContentLanguage,
		"Content-Disposition": &f.ContentDisposition,
		"Content-Encoding":    &f.ContentEncoding,
		"Cache-Control":       &f.CacheControl,
	}
}

// Size counts the bytes of the values.
func (f HTTPFields) Size() (size int) {
	for _, value := range f.byHeader() {
		size += len(*value)
	}
	return size
}

// Read takes over the fields that a request has headers for, and leaves the others as they are.
func (f *HTTPFields) Read(header http.Header) {
	for name, value := range f.byHeader() {
		*value = cmp.Or(strings.Join(header[name], ","), *value)
	}
	if expires, err := http.ParseTime(header.Get("Expires")); err == nil {
		f.CacheExpiry = new(max(expires.UnixMilli(), 0))
	}
}

// Write leaves out what no header can hold. A Worker can store any text.
func (f HTTPFields) Write(header http.Header) {
	for name, value := range f.byHeader() {
		if *value != "" && httpguts.ValidHeaderFieldValue(*value) {
			header.Set(name, *value)
		}
	}
	if f.CacheExpiry != nil {
		header.Set("Expires", time.UnixMilli(*f.CacheExpiry).UTC().Format(http.TimeFormat))
	}
}
