package catalog

import (
	"slices"
	"time"
)

const maxRoomsInZone = 1000

// Room is a waiting room. Its parts have the names of Cloudflare's API.
type Room struct {
	RoomSettings
	Stamp
	Zone    string `json:"zone_id"`
	Account string `json:"account_id"`
	// Cookie is the cookie's name, which no other room of the zone has.
	Cookie string      `json:"hearth_cookie"`
	Events []RoomEvent `json:"events,omitempty"`
	Rules  []RoomRule  `json:"rules,omitempty"`
}

// Stamp identifies a room or an event.
type Stamp struct {
	ID       string    `json:"id"`
	Created  time.Time `json:"created_on"`
	Modified time.Time `json:"modified_on"`
}

// RoomRoute is a host, and a path with everything below it.
type RoomRoute struct {
	Host string `json:"host"`
	Path string `json:"path"`
}

// RoomSettings are what a room's owner sets.
type RoomSettings struct {
	RoomRoute
	Name              string      `json:"name"`
	Description       string      `json:"description"`
	AdditionalRoutes  []RoomRoute `json:"additional_routes"`
	TotalActiveUsers  int         `json:"total_active_users"`
	NewUsersPerMinute int         `json:"new_users_per_minute"`
	// SessionDuration is in minutes.
	SessionDuration         int      `json:"session_duration"`
	DisableSessionRenewal   bool     `json:"disable_session_renewal"`
	QueueingMethod          string   `json:"queueing_method"`
	QueueingStatusCode      int      `json:"queueing_status_code"`
	QueueAll                bool     `json:"queue_all"`
	Suspended               bool     `json:"suspended"`
	CustomPageHTML          string   `json:"custom_page_html"`
	DefaultTemplateLanguage string   `json:"default_template_language"`
	JSONResponseEnabled     bool     `json:"json_response_enabled"`
	EnabledOriginCommands   []string `json:"enabled_origin_commands"`
	CookieSuffix            string   `json:"cookie_suffix"`
	CookieAttributes        struct {
		SameSite string `json:"samesite"`
		Secure   string `json:"secure"`
	} `json:"cookie_attributes"`
	TurnstileMode   string `json:"turnstile_mode"`
	TurnstileAction string `json:"turnstile_action"`
	Policy          string `json:"hearth_policy"`
}

// Routes lists all that the room covers.
func (s *RoomSettings) Routes() []RoomRoute {
	return append([]RoomRoute{s.RoomRoute}, s.AdditionalRoutes...)
}

// RoomEvent replaces some of a room's settings for a time. A nil field leaves the room's.
type RoomEvent struct {
	Stamp
	Name        string     `json:"name"`
	Description string     `json:"description"`
	Prequeue    *time.Time `json:"prequeue_start_time"`
	Start       time.Time  `json:"event_start_time"`
	End         time.Time  `json:"event_end_time"`
	Shuffle     bool       `json:"shuffle_at_event_start"`
	Suspended   bool       `json:"suspended"`

	TotalActiveUsers      *int    `json:"total_active_users"`
	NewUsersPerMinute     *int    `json:"new_users_per_minute"`
	SessionDuration       *int    `json:"session_duration"`
	DisableSessionRenewal *bool   `json:"disable_session_renewal"`
	QueueingMethod        *string `json:"queueing_method"`
	CustomPageHTML        *string `json:"custom_page_html"`
	TurnstileMode         *string `json:"turnstile_mode"`
	TurnstileAction       *string `json:"turnstile_action"`
}

// Opens is when the event or its pre-queue begins.
func (e *RoomEvent) Opens() time.Time {
	if e.Prequeue != nil {
		return *e.Prequeue
	}
	return e.Start
}

// RoomRule lets the requests that match it pass a room.
type RoomRule struct {
	ID          string    `json:"id"`
	Action      string    `json:"action"`
	Expression  string    `json:"expression"`
	Description string    `json:"description"`
	Enabled     bool      `json:"enabled"`
	Version     int       `json:"version,string"`
	Updated     time.Time `json:"last_updated"`
}

// Key is the room's in the table.
func (r *Room) Key() string { return r.Zone + "/" + r.ID }

// PutRoom stores a room whose name and routes are its own.
func (tx *Tx) PutRoom(room *Room) error {
	count := 0
	old := tx.Rooms.Get(room.Key())
	rename := old == nil || old.CookieSuffix != room.CookieSuffix
	if rename {
		room.Cookie = "__cf_waitingroom"
		if room.CookieSuffix != "" {
			room.Cookie += "_" + room.CookieSuffix
		}
	}
	for _, other := range tx.Rooms.Prefix(room.Zone + "/") {
		if other == old {
			continue
		}
		count++
		if other.Name == room.Name {
			return fail(ErrTaken, "the zone already has a waiting room named %q. Choose another name", room.Name)
		}
		if slices.ContainsFunc(other.Routes(), func(r RoomRoute) bool { return slices.Contains(room.Routes(), r) }) {
			return fail(ErrTaken, "the waiting room %q has the same host and path. Change one of them", other.Name)
		}
		if rename && other.Cookie == room.Cookie {
			room.Cookie += "_" + room.ID[:8]
		}
	}
	if count >= maxRoomsInZone {
		return fail(ErrInvalid, "a zone can have %d waiting rooms. Delete one first", maxRoomsInZone)
	}
	put(tx, &tx.Rooms, room.Key(), *room)
	return nil
}

// DeleteRoom removes a room.
func (tx *Tx) DeleteRoom(room *Room) { remove(tx, &tx.Rooms, room.Key()) }
