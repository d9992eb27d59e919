package cfapi

import (
	"cmp"
	"errors"
	"slices"

	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
)

const (
	maxTags        = 64
	maxTagLength   = 1024
	maxTailWorkers = 16
)

func takeSettings(fields fieldSet) (s deploy.Settings, err error) {
	var observability, logs fieldSet
	if err := errors.Join(fields.take("tags", &s.Tags), fields.take("observability", &observability)); err != nil {
		return s, err
	}
	if s.Tags != nil {
		err = checkTags(*s.Tags)
	}
	if err = cmp.Or(err, takeTails(fields, &s)); err != nil {
		return s, err
	}
	if observability == nil {
		return s, nil
	}
	// What logs says overrides what observability says.
	enabled := false
	rate := 1.0
	if err := cmp.Or(
		observability.take("enabled", &enabled), observability.take("head_sampling_rate", &rate),
		observability.take("logs", &logs),
		logs.take("enabled", &enabled), logs.take("head_sampling_rate", &rate),
	); err != nil {
		return s, err
	}
	// The node's log and its access log are the operator's to keep.
	logs.skip("invocation_logs", "persist")
	if rate < 0 || rate > 1 {
		return s, apierror.Invalid("observability.head_sampling_rate is %g; use 0 to 1", rate)
	}
	if !enabled {
		rate = 0
	}
	s.LogRate = &rate
	return s, cmp.Or(observability.refuseRest("observability."), logs.refuseRest("observability.logs."))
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
		if err := cmp.Or(takeService(consumer, &names[i]), consumer.refuseRest("tail_consumers.")); err != nil {
			return err
		}
	}
	slices.Sort(names)
	s.Tails = new(slices.Compact(names))
	return nil
}
