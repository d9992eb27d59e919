package layout

import (
	"slices"
	"time"
)

// AnyETag stands for every ETag in a Condition.
const AnyETag = "*"

// Condition is what a value must be for a request to go ahead, by the rules of RFC 9110, 13.2.2.
// The zero Condition always holds. ETags have their quotes.
type Condition struct {
	// Match has ETags of which the value must have one. If it is empty, the value must be older than Before.
	Match  []string  `json:"match,omitempty"`
	Before time.Time `json:"before,omitzero"`
	// NoneMatch has ETags of which the value must have none. If it is empty, the value must be no older than From.
	NoneMatch []string  `json:"none_match,omitempty"`
	From      time.Time `json:"from,omitzero"`
}

// IsZero reports whether the condition asks for nothing.
func (c Condition) IsZero() bool {
	return len(c.Match)+len(c.NoneMatch) == 0 && c.Before.IsZero() && c.From.IsZero()
}

// Holds reports whether all of the condition does. The record is nil for a value that is absent.
func (c Condition) Holds(r *Record) bool { return c.IsUnchanged(r) && c.IsChanged(r) }

// IsUnchanged reports whether Match or Before holds.
func (c Condition) IsUnchanged(r *Record) bool {
	if len(c.Match) > 0 {
		return listsETagOf(c.Match, r)
	}
	return c.Before.IsZero() || r == nil || r.Modified.Before(c.Before)
}

// IsChanged reports whether NoneMatch or From holds. A read for which it does not is answered with 304.
func (c Condition) IsChanged(r *Record) bool {
	if len(c.NoneMatch) > 0 {
		return !listsETagOf(c.NoneMatch, r)
	}
	return c.From.IsZero() || r != nil && !r.Modified.Before(c.From)
}

func listsETagOf(etags []string, r *Record) bool {
	return r != nil && (slices.Contains(etags, AnyETag) || slices.Contains(etags, r.ETag))
}
