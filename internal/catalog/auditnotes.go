package catalog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// An entry of the audit log has at most so many notes, and so much of each value.
const (
	maxNotes      = 10
	maxNotedValue = 200
)

// auditNotes says what a call has changed, in users' words: the names of rows, and their settings before and after.
type auditNotes struct {
	actor *Actor
	notes []string
}

// audited returns a row's name, and those of its settings that the audit log may show. No secret is among them.
func audited(row any) (name string, settings any) {
	type fields = map[string]any
	switch r := row.(type) {
	case *Account:
		return r.Name, struct {
			Quota
			Suspended bool `json:"suspended"`
		}{r.Quota, r.Suspended}
	case *Worker:
		if !r.Key.IsBuiltIn() {
			return r.Key.Name(), fields{"routes": r.Routes, "domains": r.Domains, "subdomain": r.Subdomain, "suspended": r.Suspended}
		}
	case *Resource:
		if q := r.Queue; q != nil {
			return r.Name, fields{"name": r.Name, "paused": q.Paused, "delay": q.Delay, "retention": q.KeepsFor()}
		}
		if r.Kind != KindClass && r.Kind != KindTerms {
			return r.Name, fields{"name": r.Name}
		}
	case *Namespace:
		return r.Name, fields{"name": r.Name, "trusted": r.Trusted}
	case *Room:
		return r.Name, r.RoomSettings
	case *Zone:
		return r.Name, nil
	case *Hostname:
		return r.Name, nil
	case *StoredToken:
		return r.Name, nil
	}
	return "", nil
}

// noteChange is called before a row is written. after is nil for a removal.
func noteChange[T any](tx *Tx, t *Table[T], key string, after *T) {
	if tx.audit == nil || len(tx.audit.notes) > maxNotes {
		return
	}
	before := t.Get(key)
	if before == nil && after == nil {
		return
	}
	name, settings := audited(cmp.Or(after, before))
	if !slices.Contains(strings.Split(tx.audit.actor.Path, "/"), name) {
		tx.audit.add(name)
	}
	if before != nil && after != nil {
		_, earlier := audited(before)
		tx.audit.addDifferences(fieldsOf(earlier), fieldsOf(settings))
	}
}

func fieldsOf(settings any) (fields map[string]json.RawMessage) {
	text, _ := json.Marshal(settings)
	_ = json.Unmarshal(text, &fields)
	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool { return string(value) == "null" || string(value) == "[]" })
	return fields
}

func (a *auditNotes) addDifferences(before, after map[string]json.RawMessage) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(names)
	for _, name := range names {
		a.addDifference(name, before[name], after[name])
	}
}

func (a *auditNotes) addDifference(name string, before, after json.RawMessage) {
	earlier := itemsOf(before)
	later := itemsOf(after)
	switch {
	case string(before) == string(after):
	case earlier != nil || later != nil:
		a.addItems(name+": removed ", earlier, later)
		a.addItems(name+": added ", later, earlier)
	case max(len(before), len(after)) > maxNotedValue:
		a.add(name + ": changed")
	default:
		a.add(fmt.Sprintf("%s: %s → %s", name, cmp.Or(string(before), "none"), cmp.Or(string(after), "none")))
	}
}

// itemsOf returns nil for a value that is no list.
func itemsOf(value json.RawMessage) (items []string) {
	var list []json.RawMessage
	_ = json.Unmarshal(value, &list)
	for _, item := range list {
		items = append(items, string(item))
	}
	return items
}

// addItems notes those of some items that are not among others.
func (a *auditNotes) addItems(label string, items, others []string) {
	for _, item := range items {
		if len(a.notes) <= maxNotes && !slices.Contains(others, item) {
			a.add(fmt.Sprintf("%s%.*s", label, maxNotedValue, item))
		}
	}
}

func (a *auditNotes) add(note string) {
	if note != "" && !slices.Contains(a.notes, note) {
		a.notes = append(a.notes, note)
	}
}

// encodeActor returns the actor with the notes in its Detail, or nil if the change is nobody's.
func (a *auditNotes) encodeActor() json.RawMessage {
	if a == nil {
		return nil
	}
	actor := *a.actor
	notes := slices.DeleteFunc(a.notes, func(note string) bool { return slices.Contains(strings.Fields(actor.Detail), note) })
	if len(notes) > maxNotes {
		notes = append(notes[:maxNotes], "and more")
	}
	if actor.Detail != "" {
		notes = slices.Insert(notes, 0, actor.Detail)
	}
	actor.Detail = strings.Join(notes, "; ")
	encoded, _ := json.Marshal(actor)
	return encoded
}
