package cronexpr

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// field is one of an expression's five, as Cloudflare has it.
type field struct {
	name        string
	first, last int
	// names stand for the values from first on.
	names []string
	// shift is added to a value to give the library's.
	shift int
	// special rewrites a field that is no list. It returns "" for any other.
	special func(f field, text string) (string, error)
}

const dayOfMonthField = 2

var fields = []field{
	{name: "minute", first: 0, last: 59},
	{name: "hour", first: 0, last: 23},
	{name: "day of the month", first: 1, last: 31, special: specialDayOfMonth},
	{name: "month", first: 1, last: 12, names: strings.Fields("JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC")},
	{name: "day of the week", first: 1, last: 7, names: strings.Fields("SUN MON TUE WED THU FRI SAT"), shift: -1, special: specialDayOfWeek},
}

// rewrite gives a field in the library's dialect. Ranges and steps become plain lists.
func (f field) rewrite(text string) (string, error) {
	if text == "*" {
		return text, nil
	}
	if f.special != nil {
		if rewritten, err := f.special(f, text); rewritten != "" || err != nil {
			return rewritten, err
		}
	}
	var all []int
	for item := range strings.SplitSeq(text, ",") {
		values, err := f.expand(item)
		if err != nil {
			return "", err
		}
		all = append(all, values...)
	}
	slices.Sort(all)
	var list []string
	for _, value := range slices.Compact(all) {
		list = append(list, strconv.Itoa(value+f.shift))
	}
	return strings.Join(list, ","), nil
}

// expand lists the values of one item of a list, such as 5, 1-5, 5/10, */10 or SAT-SUN.
func (f field) expand(item string) (values []int, err error) {
	span, stepText, hasStep := strings.Cut(item, "/")
	step := 1
	if hasStep {
		if step, err = number(stepText, 1, f.last-f.first); err != nil {
			return nil, fmt.Errorf("has the step %.20q, which must be from 1 to %d", stepText, f.last-f.first)
		}
	}
	from, to, err := f.bounds(span, hasStep)
	if err != nil {
		return nil, err
	}
	// A range that ends before it begins wraps around.
	size := f.last - f.first + 1
	for offset := 0; offset <= (to-from+size)%size; offset += step {
		values = append(values, f.first+(from-f.first+offset)%size)
	}
	return values, nil
}

func (f field) bounds(span string, hasStep bool) (from, to int, err error) {
	if span == "*" && hasStep {
		return f.first, f.last, nil
	}
	fromText, toText, isRange := strings.Cut(span, "-")
	from, err = f.value(fromText)
	switch {
	case err == nil && isRange:
		to, err = f.value(toText)
		return from, to, err
	case hasStep:
		return from, f.last, err
	}
	return from, from, err
}

func (f field) value(text string) (int, error) {
	if i := slices.Index(f.names, text); i >= 0 {
		return f.first + i, nil
	}
	value, err := number(text, f.first, f.last)
	if err != nil && f.names != nil {
		err = fmt.Errorf("%w, or from %s to %s", err, f.names[0], f.names[len(f.names)-1])
	}
	return value, err
}

func number(text string, least, most int) (int, error) {
	value, err := strconv.ParseUint(text, 10, 8)
	if err != nil || int(value) < least || int(value) > most {
		return 0, fmt.Errorf("has %.20q in place of a value from %d to %d", text, least, most)
	}
	return int(value), nil
}

// specialDayOfMonth takes L, LW, L-3, L-3W and 15W.
func specialDayOfMonth(f field, text string) (string, error) {
	day, isNearestWeekday := strings.CutSuffix(text, "W")
	daysBefore, isBeforeLast := strings.CutPrefix(day, "L-")
	switch {
	case day == "L":
		return text, nil
	case isBeforeLast:
		_, err := number(daysBefore, 1, 30)
		return day, err
	case isNearestWeekday:
		_, err := f.value(day)
		return text, err
	}
	return "", nil
}

// specialDayOfWeek takes 6#3, 6L, and L alone, which is Saturday.
func specialDayOfWeek(f field, text string) (string, error) {
	if text == "L" {
		return "SAT", nil
	}
	day, which, isSpecial := strings.Cut(text, "#")
	if isSpecial {
		if _, err := number(which, 1, 5); err != nil {
			return "", err
		}
	} else {
		day, isSpecial = strings.CutSuffix(text, "L")
		which = "L"
	}
	if !isSpecial {
		return "", nil
	}
	value, err := f.value(day)
	return fmt.Sprint(value+f.shift, "#", which), err
}
