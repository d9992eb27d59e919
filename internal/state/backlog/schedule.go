package backlog

import (
	"time"

	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/layout"
)

// Adopted alarms can be paced, but those that a host has set itself cannot: too many at once
// would open a connection each, and an object that was used in the last minute or two is woken with
// no lookup that could be made to wait. A host that has such a herd coming is therefore handed
// over, and the next one adopts them.

// herdAhead is how long before it is due a herd is looked for. With less notice, the objects that set
// the alarms are still open, and the host has shown that it holds them.
const herdAhead = 10 * time.Second

// schedule is the alarms that a host will run.
type schedule struct {
	// due has each one's Unix second, by a hash of its object.
	due map[uint64]int64
	// inSecond counts them.
	inSecond map[int64]int
}

func newSchedule() schedule { return schedule{due: map[uint64]int64{}, inSecond: map[int64]int{}} }

func (s *schedule) set(a layout.Alarm) {
	object := xxh3.HashString(a.Object)
	s.drop(object)
	s.due[object] = a.Due.Unix()
	s.inSecond[a.Due.Unix()]++
}

// clear leaves an alarm that has been set for another time since.
func (s *schedule) clear(a layout.Alarm) {
	if object := xxh3.HashString(a.Object); s.due[object] == a.Due.Unix() {
		s.drop(object)
	}
}

func (s *schedule) drop(object uint64) {
	second, found := s.due[object]
	if !found {
		return
	}
	delete(s.due, object)
	s.inSecond[second]--
	if s.inSecond[second] == 0 {
		delete(s.inSecond, second)
	}
}

func (s *schedule) has(object string) bool {
	_, found := s.due[xxh3.HashString(object)]
	return found
}

func (s *schedule) isDue(object string, now time.Time) bool {
	second, found := s.due[xxh3.HashString(object)]
	return found && second <= now.Unix()
}

// AlarmSet says that an alarm was written to the index.
func (p *Pacer) AlarmSet(alarm layout.Alarm) { p.noteAlarm(alarm, (*schedule).set) }

// AlarmCleared says that one was deleted from it.
func (p *Pacer) AlarmCleared(alarm layout.Alarm) { p.noteAlarm(alarm, (*schedule).clear) }

// noteAlarm applies a change to the schedule, unless the alarm is in a dead member's folder.
func (p *Pacer) noteAlarm(alarm layout.Alarm, apply func(*schedule, layout.Alarm)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, isAdopted := p.dead[alarm.Instance]; !isAdopted {
		apply(&p.alarms, alarm)
		// An object that is not open has not set its alarm, which was adopted.
		if p.useLocked(alarm.Object) != nil || p.ownAlarms.has(alarm.Object) {
			apply(&p.ownAlarms, alarm)
		}
	}
}

func (p *Pacer) inSecond(second int64) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.alarms.inSecond[second]
}

// HerdIsNear reports whether the host will soon run more alarms at once than can wait for room,
// or more of its own than it has memory for. Adoption alone never brings that about.
func (p *Pacer) HerdIsNear() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	from := time.Now().Add(herdAhead).Unix()
	count := 0
	for second := from; second < from+int64(openFor/time.Second); second++ {
		// Alarms that are meant for one instant may fall on both sides of a second's end.
		if p.ownAlarms.inSecond[second]+p.ownAlarms.inSecond[second+1] > alarmShare(p.capacity) {
			return true
		}
		count += p.alarms.inSecond[second]
	}
	return count > p.capacity*7/4
}
