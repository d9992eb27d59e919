// Package cronexpr reads cron expressions in Cloudflare's dialect, and says when they tick, in UTC.
//
// The library go-cron reads the forms L, W and #, and walks the calendar. Its dialect differs from
// Cloudflare's in how weekdays are numbered, and in which ranges and steps it takes. So dialect.go
// rewrites each field first.
package cronexpr

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/netresearch/go-cron"
)

const (
	// MaxLength is above that of an expression that lists every value of every field.
	MaxLength = 1000
	// searchYears is more than the longest wait for a date that does come: 40 years, for a fifth Monday in February.
	searchYears = 50
)

// With both day fields restricted, a day matches if either does.
var parser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Extended | cron.DowOrDom).
	WithMaxSearchYears(searchYears)

// Expression is a cron expression that ticks at some time.
type Expression struct {
	schedule cron.SpecSchedule
	// nearestWeekday is set for a day such as L-3W, a form that the library lacks. The schedule then has L-3.
	nearestWeekday bool
}

// Parse reads an expression. Its errors are for the user who typed it.
func Parse(text string) (*Expression, error) {
	e, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("the cron trigger %.100q: %w", text, err)
	}
	return e, nil
}

func parse(text string) (*Expression, error) {
	if len(text) > MaxLength {
		return nil, fmt.Errorf("it is longer than %d characters", MaxLength)
	}
	given := strings.Fields(strings.ToUpper(text))
	if len(given) != len(fields) {
		return nil, fmt.Errorf("it needs 5 fields (minute, hour, day of the month, month and day of the week), and has %d", len(given))
	}
	rewritten := make([]string, len(fields))
	for i, f := range fields {
		var err error
		if rewritten[i], err = f.rewrite(given[i]); err != nil {
			return nil, fmt.Errorf("its %s %w", f.name, err)
		}
	}
	schedule, err := parser.Parse(strings.Join(rewritten, " "))
	if err != nil {
		return nil, err
	}
	day := given[dayOfMonthField]
	e := &Expression{schedule: *schedule.(*cron.SpecSchedule), nearestWeekday: strings.HasPrefix(day, "L-") && strings.HasSuffix(day, "W")}
	if e.Next(time.Unix(0, 0)).IsZero() {
		return nil, errors.New("its months never have that day")
	}
	return e, nil
}

// Next returns the first tick after a time.
func (e *Expression) Next(after time.Time) time.Time {
	after = after.UTC()
	if !e.nearestWeekday {
		return e.schedule.Next(after)
	}
	// Within one month, L-3W is a form that the library has, such as 28W.
	inMonth := e.schedule
	inMonth.MaxSearchYears = 1
	for end := after.AddDate(searchYears, 0, 0); after.Before(end); {
		from := after.Add(time.Second)
		monthEnd := time.Date(from.Year(), from.Month()+1, 1, 0, 0, -1, 0, time.UTC)
		inMonth.DomConstraints = nil
		if day := monthEnd.Day() - e.schedule.DomConstraints[0].N; day >= 1 {
			inMonth.DomConstraints = []cron.DomConstraint{{Type: cron.DomNearestWeekday, N: day}}
		}
		if next := inMonth.Next(after); !next.IsZero() && next.Before(monthEnd) {
			return next
		}
		after = monthEnd
	}
	return time.Time{}
}
