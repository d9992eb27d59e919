package deploy

import (
	"fmt"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
)

// Settings belong to a Worker, not to a version. A nil field leaves its setting as it is.
type Settings struct {
	LogRate   *float64
	LogPolicy *catalog.LogPolicy
	TraceRate *float64
	// Observability is the JSON that says those three.
	Observability *string
	Tags          *[]string
	// Tails names the Tail Workers.
	Tails *[]string
}

// NoSettings returns those of a new Worker.
func NoSettings() Settings {
	return Settings{
		LogRate:       new(0.0),
		LogPolicy:     new(catalog.LogPolicy),
		TraceRate:     new(0.0),
		Observability: new(""),
		Tags:          new([]string),
		Tails:         new([]string),
	}
}

// Check fails if the settings name a Worker that is not there, or that their author may not add.
func (s Settings) Check(snapshot *catalog.Snapshot, worker catalog.WorkerKey, by Author) error {
	if s.Tails == nil {
		return nil
	}
	for _, name := range *s.Tails {
		if catalog.KeyOf(worker.Account(), name) == worker {
			return apierror.Rejected("a Worker cannot be its own tail consumer")
		}
		if err := needWorker(snapshot, worker, name, "tail_consumers"); err != nil {
			return err
		}
		w := snapshot.Workers.Get(string(worker))
		if !by.Reach.Reaches("", name) && (w == nil || !slices.Contains(w.Tails, name)) {
			return OutOfReach(fmt.Sprintf("the tail consumer %q", name), needsWorker(name))
		}
	}
	return nil
}

// Apply gives the Worker the settings.
func (s Settings) Apply(w *catalog.Worker) {
	if s.Tails != nil {
		w.Tails = *s.Tails
	}
	if s.LogRate != nil {
		w.LogRate = *s.LogRate
	}
	if s.LogPolicy != nil {
		w.LogPolicy = *s.LogPolicy
	}
	if s.TraceRate != nil {
		w.TraceRate = *s.TraceRate
	}
	if s.Observability != nil {
		w.Observability = *s.Observability
	}
	if s.Tags != nil {
		w.Tags = *s.Tags
	}
}
