package s3gateway

import (
	"io/fs"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/state/values"

	"github.com/hearth-workers/hearth/internal/layout"
)

// findArea returns the area of a key or a prefix. It reports false if that is not the group's to use.
func findArea(group layout.Group, key string) (_ values.Area, allowed bool) {
	if strings.HasPrefix(key, layout.FileFolder) {
		a := values.Area{Shown: layout.FileFolder, Folder: group.AccountPrefix + "files/", IsFiles: true}
		return a, group.Worker.IsStorage()
	}
	if !fs.ValidPath(strings.TrimSuffix(key, "/")) || strings.Contains(key, "/.") {
		return values.Area{}, false
	}
	if rest, ok := strings.CutPrefix(key, layout.ObjectFolder); ok {
		class, _, inClass := strings.Cut(rest, "/")
		a := values.Area{Shown: layout.ObjectFolder, Folder: group.AccountPrefix + "objects/"}
		return a, inClass && slices.Contains(group.Classes, class)
	}
	a := values.Area{Shown: layout.BucketRoot, Folder: group.Prefix}
	return a, strings.HasPrefix(key, layout.BucketRoot) && key+"/" != layout.FileFolder
}

// isForeignAlarm reports whether a key is an alarm of a class that the host does not have. It would try to adopt that for ever.
func (b *Bucket) isForeignAlarm(key string) bool {
	alarm, isAlarm := layout.ParseAlarm(strings.TrimPrefix(key, layout.BucketRoot))
	return isAlarm && !slices.Contains(b.group.Classes, alarm.Class)
}
