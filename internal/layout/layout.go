// Package layout says where state is kept in the store, and how workerd names it. It does no I/O.
//
// workerd sees one bucket for each group. How it lays that out is no public contract, so all that
// Hearth relies on of it is in this file and objects.go, and docs/contributing/workerd.md names the tests that pin it.
package layout

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// Root is the store's folder for state, with the version of this layout. Below it, by account:
//
//	groups/<group>/   the records of its members, and workerd's index of alarms
//	objects/<class>/  Durable Objects; apart from groups, so that a class can change Workers
//	files/            records of R2 objects and large KV values, by encoded name
//	chunks/, uploads/ their bytes, and multipart uploads that are under way
//	summaries/        what a listing needs to know of each R2 object
//	retired/          records of snapshots and large KV values that have been deleted, for a day
//	ticks/            a record of its cron ticks for each Worker that has had any
//	scratch/          a mark for each copy of a database that an import or an export works on
const Root = "state/1/"

// CertificateFiles is the store's folder for certificates and their keys, all sealed.
const CertificateFiles = "certificates/1/files/"

// UploadedCertificates is the folder in that for those which accounts have given, with a folder for each account.
const UploadedCertificates = "uploaded/"

// NodeLeases is the store's folder for the leases of nodes.
const NodeLeases = "leases/"

// NodeLease is the store's key for one.
func NodeLease(id string) string { return NodeLeases + id + ".json" }

// Folders of the bucket, as workerd names them.
const (
	// BucketRoot has all the others.
	BucketRoot = "v1/"
	// MemberFolder has a record, <instance>.json, for each host of the group. workerd calls those leases.
	MemberFolder = BucketRoot + "nodes/"
	// DeployFolder is for workerd's own way to deploy, which Hearth does not use.
	DeployFolder = BucketRoot + "deploy/"
	// AlarmFolder has <instance>/k<due time in hex ms>/<class>/<object>/<serial> for each pending alarm.
	AlarmFolder = BucketRoot + "alarms/"
	// ObjectFolder has <class>/<object>/ for each Durable Object.
	ObjectFolder = BucketRoot + "do/"
	// FileFolder has R2 objects and large KV values.
	FileFolder = BucketRoot + "services/"
)

var instanceID = regexp.MustCompile(`^[0-9a-z]{1,64}$`)

// IsInstanceID reports whether text could be the name that workerd gives a host.
func IsInstanceID(text string) bool { return instanceID.MatchString(text) }

// LeaderFile is in each object's folder, and names the host that runs the object.
const LeaderFile = "leader.json"

// IsObjectLog reports whether a key of the bucket holds writes to an object.
func IsObjectLog(key string) bool {
	return strings.HasPrefix(key, ObjectFolder) && strings.Contains(key, "/log/")
}

// SnapshotFolder returns the store's folder for the snapshots of an object, given the key of one.
// They are listed newest first. It reports false for any other key.
func (g Group) SnapshotFolder(key string) (folder string, ok bool) {
	object, ok := g.ObjectOf(key)
	folder = g.AccountPrefix + "objects/" + object + "/snapshot/"
	return folder, ok && strings.HasPrefix(key, folder)
}

// RetiredPrefix returns how the keys begin of the retired records that came from an object's
// SnapshotFolder, or from a LargeValuePrefix.
func RetiredPrefix(from string) string {
	return AccountPrefix(AccountOf(from)) + "retired/" + catalog.StableID(from) + "-"
}

// RestoreMark returns the key of an empty value that says when a database was last set back. It is
// among the retired records, so that it is collected with them.
func RestoreMark(folder string) string { return RetiredPrefix(folder) + "restored" }

// ObjectOf returns <class>/<object> for a key of the store that is in the folder of one of the account's objects.
func (g Group) ObjectOf(key string) (object string, ok bool) {
	rest, inAccount := strings.CutPrefix(key, g.AccountPrefix)
	rest, isObject := strings.CutPrefix(rest, "objects/")
	class, rest, _ := strings.Cut(rest, "/")
	id, _, inFolder := strings.Cut(rest, "/")
	return class + "/" + id, inAccount && isObject && inFolder
}

// Alarm is a key of the index of alarms.
type Alarm struct {
	// Instance is the one that will run it, unless another adopts it.
	Instance string
	Due      time.Time
	// Class is the name of the class's folder.
	Class string
	// Object is <class>/<object>.
	Object string
}

