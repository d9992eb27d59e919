package layout

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
)

// A listing of R2 objects needs each one's size, ETag and time, which are in its record. So that it
// need not read those, each has a summary: an empty value whose key says all that. A summary names
// the tag of the record that it describes, so one that is missing or out of date only costs a read.

// Summary is what a listing says of a file.
type Summary struct {
	Size     int64
	ETag     string
	Modified time.Time
}

// SummaryPrefix returns how the keys of a file's summaries begin, given the store's key for its record.
func SummaryPrefix(fileKey string) string {
	return strings.Replace(fileKey, "/files/", "/summaries/", 1)
}

// SummaryID returns how the key begins of the summary for the record that has this tag.
func SummaryID(fileKey, tag string) string {
	return fmt.Sprintf("%s%016x", SummaryPrefix(fileKey), xxh3.HashString(strings.Trim(tag, `"`)))
}

// SummaryKey is the store's key for the summary of a record.
func SummaryKey(fileKey, tag string, r *Record) string {
	return fmt.Sprintf("%s.%d.%s.%d", SummaryID(fileKey, tag), r.Size, strings.Trim(r.ETag, `"`), r.Modified.UnixMilli())
}

// ParseSummary undoes SummaryKey. It reports false for any other key.
func ParseSummary(key string) (id string, _ Summary, ok bool) {
	file, rest, _ := strings.Cut(key, NameEnd)
	fields := strings.Split(rest, ".")
	if len(fields) != 4 {
		return "", Summary{}, false
	}
	size, badSize := strconv.ParseInt(fields[1], 10, 64)
	millis, badTime := strconv.ParseInt(fields[3], 10, 64)
	summary := Summary{Size: size, ETag: `"` + fields[2] + `"`, Modified: time.UnixMilli(millis).UTC()}
	return file + NameEnd + fields[0], summary, badSize == nil && badTime == nil
}
