package roster

import (
	"context"
	"encoding/json"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
)

// workerd remembers where objects run, and which members live. Until its next round of reading the
// records, up to 3 s later, it sends calls to a member that has gone, and those fail. It reads a record
// sooner in one case: when a fetch has failed to reach a member that still leads the object.
// So the node brings that case about, with a made-up object, and holds its calls until then.

// correct makes workerd read the record of a member that has gone.
func (l *Roster) correct(instance string, gone *member) {
	// Its process may still be there, and would answer for the object. First its last answers must be read.
	l.config.Listener.AwaitCalls(l.life)
	l.mu.Lock()
	gone.cut()
	l.mu.Unlock()

	name := catalog.NewID()
	object := layout.ClassFolder(l.config.ProbedClass) + "/" + layout.NamedObjectID(l.config.ProbedClass, name)
	l.probes.Store(object, instance)
	defer l.probes.Delete(object)
	ctx, cancel := context.WithTimeout(l.life, l.rosters.config.Timing.Hold())
	defer cancel()
	l.config.Listener.Probe(ctx, name)

	l.mu.Lock()
	defer l.mu.Unlock()
	gone.changeLocked(func() { gone.shownAlive = false })
}

// Probed returns the layout.LeaderFile of a made-up object. Nothing may be written for such an object.
func (l *Roster) Probed(object string) (leader []byte, isProbe bool) {
	instance, isProbe := l.probes.Load(object)
	if isProbe {
		leader, _ = json.Marshal(layout.Leader{Node: instance.(string), Epoch: 1, From: 1})
	}
	return leader, isProbe
}
