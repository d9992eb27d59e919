package backlog

import (
	"errors"
	"maps"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"
)

// An alarm is cleared by a commit. If that fails, workerd opens the object again at once, and runs the
// alarm again. So an object whose alarm is due is not opened while its commit would fail, or has just failed.

// failurePause spaces the runs of an alarm whose object cannot commit.
var failurePause = backoff.Doubling{First: time.Second, Max: time.Minute}

// The errors for such an object.
var (
	ErrOverQuota = errors.New("the object has an alarm due, which its account's quota has no room for")
	ErrFailing   = errors.New("the object has an alarm due, and has just failed to commit")
)

// failure is an object's run of failed commits.
type failure struct {
	pause time.Duration
	until time.Time
}

func (p *Pacer) noteCommitLocked(name string, succeeded bool) {
	if succeeded {
		delete(p.failures, name)
		return
	}
	// workerd tries one commit several times, which counts as one failure.
	now := time.Now()
	last, isKnown := p.failures[name]
	if !now.Before(last.until) {
		last.pause = failurePause.After(last.pause)
	}
	if !isKnown && len(p.failures) >= maxOpen {
		maps.DeleteFunc(p.failures, func(_ string, f failure) bool { return now.After(f.until) })
	}
	p.failures[name] = failure{pause: last.pause, until: now.Add(last.pause)}
}

// checkAlarm returns an error if opening an object now would run an alarm that cannot be cleared.
func (p *Pacer) checkAlarm(name string) error {
	now := time.Now()
	p.mu.Lock()
	isDue := p.alarms.isDue(name, now)
	pausedUntil := p.failures[name].until
	p.mu.Unlock()
	switch {
	case isDue && !p.config.MayWrite():
		p.config.PutOff("quota")
		return ErrOverQuota
	case isDue && now.Before(pausedUntil):
		p.config.PutOff("commit")
		return ErrFailing
	}
	return nil
}