// AlarmsFrom is where, in a host's folder of alarms, those that are due from a time on begin.
func AlarmsFrom(due time.Time) string { return "k" + strconv.FormatInt(due.UnixMilli(), 16) }

// ParseAlarm reads a key below a group's folder, or below BucketRoot.
func ParseAlarm(key string) (_ Alarm, ok bool) {
	parts := strings.Split(key, "/")
	if len(parts) < 5 || parts[0] != "alarms" {
		return Alarm{}, false
	}
	millis, err := strconv.ParseInt(strings.TrimPrefix(parts[2], "k"), 16, 64)
	return Alarm{Instance: parts[1], Due: time.UnixMilli(millis), Class: parts[3], Object: parts[3] + "/" + parts[4]}, err == nil
}

// ClassFolder is workerd's name for a class in its bucket.
func ClassFolder(uniqueKey string) string {
	var text []byte
	for _, part := range []string{"workerd cluster namespace v1", "", uniqueKey} {
		text = binary.BigEndian.AppendUint64(text, uint64(len(part)))
		text = append(text, part...)
	}
	sum := sha256.Sum256(text)
	return base64.RawURLEncoding.EncodeToString(sum[:16])
}

// ObjectPrefix is the store's folder for the objects of a class or a Workflow. Each has a folder, named by its ID.
func ObjectPrefix(account, uniqueKey string) string {
	return Root + account + "/objects/" + ClassFolder(uniqueKey) + "/"
}

// AccountPrefix is the store's folder for an account's state.
func AccountPrefix(account string) string { return Root + account + "/" }

// TicksPrefix is the store's folder for the records of an account's cron ticks.
func TicksPrefix(account string) string { return AccountPrefix(account) + "ticks/" }

// TicksKey is the store's key for a Worker's. A later Worker of the same name has another.
func TicksKey(w *catalog.Worker) string {
	return TicksPrefix(w.Key.Account()) + catalog.StableID(string(w.Key), w.Tag) + ".json"
}

// GroupFolder is the name of a Worker's group.
func GroupFolder(worker catalog.WorkerKey) string { return catalog.StableID(string(worker)) }

// Group is where one group's state is in the store.
type Group struct {
	Worker catalog.WorkerKey
	// AccountPrefix and Prefix are the folders of its account and of the group itself.
	AccountPrefix, Prefix string
	// Classes are the folder names of its Durable Object classes, and workflows of those that are Workflows.
	Classes, workflows []string
}

// GroupOf returns the group of a Worker whose classes have these unique keys.
func GroupOf(worker catalog.WorkerKey, uniqueKeys []string) Group {
	g := Group{Worker: worker, AccountPrefix: AccountPrefix(worker.Account())}
	g.Prefix = g.AccountPrefix + "groups/" + GroupFolder(worker) + "/"
	for _, key := range uniqueKeys {
		g.Classes = append(g.Classes, ClassFolder(key))
		if catalog.IsWorkflowKey(key) {
			g.workflows = append(g.workflows, ClassFolder(key))
		}
	}
	return g
}

// IsWorkflowInstance takes <class>/<object>.
func (g Group) IsWorkflowInstance(object string) bool {
	return slices.Contains(g.workflows, path.Dir(object))
}

// StoreKey is the store's key for a member's record or an alarm of the bucket, or for a folder of them.
func (g Group) StoreKey(key string) string { return g.Prefix + strings.TrimPrefix(key, BucketRoot) }

// MemberKey is the store's key for a host's record.
func (g Group) MemberKey(instance string) string {
	return g.StoreKey(MemberFolder) + instance + ".json"
}

// InMemberFolder reports whether a key of the store, or a prefix, is in the folder of the group's records.
func (g Group) InMemberFolder(key string) bool {
	return strings.HasPrefix(key, g.StoreKey(MemberFolder))
}

// InstanceOf undoes MemberKey. It reports false for any other key.
func (g Group) InstanceOf(key string) (instance string, ok bool) {
	instance = strings.TrimSuffix(path.Base(key), ".json")
	return instance, IsInstanceID(instance) && key == g.MemberKey(instance)
}

// PastAll, put after a prefix, sorts after every key of the store that has the prefix.
const PastAll = "~~"
