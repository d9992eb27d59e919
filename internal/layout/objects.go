package layout

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// An object's folder has a LeaderFile and the object's log. Each instance that opens the object begins
// a session, with a snapshot of what it found, if that was anything. It then adds a batch of frames for
// each commit, and now and then another snapshot. The object is the newest snapshot of its last
// session, and the batches after that.

// creationMarks is a folder that Hearth adds to the folder of a Workflow's instance. The name of its file is when
// the instance was first opened. The log cannot tell that, as its earlier files go when a snapshot replaces them.
const creationMarks = "created/"

// CreationMark returns the store's key for a mark, given that of the object's LeaderFile.
func CreationMark(leaderKey string, now time.Time) string {
	return strings.TrimSuffix(leaderKey, LeaderFile) + creationMarks + strconv.FormatInt(now.UnixMicro(), 10)
}

// ParseCreationMark takes a key below an object's folder. It reports false for any other than a mark.
func ParseCreationMark(name string) (_ time.Time, ok bool) {
	digits, isMark := strings.CutPrefix(name, creationMarks)
	micros, err := strconv.ParseInt(digits, 10, 64)
	return time.UnixMicro(micros), isMark && err == nil
}

// Leader is a LeaderFile.
type Leader struct {
	// Node is the host that runs the object, if any.
	Node string `json:"node"`
	// Epoch rises with each claim to the object, after which the host before can commit nothing.
	Epoch uint32 `json:"epoch"`
	// From is the last session. It has the number of the epoch that began it.
	From uint32 `json:"from"`
}

// Position is a place in an object's log. The zero Position is before its first write.
type Position struct{ Session, Frame uint32 }

// Compare orders positions by time.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Session, other.Session), cmp.Compare(p.Frame, other.Frame))
}

// LogFile is a batch or a snapshot. With it, the log reaches its Position.
type LogFile struct {
	Position
	Snapshot bool
}

// The folders for those, in an object's. Each has a folder for each session, the newest first.
const (
	Batches   = "log/"
	Snapshots = "snapshot/"
)

// SessionFolder is the file's, below its object's. Batches are listed oldest first, and snapshots newest first.
func (f LogFile) SessionFolder() string {
	if f.Snapshot {
		return Snapshots + descending(f.Session) + "/"
	}
	return Batches + descending(f.Session) + "/"
}

// Name is the file's key, below its object's folder.
func (f LogFile) Name() string {
	if f.Snapshot {
		return f.SessionFolder() + descending(f.Frame)
	}
	return f.SessionFolder() + ascending(f.Frame)
}

// ParseLogFile undoes Name. It reports false for any other.
func ParseLogFile(name string) (f LogFile, ok bool) {
	parts := strings.Split(name, "/")
	if len(parts) != 3 || parts[1] == "" || parts[2] == "" {
		return f, false
	}
	f.Snapshot = parts[0]+"/" == Snapshots
	frameDigits := parts[2][1:]
	if f.Snapshot {
		frameDigits = complement(frameDigits)
	}
	session, _ := strconv.ParseUint(complement(parts[1][1:]), 16, 32)
	frame, _ := strconv.ParseUint(frameDigits, 16, 32)
	f.Position = Position{Session: uint32(session), Frame: uint32(frame)}
	return f, f.Name() == name
}

// ascending and descending write a number in hex, after a letter for its length, so that names sort by it.
func ascending(number uint32) string {
	digits := strconv.FormatUint(uint64(number), 16)
	return fmt.Sprintf("%c%s", 'a'+len(digits)-1, digits)
}

func descending(number uint32) string {
	digits := strconv.FormatUint(uint64(number), 16)
	return fmt.Sprintf("%c%s", 'z'-len(digits)+1, complement(digits))
}

func complement(digits string) string {
	const all = "0123456789abcdef"
	return strings.Map(func(digit rune) rune { return rune(all[15-max(strings.IndexRune(all, digit), 0)]) }, digits)
}

// EmptiesObject reports whether a batch of this size is that of deleteAll(). Such a batch has no page, and any page makes one larger.
func EmptiesObject(batchSize int64) bool { return batchSize >= 0 && batchSize <= 64 }

// NamedObjectID is what idFromName gives in the class with this unique key.
func NamedObjectID(uniqueKey, name string) string {
	key := sha256.Sum256([]byte(uniqueKey))
	half := func(text []byte) []byte {
		mac := hmac.New(sha256.New, key[:])
		mac.Write(text)
		return mac.Sum(nil)[:16]
	}
	first := half([]byte(name))
	return hex.EncodeToString(first) + hex.EncodeToString(half(first))
}

// DatabasePrefix is the store's folder for an account's D1 databases.
func DatabasePrefix(account string) string { return ObjectPrefix(account, catalog.DatabaseClass.ID) }

// DatabaseFolder is that of a D1 database, given its ID, or of a scratch copy of one, given its name.
func DatabaseFolder(account, name string) string {
	return DatabasePrefix(account) + NamedObjectID(catalog.DatabaseClass.ID, name) + "/"
}

// AccountOf returns the account that a key below Root belongs to.
func AccountOf(key string) string {
	account, _, _ := strings.Cut(strings.TrimPrefix(key, Root), "/")
	return account
}

// ScratchMarker is the key that marks the database in a folder as a scratch copy.
func ScratchMarker(databaseFolder string) string {
	return AccountPrefix(AccountOf(databaseFolder)) + "scratch/" + path.Base(databaseFolder)
}

// NamespaceFolder is the store's folder for the object of a KV namespace.
func NamespaceFolder(account, id string) string {
	return ObjectPrefix(account, catalog.KVClass.ID) + NamedObjectID(catalog.KVClass.ID, id) + "/"
}

// LargeValuePrefix is the store's prefix for a KV namespace's large values, given its object's ID.
func LargeValuePrefix(account, object string) string { return FilePrefix(account, "kv/"+object+"/") }

// BucketPrefix is the store's prefix for an R2 bucket's objects.
func BucketPrefix(account, id string) string { return FilePrefix(account, "r2/"+id+"/") }

// SplitObjectKey divides a key of the store into its object's folder and the rest. It reports false if it is in none.
func SplitObjectKey(key string) (folder, name string, ok bool) {
	rest, isState := strings.CutPrefix(key, Root)
	parts := strings.SplitN(rest, "/", 5)
	if !isState || len(parts) < 5 || parts[1] != "objects" {
		return "", "", false
	}
	return strings.TrimSuffix(key, parts[4]), parts[4], true
}
