// Package s3front is what Hearth's two S3 servers have in common: the gateway, which hosts use, and R2's S3 API.
// It reads S3's conditions and ranges, and writes its errors, objects and listings.
package s3front

import (
	"encoding/xml"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/state/values"
)

const namespace = "http://s3.amazonaws.com/doc/2006-03-01/"

// WriteXML answers with a document.
func WriteXML(w http.ResponseWriter, status int, root string, value any) {
	var text strings.Builder
	text.WriteString(xml.Header)
	start := xml.StartElement{Name: xml.Name{Local: root}}
	if status == http.StatusOK {
		start.Name.Space = namespace
	}
	_ = xml.NewEncoder(&text).EncodeElement(value, start)
	w.Header().Set("Content-Type", "application/xml")
	w.Header().Set("Content-Length", strconv.Itoa(text.Len()))
	w.WriteHeader(status)
	_, _ = w.Write([]byte(text.String()))
}

// WriteFailure answers with an error.
func WriteFailure(w http.ResponseWriter, failure *values.Failure) {
	WriteXML(w, failure.Status, "Error", failure)
}

// Timestamp is a time as S3 writes it in XML.
func Timestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }
