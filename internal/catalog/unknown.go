package catalog

import (
	"bytes"
	"encoding/json"
)

// In a cluster that is being upgraded, a node reads rows and documents with fields that only a
// later release knows. When it changes one, it must write those back.

// decodeKnown decodes data, and returns it too if it has fields that into has no place for.
func decodeKnown(data json.RawMessage, into any) (unknown json.RawMessage, _ error) {
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	if strict.Decode(into) == nil {
		return nil, nil
	}
	return data, json.Unmarshal(data, into)
}

// keepUnknown returns changed, with the fields that stored has and known lacks. known is what this
// release made of stored, encoded again. A field goes with the object that has it, and an array's
// element keeps its fields only if it is unchanged.
func keepUnknown(stored, known, changed json.RawMessage) json.RawMessage {
	if bytes.Equal(known, changed) {
		return stored
	}
	if objects, ok := decodeAll[map[string]json.RawMessage](stored, known, changed); ok && objects[2] != nil {
		return keepUnknownFields(objects[0], objects[1], objects[2])
	}
	if arrays, ok := decodeAll[[]json.RawMessage](stored, known, changed); ok && len(arrays[0]) == len(arrays[1]) {
		return keepUnknownElements(arrays[0], arrays[1], arrays[2])
	}
	return changed
}

func decodeAll[T any](texts ...json.RawMessage) (values []T, ok bool) {
	values = make([]T, len(texts))
	for i, text := range texts {
		if json.Unmarshal(text, &values[i]) != nil {
			return nil, false
		}
	}
	return values, true
}

func keepUnknownFields(stored, known, changed map[string]json.RawMessage) json.RawMessage {
	for name, value := range stored {
		switch {
		case known[name] != nil && changed[name] != nil:
			changed[name] = keepUnknown(value, known[name], changed[name])
		case known[name] == nil && changed[name] == nil:
			changed[name] = value
		}
	}
	merged, _ := json.Marshal(changed)
	return merged
}

func keepUnknownElements(stored, known, changed []json.RawMessage) json.RawMessage {
	whole := map[string]json.RawMessage{}
	for i, element := range known {
		whole[string(element)] = stored[i]
	}
	for i, element := range changed {
		if found := whole[string(element)]; found != nil {
			changed[i] = found
		}
	}
	merged, _ := json.Marshal(changed)
	return merged
}
