package layout

import "strings"

// Kind says what a key of a group's is for, and so what an operation on it means.
type Kind uint8

const (
	// Value is any key that only the store cares about.
	Value Kind = iota
	// Member is a member's record, or any other key or prefix in the folder of those.
	Member
	// Lookup is an object's LeaderFile. Reading it is the first step of opening the object.
	Lookup
	// Log is any other file of an object.
	Log
	// PendingAlarm is an entry of the index of alarms, and AlarmList the prefix of all of one member's.
	PendingAlarm
	AlarmList
)

// Key is a key or a prefix of the store, as a group uses it.
type Key struct {
	Kind Kind
	// Instance is set for a member's record, and for an AlarmList.
	Instance string
	// Object is set for a Lookup and a Log. It is <class>/<object>.
	Object string
	Alarm  Alarm
}

// Parse says what a key or a prefix of the store is to the group.
func (g Group) Parse(key string) Key {
	if object, isObject := g.ObjectOf(key); isObject {
		if strings.HasSuffix(key, "/"+LeaderFile) {
			return Key{Kind: Lookup, Object: object}
		}
		return Key{Kind: Log, Object: object}
	}
	if instance, isRecord := g.InstanceOf(key); isRecord {
		return Key{Kind: Member, Instance: instance}
	}
	if g.InMemberFolder(key) {
		return Key{Kind: Member}
	}
	rest, inGroup := strings.CutPrefix(key, g.Prefix)
	if alarm, isAlarm := ParseAlarm(rest); inGroup && isAlarm {
		return Key{Kind: PendingAlarm, Alarm: alarm}
	}
	if instance := strings.TrimSuffix(strings.TrimPrefix(rest, "alarms/"), "/"); IsInstanceID(instance) && key == g.AlarmsOf(instance) {
		return Key{Kind: AlarmList, Instance: instance}
	}
	return Key{Kind: Value}
}

// AlarmsOf is the store's prefix for a member's alarms.
func (g Group) AlarmsOf(instance string) string { return g.StoreKey(AlarmFolder) + instance + "/" }
