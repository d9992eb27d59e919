package layout

import (
	"encoding/hex"
	"strings"
)

// A file's name may hold any bytes, and "a" may stand beside "a/b". Encoded, it suits a
// directory and any S3 server, sorts as it did, and keeps its prefixes.
const (
	// NameEnd follows a whole name, so that no name is also the folder of another.
	NameEnd = "!"
	// maxNamePart is the most bytes between two slashes.
	maxNamePart = 200
	// A byte that is no digit or letter is written in hex after one of these. They sort before
	// the digits, before the capitals, before the small letters, and after them all.
	escapes = "-=_~"
)

// EncodeName encodes a file's name, or the beginning of one.
func EncodeName(name string) string {
	var flat []byte
	for _, c := range []byte(name) {
		if isAlphanumeric(c) {
			flat = append(flat, c)
			continue
		}
		flat = append(flat, escapeFor(c))
		flat = hex.AppendEncode(flat, []byte{c})
	}
	var out strings.Builder
	for ; len(flat) >= maxNamePart; flat = flat[maxNamePart:] {
		out.Write(flat[:maxNamePart])
		out.WriteByte('/')
	}
	out.Write(flat)
	return out.String()
}

// EncodeDelimiter returns what stands in encoded names where they have a listing's delimiter, and nowhere else.
// It is empty if there is no such text.
func EncodeDelimiter(delimiter string) string {
	encoded := EncodeName(delimiter)
	// A digit or a letter could be part of another byte's escape.
	if delimiter == "" || isAlphanumeric(delimiter[0]) || strings.Contains(encoded, "/") {
		return ""
	}
	return encoded
}

func isAlphanumeric(c byte) bool {
	return c >= '0' && c <= '9' || c >= 'A' && c <= 'Z' || c >= 'a' && c <= 'z'
}

func escapeFor(c byte) byte {
	switch {
	case c < '0':
		return escapes[0]
	case c < 'A':
		return escapes[1]
	case c < 'a':
		return escapes[2]
	}
	return escapes[3]
}

// DecodeName returns the name of the file at a key below an account's "files/".
func DecodeName(encoded string) string {
	flat := strings.ReplaceAll(strings.TrimSuffix(encoded, NameEnd), "/", "")
	var name []byte
	for i := 0; i < len(flat); i++ {
		if strings.IndexByte(escapes, flat[i]) < 0 || i+2 >= len(flat) {
			name = append(name, flat[i])
			continue
		}
		name, _ = hex.AppendDecode(name, []byte(flat[i+1:i+3]))
		i += 2
	}
	return string(name)
}

// FilePrefix is the store's prefix for an account's files whose names begin with prefix.
func FilePrefix(account, prefix string) string {
	return Root + account + "/files/" + EncodeName(prefix)
}
