package tickets

import "time"

// A gate that does not report may be dead, or may be cut off and still renew sessions. To tell which:
//
//   - A gate that cannot report leaves signs of life in the store. Its slots stay taken while it does.
//   - One that can do neither is isolated, and stops renewing sessions.
//
// So once a gate has neither reported nor left a sign for long enough, its sessions end, dead or not.

const (
	// FenceAfter is how long after its last report or sign a gate may renew sessions.
	FenceAfter = 10 * time.Second
	// deadAfter is how long the ledger waits for either. It is longer than FenceAfter by more than clocks differ.
	deadAfter = 15 * time.Second
	// missedFor is how long a node must also have been missing from the live ones. By then it has
	// found the ledger's node missing too, without which it does not take itself for isolated.
	missedFor = 10 * time.Second
	// silentAfter is when the ledger begins to look.
	silentAfter = 4 * time.Second
)

// Sighting is what can be seen of a silent gate's node.
type Sighting struct {
	// Live is set if the node is among the live ones, and Started is then when its process began.
	Live    bool
	Started Time
	// Sign is the time of its last sign of life, or 0.
	Sign Time
}

// Silent returns the gates for which Judge should be called about once a second.
func (l *Ledger) Silent(now Time) (silent []Holder) {
	for holder, a := range l.accounts {
		if a.Fences && now-a.Heard > silentAfter {
			silent = append(silent, holder)
		}
	}
	return silent
}

// Judge decides for how long a silent gate's slots stay taken.
func (l *Ledger) Judge(h Holder, seen Sighting, now Time) {
	a := l.accounts[h]
	switch {
	case a == nil || !a.Fences:
	case seen.Live && seen.Started > a.Heard+margin:
		a.leave(now, l.settings)
	case seen.Sign != 0 && now-seen.Sign < deadAfter:
		a.missingSince = 0
		a.Until = now + presumedDead + l.settings.span()
	case seen.Live:
		a.missingSince = 0
		// Back among the others, it is no longer isolated.
		a.Until = max(a.Until, a.Heard+presumedDead+l.settings.span())
	case a.missingSince == 0:
		a.missingSince = now
	case now-a.missingSince >= missedFor && now-a.Heard >= deadAfter:
		// It is still looked for, as it may come back in time to renew them.
		a.Until = min(a.Until, now+l.settings.span()+margin)
	}
}
