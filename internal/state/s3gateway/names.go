package s3gateway

import (
	"io/fs"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/layout"
)

// area is a folder of the bucket, and where in the store it is.
type area struct {
	bucketPrefix, storePrefix string
	// files is set where names are the users' own, and values have metadata.
	files bool
}

// findArea returns the area of a key or a prefix. It reports false if that is not the group's to use.
func findArea(group layout.Group, key string) (_ area, allowed bool) {
	if strings.HasPrefix(key, layout.FileFolder) {
		a := area{bucketPrefix: layout.FileFolder, storePrefix: group.AccountPrefix + "files/", files: true}
		return a, group.Worker.IsStorage()
	}
	if !fs.ValidPath(strings.TrimSuffix(key, "/")) || strings.Contains(key, "/.") {
		return area{}, false
	}
	if rest, ok := strings.CutPrefix(key, layout.ObjectFolder); ok {
		class, _, inClass := strings.Cut(rest, "/")
		a := area{bucketPrefix: layout.ObjectFolder, storePrefix: group.AccountPrefix + "objects/"}
		return a, inClass && slices.Contains(group.Classes, class)
	}
	a := area{bucketPrefix: layout.BucketRoot, storePrefix: group.Prefix}
	return a, strings.HasPrefix(key, layout.BucketRoot) && key+"/" != layout.FileFolder
}

// prefix is the store's prefix for one of the bucket.
func (a area) prefix(prefix string) string {
	rest := prefix[len(a.bucketPrefix):]
	if a.files {
		rest = layout.EncodeName(rest)
	}
	return a.storePrefix + rest
}

// key is the store's key for one of the bucket.
func (a area) key(key string) string {
	if a.files {
		return a.prefix(key) + layout.NameEnd
	}
	return a.prefix(key)
}

// name is the bucket's key for one of the store.
func (a area) name(stored string) string {
	rest := stored[len(a.storePrefix):]
	if a.files {
		rest = layout.DecodeName(rest)
	}
	return a.bucketPrefix + rest
}

// isListed hides the alarms of classes that the instance does not have, which it would try to adopt for ever.
func isListed(group layout.Group, key string) bool {
	alarm, isAlarm := layout.ParseAlarm(strings.TrimPrefix(key, layout.BucketRoot))
	return !isAlarm || slices.Contains(group.Classes, alarm.Class)
}
