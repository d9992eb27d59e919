package upkeep

import (
	"testing"
	"time"
)

func TestCronsCarryOverFromTheFirstTickThatHasNotRun(t *testing.T) {
	at := func(clock string) time.Time {
		parsed, err := time.Parse(time.DateTime, "2027-01-01 "+clock)
		if err != nil {
			t.Fatal(err)
		}
		return parsed
	}
	now := at("12:30:10")
	for _, c := range []struct {
		name                   string
		alarm, committed, want time.Time
	}{
		{"never set", time.Time{}, at("12:00:01"), now},
		{"still to come", at("12:40:00"), at("12:00:01"), now},
		{"missed during the upgrade", at("12:20:00"), at("12:00:01"), at("12:19:59.999")},
		{"run, but still in the index", at("12:20:00"), at("12:20:01"), at("12:20:01")},
		{"a further try of a tick that failed", at("12:25:14.2"), at("12:00:01"), at("12:24:59.999")},
		{"such a try that is still to come", at("12:30:30"), at("12:00:01"), at("12:24:59.999")},
	} {
		if got := ranThrough([]string{"*/20 * * * *", "25 * * * *"}, c.alarm, c.committed, now); !got.Equal(c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}
