package e2e

// These tests pin what Hearth assumes of workerd, where no other test would fail for that reason
// alone. docs/contributing/workerd.md has the whole list.

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/dir"
)

// bucketKeys returns the store's key for each key that workerd has written for leases, alarms and objects.
func bucketKeys(t *testing.T, s store.Store) map[string]string {
	keys := map[string]string{}
	for entry, err := range store.All(t.Context(), s, layout.Root) {
		must(t, err)
		// After the account come the area and, for a group, its folder.
		parts := strings.Split(strings.TrimPrefix(entry.Key, layout.Root), "/")
		switch parts[1] {
		case "groups":
			keys[layout.BucketRoot+strings.Join(parts[3:], "/")] = entry.Key
		case "objects":
			keys[layout.ObjectFolder+strings.Join(parts[2:], "/")] = entry.Key
		}
	}
	return keys
}

func TestWorkerdLaysOutItsBucketAsAssumed(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	deployCounters(c, "counters", true)
	n.Expect("counters/a/add/1", "1")
	armedAfter := time.Now()
	n.Expect("counters/a/arm/3600000", "armed")
	armedBefore := time.Now()

	s, err := dir.Open(c.Store)
	must(t, err)
	keys := bucketKeys(t, s)
	find := func(what string, matches func(string) bool) string {
		for key := range keys {
			if matches(key) {
				return key
			}
		}
		t.Fatalf("there is no %s among %v", what, keys)
		return ""
	}
	read := func(key string) []byte {
		value, _, err := s.Get(t.Context(), keys[key])
		must(t, err)
		return value
	}
	var lease struct {
		Address string
		Expires int64 `json:"expires_ms"`
	}
	leaseKey := find("record", func(key string) bool { return strings.HasPrefix(key, layout.MemberFolder) })
	must(t, json.Unmarshal(read(leaseKey), &lease))
	equal(t, "the record has the address that it was given", strings.HasSuffix(lease.Address, fmt.Sprint(":", workerd.MembersPort)), true)
	equal(t, "the record has not run out", lease.Expires > time.Now().UnixMilli(), true)

	alarmKey := find("alarm", func(key string) bool { return strings.HasPrefix(key, layout.AlarmFolder) })
	alarm, ok := layout.ParseAlarm(strings.TrimPrefix(alarmKey, layout.BucketRoot))
	equal(t, alarmKey+" can be read", ok, true)
	equal(t, "the alarm's instance", layout.MemberFolder+alarm.Instance+".json", leaseKey)
	armed := alarm.Due.Add(-time.Hour)
	equal(t, "the alarm's time", armed.After(armedAfter.Add(-time.Second)) && !armed.After(armedBefore), true)

	leaderKey := find("leader", func(key string) bool { return strings.HasSuffix(key, "/"+layout.LeaderFile) })
	contains(t, leaderKey, layout.ObjectFolder+alarm.Class+"/")
	contains(t, string(read(leaderKey)), alarm.Instance)
	find("log", layout.IsObjectLog)

	n.Stop()
	must(t, json.Unmarshal(read(leaseKey), &lease))
	equal(t, "the lease's expiry after a clean stop", lease.Expires, 0)
}
