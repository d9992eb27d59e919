// Package s3gateway is the store as an instance sees it: the small part of S3 that
// workerd's cluster mode uses, confined to what belongs to the instance's group.
// Seeing that traffic, it can also tell when alarms are due, and fence a process
// that has died.
package s3gateway

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"io/fs"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// Root is the store's folder for state, with the version of this layout. Below it, by account:
//
//	groups/<group>/   workerd's leases and its index of alarms
//	objects/<class>/  Durable Objects; apart from groups, so that a class can change Workers
//	files/            records of R2 objects and large KV values, by encoded name
//	chunks/, uploads/ their bytes, and multipart uploads that are under way
const Root = "state/1/"

// Group is one workerd cluster.
type Group struct {
	Worker catalog.WorkerKey
	// Classes are the unique keys of its Durable Object classes.
	Classes []string
}

// ClassFolder is workerd's name for a class in its bucket.
func ClassFolder(uniqueKey string) string {
	var text []byte
	for _, part := range []string{"workerd cluster namespace v1", "", uniqueKey} {
		text = append(binary.BigEndian.AppendUint64(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return base64.RawURLEncoding.EncodeToString(sum[:16])
}

// GroupFolder is the name of a Worker's group.
func GroupFolder(worker catalog.WorkerKey) string { return catalog.StableID(string(worker)) }

// layout maps a group's keys to the store's.
type layout struct {
	account, group string // folders
	classes        []string
	files          bool
}

func (g Group) layout() layout {
	l := layout{account: Root + g.Worker.Account() + "/", files: g.Worker.IsStorage()}
	l.group = l.account + "groups/" + GroupFolder(g.Worker) + "/"
	for _, class := range g.Classes {
		l.classes = append(l.classes, ClassFolder(class))
	}
	return l
}

// area is a part of the bucket, and where in the store it is.
type area struct {
	from, to string
	// file is set where names are the users' own, and values have metadata.
	file bool
}

// find returns the area of a key or a prefix, if that is the group's to use.
func (l layout) find(key string) (area, bool) {
	if strings.HasPrefix(key, "v1/services/") {
		return area{"v1/services/", l.account + "files/", true}, l.files
	}
	if !fs.ValidPath(strings.TrimSuffix(key, "/")) || strings.Contains(key, "/.") {
		return area{}, false
	}
	if rest, ok := strings.CutPrefix(key, "v1/do/"); ok {
		class, _, more := strings.Cut(rest, "/")
		return area{from: "v1/do/", to: l.account + "objects/"}, more && slices.Contains(l.classes, class)
	}
	return area{from: "v1/", to: l.group}, strings.HasPrefix(key, "v1/") && key != "v1/services"
}

func (a area) prefix(prefix string) string {
	if a.file {
		return a.to + encodeName(prefix[len(a.from):])
	}
	return a.to + prefix[len(a.from):]
}

func (a area) key(key string) string {
	if a.file {
		return a.prefix(key) + nameEnd
	}
	return a.prefix(key)
}

func (a area) name(stored string) string {
	if a.file {
		return a.from + decodeName(stored[len(a.to):])
	}
	return a.from + stored[len(a.to):]
}

// A name may hold any bytes, and "a" may stand beside "a/b". Encoded, it suits a
// directory and any S3 server, sorts as it did, and keeps its prefixes.
const (
	nameEnd  = "!"
	namePart = 200
	// escapes has, for each run of other bytes, a character that sorts in its place.
	escapes = "-=_~"
)

func encodeName(name string) string {
	var flat []byte
	for _, c := range []byte(name) {
		run := 0
		for _, first := range []byte("0Aa") {
			if c >= first {
				run++
			}
		}
		if c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z' {
			flat = append(flat, c)
		} else {
			flat = hex.AppendEncode(append(flat, escapes[run]), []byte{c})
		}
	}
	var out strings.Builder
	for ; len(flat) >= namePart; flat = flat[namePart:] {
		out.WriteString(string(flat[:namePart]) + "/")
	}
	return out.String() + string(flat)
}

func decodeName(encoded string) string {
	flat, name := strings.ReplaceAll(strings.TrimSuffix(encoded, nameEnd), "/", ""), []byte{}
	for i := 0; i < len(flat); i++ {
		if strings.IndexByte(escapes, flat[i]) < 0 || i+2 >= len(flat) {
			name = append(name, flat[i])
		} else {
			name, _ = hex.AppendDecode(name, []byte(flat[i+1:i+3]))
			i += 2
		}
	}
	return string(name)
}

// FilePrefix is the store's prefix for an account's files whose names begin with prefix.
func FilePrefix(account, prefix string) string {
	return Root + account + "/files/" + encodeName(prefix)
}

// FileName is the name of the file at a key below "files/".
func FileName(below string) string { return decodeName(below) }
