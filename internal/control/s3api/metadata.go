package s3api

import (
	"mime"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-workers/hearth/internal/layout"
)

const (
	metaPrefix         = "X-Amz-Meta-"
	storageClassHeader = "X-Amz-Storage-Class"
)

// storageClasses has R2's name for each of S3's.
var storageClasses = map[string]string{"STANDARD": layout.StandardClass, "STANDARD_IA": layout.InfrequentClass}

// withMetadataOf returns earlier metadata, with all that a request's headers give in its place.
func withMetadataOf(header http.Header, m layout.Metadata) layout.Metadata {
	if m.Custom == nil {
		m.Custom = map[string]string{}
	}
	for name, values := range header {
		if custom, isCustom := strings.CutPrefix(name, metaPrefix); isCustom {
			value := strings.Join(values, ",")
			// As at Cloudflare, text that is not ASCII travels in the form of RFC 2047.
			if decoded, err := new(mime.WordDecoder).DecodeHeader(value); err == nil {
				value = decoded
			}
			m.Custom[strings.ToLower(custom)] = value
		}
	}
	m.HTTP.Read(header)
	codings := strings.FieldsFunc(m.HTTP.ContentEncoding, func(c rune) bool { return c == ',' || c == ' ' })
	m.HTTP.ContentEncoding = strings.Join(slices.DeleteFunc(codings, func(coding string) bool { return coding == "aws-chunked" }), ", ")
	m.StorageClass = storageClassOf(header)
	return m
}

// storageClassOf leaves a class that R2 lacks as it was given, for the write to refuse.
func storageClassOf(header http.Header) string {
	given := header.Get(storageClassHeader)
	if class, known := storageClasses[given]; known {
		return class
	}
	return given
}

// writeMetadata leaves out what no header can hold. A Worker can store any text.
func writeMetadata(header http.Header, m layout.Metadata) {
	m.HTTP.Write(header)
	for name, value := range m.Custom {
		if httpguts.ValidHeaderFieldName(name) {
			// Some clients take the name's case as it comes.
			header[strings.ToLower(metaPrefix+name)] = []string{mime.BEncoding.Encode("utf-8", value)}
		}
	}
	if m.StorageClass == layout.InfrequentClass {
		header.Set(storageClassHeader, "STANDARD_IA")
	}
}
