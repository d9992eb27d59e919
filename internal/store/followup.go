package store

import "context"

// FollowUp is a read that a writer will make next. A store that can make it in the write's own round trip
// does so, after the write is durable. Other stores leave it as it is.
type FollowUp struct {
	Key string
	// IsRead is set if the write has succeeded, and the key was then found with this value and tag.
	IsRead bool
	Value  []byte
	Tag    string
}

type followUpKey struct{}

// WithFollowUp returns the context for one Write. A context carries it, so that what wraps a store need not know of it.
func WithFollowUp(ctx context.Context, f *FollowUp) context.Context {
	return context.WithValue(ctx, followUpKey{}, f)
}

// FollowUpOf returns nil for a write that has none.
func FollowUpOf(ctx context.Context) *FollowUp {
	f, _ := ctx.Value(followUpKey{}).(*FollowUp)
	return f
}
