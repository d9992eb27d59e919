package cfapi

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
)

const (
	maxTags          = 64
	maxTagLength     = 1024
	maxTailWorkers   = 16
	maxObservability = 1024
)

// takeSettings reads those that belong to a Worker, not to a version.
func takeSettings(fields fieldSet) (s deploy.Settings, err error) {
	if err := fields.take("tags", &s.Tags); err != nil {
		return s, err
	}
	if s.Tags != nil {
		err = checkTags(*s.Tags)
	}
	err = cmp.Or(err, takeTails(fields, &s), takeObservability(fields, &s))
	return s, err
}

// sampling says how much of a Worker's logs, or of its traces, is wanted.
type sampling struct {
	enabled bool
	rate    float64
}

func (s *sampling) take(fields fieldSet, prefix string) error {
	if err := cmp.Or(fields.take("enabled", &s.enabled), fields.take("head_sampling_rate", &s.rate)); err != nil {
		return err
	}
	if s.rate < 0 || s.rate > 1 {
		return apierror.Invalid("%shead_sampling_rate is %g; use 0 to 1", prefix, s.rate)
	}
	return nil
}

func (s *sampling) share() *float64 {
	if !s.enabled {
		return new(0.0)
	}
	return &s.rate
}

func takeObservability(fields fieldSet, s *deploy.Settings) error {
	var all, logFields, traceFields fieldSet
	if err := fields.take("observability", &all); err != nil || all == nil {
		return err
	}
	given, err := json.Marshal(all)
	if err != nil || len(given) > maxObservability {
		return apierror.Invalid("observability may have %d bytes", maxObservability)
	}
	s.Observability = new(string(given))
	logs := sampling{rate: 1}
	traces := sampling{rate: 1}
	persist := true
	invocations := true
	// What logs says overrides what observability says.
	err = cmp.Or(
		logs.take(all, "observability."),
		all.take("logs", &logFields),
		logs.take(logFields, "observability.logs."),
		logFields.take("persist", &persist),
		logFields.take("invocation_logs", &invocations),
		all.take("traces", &traceFields),
		traces.take(traceFields, "observability.traces."),
	)
	s.LogRate = logs.share()
	s.TraceRate = traces.share()
	s.LogPolicy = &catalog.LogPolicy{NoStoredLogs: !persist, NoInvocationLogs: !invocations}
	// Hearth stores no traces. It only exports them.
	traceFields.skip("persist")
	return cmp.Or(
		err,
		all.refuseRest("observability."),
		logFields.refuseRest("observability.logs."),
		traceFields.refuseRest("observability.traces."),
	)
}

func checkTags(tags []string) error {
	if len(tags) > maxTags || slices.ContainsFunc(tags, func(tag string) bool { return len(tag) > maxTagLength }) {
		return apierror.Invalid("a Worker may have %d tags of %d bytes each", maxTags, maxTagLength)
	}
	return nil
}

func takeTails(fields fieldSet, s *deploy.Settings) error {
	_, given := fields["tail_consumers"]
	var consumers []fieldSet
	if err := fields.take("tail_consumers", &consumers); err != nil || !given {
		return err
	}
	if len(consumers) > maxTailWorkers {
		return apierror.Invalid("a Worker may have %d tail_consumers", maxTailWorkers)
	}
	names := make([]string, len(consumers))
	for i, consumer := range consumers {
		// The newer API of Workers has another word for it.
		if name, given := consumer["name"]; given {
			consumer["service"] = name
			consumer.skip("name")
		}
		if err := cmp.Or(takeService(consumer, &names[i]), consumer.refuseRest("tail_consumers.")); err != nil {
			return err
		}
	}
	slices.Sort(names)
	s.Tails = new(slices.Compact(names))
	return nil
}
