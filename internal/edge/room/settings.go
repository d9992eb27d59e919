package room

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/edge/room/rule"
	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

// Limits on a room.
const (
	maxUsers = 10_000_000
	maxParts = 100 // of routes, of events and of rules
	maxText  = 2048
)

var plainName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// choose checks a value that must be one of a few. An empty one becomes the first.
func choose(name string, value *string, allowed ...string) error {
	given := cmp.Or(*value, allowed[0])
	if i := slices.IndexFunc(allowed, func(a string) bool { return strings.EqualFold(a, given) }); i >= 0 {
		*value = allowed[i]
		return nil
	}
	return fmt.Errorf("%s is %.100q; Hearth supports %s", name, given, strings.Join(allowed, ", "))
}

func checkName(name, description string) error {
	if !plainName.MatchString(name) {
		return fmt.Errorf("the name %.200q must be 1 to 128 letters, digits, dashes and underscores", name)
	}
	return catalog.Between("the description's length", len(description), 0, maxText)
}

// Check fills in a room's defaults, and says what is wrong with it.
func Check(r *catalog.Room, zone *catalog.Zone) error {
	r.SessionDuration = cmp.Or(r.SessionDuration, 5)
	r.QueueingStatusCode = cmp.Or(r.QueueingStatusCode, 200)
	r.AdditionalRoutes = append([]catalog.RoomRoute{}, r.AdditionalRoutes...)
	r.EnabledOriginCommands = append([]string{}, r.EnabledOriginCommands...)
	err := cmp.Or(checkName(r.Name, r.Description), checkSettings(&r.RoomSettings), checkCookie(&r.RoomSettings),
		checkRoute(&r.RoomRoute, zone),
		catalog.Between("the number of additional routes, of events or of rules",
			max(len(r.AdditionalRoutes), len(r.Events), len(r.Rules)), 0, maxParts))
	if err != nil {
		return err
	}
	for i := range r.AdditionalRoutes {
		err = cmp.Or(err, checkRoute(&r.AdditionalRoutes[i], zone))
	}
	for i := range r.EnabledOriginCommands {
		err = cmp.Or(err, choose("an origin command", &r.EnabledOriginCommands[i], "revoke"))
	}
	for i := range r.Events {
		err = cmp.Or(err, checkEvent(r, i))
	}
	for i := range r.Rules {
		_, bad := rule.Parse(r.Rules[i].Expression)
		err = cmp.Or(err, bad, choose("a rule's action", &r.Rules[i].Action, "bypass_waiting_room"),
			catalog.Between("the description's length", len(r.Rules[i].Description), 0, maxText))
	}
	return err
}

func checkSettings(s *catalog.RoomSettings) error {
	if !slices.Contains([]int{200, 202, 429}, s.QueueingStatusCode) {
		return fmt.Errorf("queueing_status_code is %d; use 200, 202 or 429", s.QueueingStatusCode)
	}
	_, err := parseTemplate(s.CustomPageHTML)
	return cmp.Or(err,
		catalog.Between("total_active_users", s.TotalActiveUsers, 1, maxUsers),
		catalog.Between("new_users_per_minute", s.NewUsersPerMinute, 1, maxUsers),
		catalog.Between("session_duration, in minutes,", s.SessionDuration, 1, 30),
		choose("queueing_method", &s.QueueingMethod, tickets.FIFO, tickets.Random, tickets.Passthrough, tickets.Reject),
		choose("hearth_policy", &s.Policy, string(tickets.Leases), string(tickets.Counters), string(tickets.Curve),
			string(tickets.Even)),
		choose("default_template_language (for another, give custom_page_html)", &s.DefaultTemplateLanguage, languageNames()...),
		checkTurnstile(s))
}

// checkTurnstile accepts what treats every visitor as a room without Turnstile does. Cloudflare's default,
// which its Terraform provider sends, is an invisible check whose result is only counted.
func checkTurnstile(s *catalog.RoomSettings) error {
	err := cmp.Or(choose("turnstile_mode", &s.TurnstileMode, "off", "invisible"),
		choose("turnstile_action", &s.TurnstileAction, "log", "infinite_queue"))
	if err == nil && s.TurnstileMode != "off" && s.TurnstileAction != "log" {
		return errors.New(`turnstile_action "infinite_queue" needs Turnstile, which Hearth lacks. Set turnstile_mode to "off"`)
	}
	return err
}

