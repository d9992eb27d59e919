// Package nested rebuilds a JSON value that a client has flattened into form fields. Cloudflare's
// SDKs do that in two ways:
//
//	metadata[bindings][][name]   the one for JavaScript
//	metadata.bindings.0.name     the one for Go
//
// A field's value is text, so numbers and booleans have lost their types.
package nested

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	// MaxDepth bounds the steps in a field's name, and MaxSteps those of all fields together.
	MaxDepth = 32
	MaxSteps = 50_000
)

// step leads into an object by a key, or into a list.
type step struct {
	key    string
	inList bool
	// index is -1 if the name does not say which item of the list it means.
	index int
}

// Value is a JSON value being built. The zero Value has no fields yet.
type Value struct {
	// Convert, if it is set, gives a field's text its type. It gets the object keys on the way to the field.
	Convert func(keys []string, text string) any

	root  node
	steps int
}

// node has one of its fields set, or none while it is new.
type node struct {
	leaf    any
	members map[string]*node
	items   []*node
}

// Within reports whether a field's name is root, followed by steps.
func Within(name, root string) bool {
	rest, ok := strings.CutPrefix(name, root)
	return ok && (strings.HasPrefix(rest, "[") || strings.HasPrefix(rest, "."))
}

// parseSteps reads what follows the first word of a field's name.
func parseSteps(name string) (steps []step, err error) {
	start := strings.IndexAny(name, "[.")
	if start < 0 {
		return nil, fmt.Errorf("the form field %.200q names no member", name)
	}
	dotted := name[start] == '.'
	path := name[start+1:]
	separator := "."
	if !dotted {
		var closed bool
		if path, closed = strings.CutSuffix(path, "]"); !closed {
			return nil, fmt.Errorf("the form field %.200q lacks a closing bracket", name)
		}
		separator = "]["
	}
	for _, word := range strings.SplitN(path, separator, MaxDepth+1) {
		index, err := strconv.ParseUint(word, 10, 31)
		switch {
		case dotted && err == nil:
			steps = append(steps, step{inList: true, index: int(index)})
		case !dotted && word == "":
			steps = append(steps, step{inList: true, index: -1})
		default:
			steps = append(steps, step{key: word})
		}
	}
	if len(steps) > MaxDepth {
		return nil, fmt.Errorf("the form field %.200q is nested more than %d deep", name, MaxDepth)
	}
	return steps, nil
}

// Add takes one field. Fields must come in the form's order.
func (v *Value) Add(name, text string) error {
	steps, err := parseSteps(name)
	if err != nil {
		return err
	}
	v.steps += len(steps)
	if v.steps > MaxSteps {
		return errors.New("the form has too many nested fields. Send the value as JSON, in one field")
	}
	at := &v.root
	var keys []string
	for i, s := range steps {
		if at = at.enter(s, steps[i+1:]); at == nil {
			break
		}
		if !s.inList {
			keys = append(keys, s.key)
		}
	}
	if at == nil || !at.isNew() {
		return fmt.Errorf("the form field %.200q does not fit with those before it", name)
	}
	at.leaf = text
	if v.Convert != nil {
		at.leaf = v.Convert(keys, text)
	}
	return nil
}

func (n *node) isNew() bool { return n.leaf == nil && n.members == nil && n.items == nil }

// enter returns the child for a step, which it makes if need be. It returns nil if the node is of another kind.
func (n *node) enter(s step, rest []step) *node {
	if !s.inList {
		if n.isNew() {
			n.members = map[string]*node{}
		}
		if n.members != nil && n.members[s.key] == nil {
			n.members[s.key] = new(node)
		}
		return n.members[s.key]
	}
	if !n.isNew() && n.items == nil || s.index > len(n.items) {
		return nil
	}
	index := s.index
	if index < 0 {
		// Nothing marks where an item ends, but that a field comes which it has already.
		index = len(n.items)
		if index > 0 && n.items[index-1].hasRoomFor(rest) {
			index--
		}
	}
	if index == len(n.items) {
		n.items = append(n.items, new(node))
	}
	return n.items[index]
}

func (n *node) hasRoomFor(steps []step) bool {
	switch {
	case len(steps) == 0:
		return false
	case steps[0].inList:
		return n.items != nil
	case n.members == nil:
		return false
	}
	member := n.members[steps[0].key]
	return member == nil || member.hasRoomFor(steps[1:])
}

// JSON returns the value, or nil if no field was added.
func (v *Value) JSON() json.RawMessage {
	if v.root.isNew() {
		return nil
	}
	text, _ := json.Marshal(v.root.plain())
	return text
}

func (n *node) plain() any {
	switch {
	case n.members != nil:
		object := make(map[string]any, len(n.members))
		for key, member := range n.members {
			object[key] = member.plain()
		}
		return object
	case n.items != nil:
		list := make([]any, len(n.items))
		for i, item := range n.items {
			list[i] = item.plain()
		}
		return list
	}
	return n.leaf
}
