package usage

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	day         = 24 * time.Hour
	defaultDays = 30
	maxDays     = 366
)

// Period is some whole days in UTC, which end with the day of Last.
type Period struct {
	Last time.Time
	Days int
}

// First is a time of the first day.
func (p Period) First() time.Time { return p.Last.AddDate(0, 0, 1-p.Days) }

// ParsePeriod reads the first day, the last day and the number of days, of which any may be empty.
// The period ends today unless that is given, or follows from the others.
func ParsePeriod(from, to, days string, now time.Time) (Period, error) {
	if from != "" && to != "" && days != "" {
		return Period{}, errors.New("give at most two of from, to and days")
	}
	today := now.UTC().Format(time.DateOnly)
	first, badFrom := parseDay("from", cmp.Or(from, today))
	last, badTo := parseDay("to", cmp.Or(to, today))
	if err := cmp.Or(badFrom, badTo); err != nil {
		return Period{}, err
	}
	if from != "" && days == "" {
		return periodBetween(first, last)
	}
	count, err := strconv.Atoi(strings.TrimSpace(cmp.Or(days, strconv.Itoa(defaultDays))))
	if err != nil || count < 1 || count > maxDays {
		return Period{}, fmt.Errorf("days %.40q: use a whole number from 1 to %d", days, maxDays)
	}
	if from != "" {
		last = first.AddDate(0, 0, count-1)
	}
	return Period{last, count}, nil
}

func parseDay(name, text string) (time.Time, error) {
	parsed, err := time.Parse(time.DateOnly, strings.TrimSpace(text))
	if err != nil {
		return parsed, fmt.Errorf("%s %.40q: use a day in UTC, as in 2027-01-31", name, text)
	}
	return parsed, nil
}

func periodBetween(first, last time.Time) (Period, error) {
	switch {
	case first.After(last):
		return Period{}, fmt.Errorf("from is %s, which is after the last day, %s", first.Format(time.DateOnly), last.Format(time.DateOnly))
	case last.Sub(first) >= maxDays*day:
		return Period{}, fmt.Errorf("from and to span over %d days. Ask for the period in parts", maxDays)
	}
	return Period{last, int(last.Sub(first)/day) + 1}, nil
}
