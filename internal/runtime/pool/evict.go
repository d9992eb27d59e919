package pool

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
)

const (
	// roomTimeout is how long a request waits for some instance to become idle.
	roomTimeout = 5 * time.Second
	// waitUntilLimit is how long waitUntil work may outlast an instance's last request.
	waitUntilLimit = 30 * time.Second
	askTimeout     = 250 * time.Millisecond
	askAgain       = 100 * time.Millisecond
)

func (in *instance) idle(now time.Duration) bool {
	return in.running && in.inFlight == 0 && !in.probing && now >= in.heldUntil
}

func (p *Pool) rank(in *instance) float64 {
	return eviction.Rank(p.Policy, in.group.worker.usage, in.startCost, cmp.Or(in.memory, in.group.worker.memory))
}

// couldFit reports whether evictions could make room. It needs the lock.
func (p *Pool) couldFit(memory int64) bool {
	short := p.used + memory - p.Memory
	for in := range p.instances {
		if short <= 0 {
			break
		}
		if in.running && in.inFlight == 0 {
			short -= in.memory
		}
	}
	return short <= 0 || short == memory-p.Memory
}

// victim returns the idle instance to evict first, among those that the
// newcomer, if there is one, may displace, and of the account, if one is named. It needs the lock.
func (p *Pool) victim(newcomer *instance, account string) *instance {
	now := p.now()
	var lowest *instance
	var lowestRank float64
	for in := range p.instances {
		if !in.idle(now) || account != "" && in.group.ref.Worker.Account() != account || newcomer != nil && newcomer.onlyHandshake() && in.safeFromHandshakes(now) {
			continue
		}
		if in.retiring {
			return in
		}
		if rank := p.rank(in); lowest == nil || rank < lowestRank {
			lowest, lowestRank = in, rank
		}
	}
	if lowest != nil && newcomer != nil && newcomer.cause == ForHandOff && !newcomer.claimed && lowestRank > p.rank(newcomer) {
		return nil
	}
	return lowest
}

func (in *instance) onlyHandshake() bool { return in.cause == ForHandshake && !in.claimed }

func (in *instance) safeFromHandshakes(now time.Duration) bool {
	return !in.claimed && now-in.lastUsed < admission.ClaimWithin || in.group.worker.usage.Busy(now)
}

// reserve evicts until the budget has room for a starting instance, and counts it.
func (p *Pool) reserve(ctx context.Context, in *instance, estimate int64) error {
	deadline := p.now() + roomTimeout
	p.mu.Lock()
	defer p.mu.Unlock()
	if known := in.group.worker.memory; known > 0 {
		estimate = known
	}
	for {
		// A Worker that is larger than the whole budget, or its account's share, may run alone.
		account := in.group.ref.Worker.Account()
		if !p.overShare(account, estimate) {
			if account = ""; p.used == 0 || p.used+estimate <= p.Memory {
				break
			}
		}
		if victim := p.victim(in, account); victim != nil {
			p.evict(victim)
			continue
		}
		if in.inFlight == 0 || p.now() > deadline || ctx.Err() != nil {
			// Leave the group now, so that no request joins a start that has failed.
			p.retire(in)
			return Refusal(admission.Full)
		}
		p.mu.Unlock()
		time.Sleep(5 * time.Millisecond)
		p.mu.Lock()
	}
	p.resize(in, estimate)
	return nil
}

// overShare reports whether an account that has instances would pass its quota with more memory. It needs the lock.
func (p *Pool) overShare(id string, more int64) bool {
	account, used := p.Catalog.Snapshot().Accounts.Get(id), p.byAccount[id]
	return account != nil && account.Quota.MemoryPercent > 0 && used > 0 && used+more > p.Memory*int64(account.Quota.MemoryPercent)/100
}

// trim evicts until instances that have grown fit the budget again.
func (p *Pool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.used > p.Memory && len(p.instances) > 1 {
		victim := p.victim(nil, "")
		if victim == nil {
			break
		}
		p.evict(victim)
	}
	for _, account := range slices.Collect(maps.Keys(p.byAccount)) {
		for p.overShare(account, 0) {
			victim := p.victim(nil, account)
			if victim == nil || victim.memory == p.byAccount[account] {
				break
			}
			p.evict(victim)
		}
	}
	p.trimming = false
}

func (p *Pool) evict(in *instance) {
	if in.stateful() {
		p.handOver(in)
		p.metrics.evictions.Inc()
		return
	}
	in.probing = true
	if retiring := in.retiring; p.endIfDone(in) && !retiring {
		p.metrics.evictions.Inc()
	}
}

// endIfDone removes an idle instance, unless it has waitUntil work or gets a
// request meanwhile. The caller has set probing, and holds the lock, which is
// let go while the instance is asked.
func (p *Pool) endIfDone(in *instance) bool {
	uses, done := in.uses, !in.claimed || p.now()-in.lastUsed > waitUntilLimit
	if !done {
		p.mu.Unlock()
		ctx, cancel := context.WithTimeout(p.life, askTimeout)
		status, err := in.process.Status(ctx)
		cancel()
		done = err == nil && status.Pending == 0
		p.mu.Lock()
	}
	if in.probing = false; !done || in.uses != uses || in.inFlight > 0 {
		in.heldUntil = p.now() + askAgain
		return false
	}
	p.remove(in)
	return true
}
