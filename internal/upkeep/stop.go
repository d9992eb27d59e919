package upkeep

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// learnTime is how long nodes take to read a change that nobody tells them of.
	learnTime = 6 * time.Second
	// deadAfter is longer than a node that cannot renew its lease keeps its hosts.
	deadAfter = 12 * time.Second
	stopLimit = 2 * time.Minute
)

// AwaitStop waits until none of an account's hosts runs: each has left its group, or its node is dead.
func AwaitStop(ctx context.Context, s store.Store, account string, progress Progress) error {
	return awaitMembersGone(ctx, s, layout.AccountPrefix(account)+"groups/", learnTime, progress)
}

// awaitMembersGone takes a folder of groups, or that of one group, and waits for at least some time.
func awaitMembersGone(ctx context.Context, s store.Store, folder string, atLeast time.Duration, progress Progress) error {
	type sighting struct {
		tag   string
		since time.Time
	}
	leases := map[string]sighting{}
	for began := time.Now(); time.Since(began) < stopLimit; {
		progress("Waiting for the account's Workers to stop", min(float64(time.Since(began))/float64(deadAfter), 0.99))
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
		held, err := leasesOfMembers(ctx, s, folder)
		if err != nil {
			return err
		}
		running := time.Since(began) < atLeast
		for _, lease := range held {
			_, tag, err := s.Get(ctx, layout.NodeLease(lease))
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
			if last, isKnown := leases[lease]; !isKnown || last.tag != tag {
				leases[lease] = sighting{tag, time.Now()}
			}
			running = running || time.Since(leases[lease].since) < deadAfter
		}
		if !running {
			return nil
		}
	}
	return errors.New("some of the account's Workers still run. Is something deploying them? Run this again")
}

// leasesOfMembers returns the leases that the hosts in a folder live by.
func leasesOfMembers(ctx context.Context, s store.Store, folder string) (leases []string, _ error) {
	keys, err := store.List(ctx, s, folder)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		if path.Base(path.Dir(key)) != path.Base(layout.MemberFolder) {
			continue
		}
		var member struct {
			Expires int64                  `json:"expires_ms"`
			Holder  struct{ Lease string } `json:"hearth"`
		}
		text, _, err := s.Get(ctx, key)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		if json.Unmarshal(text, &member) == nil && member.Expires != 0 && member.Holder.Lease != "" {
			leases = append(leases, member.Holder.Lease)
		}
	}
	return leases, nil
}
