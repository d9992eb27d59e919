package usage

import (
	"strings"
	"testing"
	"time"
)

// It is the evening of 3 January here, and 4 January in UTC.
var evening = time.Date(2027, 1, 3, 20, 0, 0, 0, time.FixedZone("west", -8*3600))

func TestParsePeriod(t *testing.T) {
	for _, c := range []struct{ from, to, days, want string }{
		{"", "", "", "2026-12-06 to 2027-01-04"},
		{"", "", "1", "2027-01-04 to 2027-01-04"},
		{"2026-12-01", "2026-12-31", "", "2026-12-01 to 2026-12-31"},
		{" 2026-12-01", "2026-12-01\r", "", "2026-12-01 to 2026-12-01"},
		{"2027-01-01", "", "", "2027-01-01 to 2027-01-04"},
		{"2026-12-01", "", "7", "2026-12-01 to 2026-12-07"},
		{"", "2026-12-31", "7", "2026-12-25 to 2026-12-31"},
		{"2024-01-01", "2024-12-31", "", "2024-01-01 to 2024-12-31"},
		{"2024-01-01", "2025-01-01", "", "over 366 days"},
		{"0001-01-01", "9999-12-31", "", "over 366 days"},
		{"2027-01-05", "", "", "after the last day, 2027-01-04"},
		{"2026-12-01", "2026-12-31", "31", "at most two"},
		{"12/01/2026", "", "", "as in 2027-01-31"},
		{"", "2026-11-31", "", `to "2026-11-31"`},
		{"", "", "0", "from 1 to 366"},
		{"", "", "a week", "from 1 to 366"},
	} {
		period, err := ParsePeriod(c.from, c.to, c.days, evening)
		got := period.First().Format(time.DateOnly) + " to " + period.Last.Format(time.DateOnly)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func FuzzParsePeriod(f *testing.F) {
	f.Add("2026-12-01", "2026-12-31", "")
	f.Add("2026-12-01", "", "7")
	f.Fuzz(func(t *testing.T, from, to, days string) {
		period, err := ParsePeriod(from, to, days, evening)
		if err != nil {
			return
		}
		if period.Days < 1 || period.Days > maxDays || from != "" && period.First().Format(time.DateOnly) != strings.TrimSpace(from) {
			t.Errorf("got %+v", period)
		}
	})
}