func checkCookie(s *catalog.RoomSettings) error {
	a := &s.CookieAttributes
	err := cmp.Or(choose("samesite", &a.SameSite, "auto", "lax", "none", "strict"),
		choose("secure", &a.Secure, "auto", "always", "never"))
	if a.SameSite == "none" && a.Secure == "never" {
		return errors.New(`browsers drop a cookie with samesite "none" and secure "never". Change one`)
	}
	if s.CookieSuffix != "" && !plainName.MatchString(s.CookieSuffix) {
		return errors.New("cookie_suffix must be up to 128 letters, digits, dashes and underscores")
	}
	return err
}

func checkRoute(r *catalog.RoomRoute, zone *catalog.Zone) (err error) {
	if r.Host, err = route.ParseHost(r.Host); err != nil {
		return fmt.Errorf("host: %w", err)
	}
	if !route.Within(r.Host, zone.Name) {
		return fmt.Errorf("%s is not in the zone %s. Correct the host", r.Host, zone.Name)
	}
	r.Path = cmp.Or(r.Path, "/")
	if r.Path[0] != '/' || strings.ContainsAny(r.Path, "*?#") || len(r.Path) > maxText {
		return fmt.Errorf(
			"the path %.200q must begin with /, have no *, ? or #, and at most %d bytes. It covers everything below it",
			r.Path, maxText)
	}
	return nil
}

func checkEvent(r *catalog.Room, index int) error {
	e := &r.Events[index]
	s := During(r.RoomSettings, e)
	err := cmp.Or(checkName(e.Name, e.Description), checkSettings(&s))
	switch {
	case err != nil:
	case e.Start.IsZero() || !e.End.After(e.Start) || e.Opens().After(e.Start):
		err = errors.New("give prequeue_start_time (if any), event_start_time and event_end_time, in that order")
	case (e.TotalActiveUsers == nil) != (e.NewUsersPerMinute == nil):
		err = errors.New("set total_active_users and new_users_per_minute together")
	case e.Shuffle && e.Prequeue == nil:
		err = errors.New("shuffle_at_event_start needs a prequeue_start_time")
	}
	for _, other := range r.Events[:index] {
		if other.Name == e.Name || other.Opens().Before(e.End) && e.Opens().Before(other.End) {
			err = cmp.Or(err, fmt.Errorf("it has the name of the event %q, or overlaps it", other.Name))
		}
	}
	if err != nil {
		return fmt.Errorf("event %.200q: %w", e.Name, err)
	}
	return nil
}

func replace[T any](value, with *T) {
	if with != nil {
		*value = *with
	}
}

// During returns a room's settings in an event, which may be nil.
func During(s catalog.RoomSettings, e *catalog.RoomEvent) catalog.RoomSettings {
	if e != nil {
		replace(&s.TotalActiveUsers, e.TotalActiveUsers)
		replace(&s.NewUsersPerMinute, e.NewUsersPerMinute)
		replace(&s.SessionDuration, e.SessionDuration)
		replace(&s.DisableSessionRenewal, e.DisableSessionRenewal)
		replace(&s.QueueingMethod, e.QueueingMethod)
		replace(&s.CustomPageHTML, e.CustomPageHTML)
		replace(&s.TurnstileMode, e.TurnstileMode)
		replace(&s.TurnstileAction, e.TurnstileAction)
		s.QueueingMethod = cmp.Or(strings.ToLower(s.QueueingMethod), tickets.FIFO)
	}
	return s
}

// moment is a room as it is at one time.
type moment struct {
	tickets.Settings
	now   time.Time
	event *catalog.RoomEvent
}

func (m *moment) prequeueing() bool { return m.event != nil && m.now.Before(m.event.Start) }

func momentOf(r *catalog.Room, now time.Time) moment {
	m := moment{now: now}
	for i := range r.Events {
		if e := &r.Events[i]; !e.Suspended && !now.Before(e.Opens()) && now.Before(e.End) {
			m.event = e
		}
	}
	s := During(r.RoomSettings, m.event)
	m.Settings = tickets.Settings{
		Policy:    tickets.Policy(s.Policy),
		Total:     s.TotalActiveUsers,
		PerMinute: s.NewUsersPerMinute,
		Method:    s.QueueingMethod,
		Session:   time.Duration(s.SessionDuration) * time.Minute,
		NoRenewal: s.DisableSessionRenewal,
		Closed:    s.QueueAll || m.prequeueing(),
	}
	if m.prequeueing() && m.event.Shuffle {
		m.Place = tickets.MinuteOf(clock(m.event.Start)) - 1
	}
	return m
}

func clock(t time.Time) tickets.Time { return tickets.Time(t.UnixNano()) }
