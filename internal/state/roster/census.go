package roster

import (
	"context"
	"sync"

	"github.com/hearth-workers/hearth/internal/layout"
)

// Census is a look at a group's records from before a host has joined.
type Census struct {
	// isAsleep is set if all could be read, and none is that of a member that may live.
	isAsleep bool
	records  map[string]record
}

// TakeCensus reads them, but for those of hosts that have ended on this node.
func (r *Rosters) TakeCensus(ctx context.Context, group layout.Group) Census {
	census := Census{isAsleep: true, records: map[string]record{}}
	var mu sync.Mutex
	err := eachRecord(ctx, r.config.Store, group, func(ctx context.Context, instance string) (err error) {
		found, isKnown := r.ended.Get(instance)
		if !isKnown {
			if found, err = readRecord(ctx, r.config.Store, group.MemberKey(instance)); err != nil {
				return err
			}
		}
		mu.Lock()
		defer mu.Unlock()
		census.records[instance] = found
		census.isAsleep = census.isAsleep && found.Expires == 0
		return nil
	})
	census.isAsleep = census.isAsleep && err == nil
	return census
}

// HasEnded reports whether a host was this node's, and has no process any more. It may forget an old one.
func (r *Rosters) HasEnded(instance string) bool { return r.ended.Contains(instance) }
