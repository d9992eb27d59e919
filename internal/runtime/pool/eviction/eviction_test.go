package eviction

import (
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/policy"
)

func TestRank(t *testing.T) {
	type instance struct {
		requests float64
		at, cost time.Duration
		memory   int64
	}
	rank := func(p policy.Name, in instance) float64 {
		var u Usage
		u.Add(in.at, in.requests)
		return Rank(p, u, in.cost, in.memory)
	}
	for name, c := range map[string]struct {
		policy      policy.Name
		goes, stays instance
	}{
		"least recently used":    {policy.Home, instance{1000, 0, 9, 1}, instance{1, time.Second, 1, 9}},
		"rarely used":            {policy.Adaptive, instance{1, time.Minute, 1, 1}, instance{5, 0, 1, 1}},
		"quick to start":         {policy.Adaptive, instance{2, 0, 1, 1}, instance{1, 0, 3, 1}},
		"large":                  {policy.Adaptive, instance{2, 0, 1, 3}, instance{1, 0, 1, 1}},
		"hot once, but long ago": {policy.Adaptive, instance{1e9, 0, 1, 1}, instance{1, 7 * HalfLife, 1, 1}},
	} {
		if rank(c.policy, c.goes) >= rank(c.policy, c.stays) {
			t.Errorf("%s: the other one goes", name)
		}
	}
}
