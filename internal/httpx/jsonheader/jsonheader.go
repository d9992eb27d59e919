// Package jsonheader puts a JSON value into an HTTP header, and takes it out again.
package jsonheader

import (
	"encoding/json"
	"net/url"
)

// Encode returns the value as percent-escaped JSON. The value must be plain data.
func Encode(value any) string {
	text, _ := json.Marshal(value)
	return url.PathEscape(string(text))
}

// Decode undoes Encode, and also JavaScript's encodeURIComponent(JSON.stringify(value)).
func Decode(header string, into any) error {
	text, err := url.PathUnescape(header)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(text), into)
}
