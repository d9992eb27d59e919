package cronexpr

import (
	"strings"
	"testing"
	"time"
)

// start is a Friday.
var start = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func TestExpressionsTickAsAtCloudflare(t *testing.T) {
	for text, want := range map[string]string{
		"* * * * *":            "Fri 2027-01-01 00:01, Fri 2027-01-01 00:02",
		"  */20\t*  * * * ":    "Fri 2027-01-01 00:20, Fri 2027-01-01 00:40, Fri 2027-01-01 01:00",
		"55/10 0-1/5 * * *":    "Fri 2027-01-01 00:55, Sat 2027-01-02 00:55",
		"0 22-1 * * *":         "Fri 2027-01-01 01:00, Fri 2027-01-01 22:00, Fri 2027-01-01 23:00, Sat 2027-01-02 00:00",
		"0 9 * * 1":            "Sun 2027-01-03 09:00, Sun 2027-01-10 09:00",
		"0 9 * * 7":            "Sat 2027-01-02 09:00",
		"0 9 * * L":            "Sat 2027-01-02 09:00, Sat 2027-01-09 09:00",
		"0 9 * * 2/3":          "Mon 2027-01-04 09:00, Thu 2027-01-07 09:00, Mon 2027-01-11 09:00",
		"0 9 * * SAT-SUN":      "Sat 2027-01-02 09:00, Sun 2027-01-03 09:00, Sat 2027-01-09 09:00",
		"0 9 * * fri-tue/2":    "Fri 2027-01-01 09:00, Sun 2027-01-03 09:00, Tue 2027-01-05 09:00, Fri 2027-01-08 09:00",
		"0 0 1 nov-feb *":      "Mon 2027-02-01 00:00, Mon 2027-11-01 00:00",
		"0 0 13 * MON":         "Mon 2027-01-04 00:00, Mon 2027-01-11 00:00, Wed 2027-01-13 00:00",
		"0 0 */1 * MON":        "Sat 2027-01-02 00:00",
		"0 0 L * *":            "Sun 2027-01-31 00:00, Sun 2027-02-28 00:00",
		"0 0 LW * *":           "Fri 2027-01-29 00:00, Fri 2027-02-26 00:00, Wed 2027-03-31 00:00",
		"0 0 L-2 * *":          "Fri 2027-01-29 00:00, Fri 2027-02-26 00:00",
		"0 0 L-1W * *":         "Fri 2027-01-29 00:00, Fri 2027-02-26 00:00, Tue 2027-03-30 00:00",
		"0 0 L-30W * *":        "Mon 2027-03-01 00:00, Mon 2027-05-03 00:00",
		"0 0 1W 5 *":           "Mon 2027-05-03 00:00",
		"0 0 31W * *":          "Fri 2027-01-29 00:00, Wed 2027-03-31 00:00",
		"0 18 * * 6L":          "Fri 2027-01-29 18:00, Fri 2027-02-26 18:00",
		"0 18 * * friL":        "Fri 2027-01-29 18:00",
		"0 0 * * 2#5":          "Mon 2027-03-29 00:00, Mon 2027-05-31 00:00",
		"0 0 * FEB MON#5":      "Mon 2044-02-29 00:00, Mon 2072-02-29 00:00, Mon 2112-02-29 00:00",
		"0 0 29 2 *":           "Tue 2028-02-29 00:00",
		"1,1,01,0-1 0 1 JUL *": "Thu 2027-07-01 00:00, Thu 2027-07-01 00:01, Sat 2028-07-01 00:00",
	} {
		e, err := Parse(text)
		if err != nil {
			t.Errorf("%q: %v", text, err)
			continue
		}
		var got []string
		at := start.In(time.FixedZone("far east", 9*3600))
		for range strings.Split(want, ",") {
			at = e.Next(at)
			got = append(got, at.Format("Mon 2006-01-02 15:04"))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%q ticks at %v, and not at %s", text, got, want)
		}
	}
}

func TestARefusalNamesTheFieldAndWhatItTakes(t *testing.T) {
	for text, want := range map[string]string{
		"":                                    "needs 5 fields",
		"0 * * * * *":                         "and has 6",
		"@daily":                              "and has 1",
		"TZ=UTC * * * *":                      "its minute",
		"61 * * * *":                          `"61 * * * *": its minute has "61" in place of a value from 0 to 59`,
		"*,5 * * * *":                         `its minute has "*"`,
		"1,,2 * * * *":                        `its minute has ""`,
		"*/60 * * * *":                        "must be from 1 to 59",
		"* */0 * * *":                         "its hour has the step",
		"* 1-2-3 * * *":                       `its hour has "2-3"`,
		"* * ? * *":                           "its day of the month",
		"* * 1,L * *":                         "its day of the month",
		"* * L-31 * *":                        "from 1 to 30",
		"* * 32W * *":                         "from 1 to 31",
		"* * * * 0":                           "from 1 to 7, or from SUN to SAT",
		"* * * * 2#6":                         "from 1 to 5",
		"* * * * 2#L":                         "from 1 to 5",
		"0 0 30 2 *":                          "never",
		"0 0 L-29W FEB *":                     "never",
		strings.Repeat("1,", 500) + "1 * * *": "longer than 1000",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"*/5 22-2 L-3W JAN,jul-9/2 *", "0 0 15W * FRI#2", "5/10 * LW * 6L"} {
		f.Add(seed, int64(1_800_000_000_123))
	}
	f.Fuzz(func(t *testing.T, text string, millis int64) {
		e, err := Parse(text)
		if err != nil {
			return
		}
		after := time.UnixMilli(millis & (1<<42 - 1))
		next := e.Next(after)
		if !next.After(after) || next.Unix()%60 != 0 || !e.Next(next.Add(-time.Millisecond)).Equal(next) {
			t.Errorf("after %v, %q ticks at %v", after, text, next)
		}
	})
}
