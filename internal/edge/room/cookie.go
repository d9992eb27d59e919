package room

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

// A cookie is its format's version, the hour of its key, and a visitor sealed
// with the room's ID. Each hour has a key, which opens cookies for an hour more.
const (
	cookieVersion = 1
	cookieHead    = 5
	visitorSize   = 36
	cookieSize    = cookieHead + 12 + visitorSize + 16
)

var order = binary.BigEndian

type hourKey struct {
	hour uint32
	// sealers has one for each cluster key, of which there are two while that is rotated.
	sealers []cipher.AEAD
}

type cookies struct {
	key  clusterkey.Key
	keys [4]atomic.Pointer[hourKey]
}

func hourOf(t time.Time) uint32 { return uint32(t.Unix() / 3600) }

func (c *cookies) sealersOf(hour uint32) []cipher.AEAD {
	slot := &c.keys[hour%uint32(len(c.keys))]
	key := slot.Load()
	if key == nil || key.hour != hour {
		key = &hourKey{hour: hour}
		for _, one := range c.key.All() {
			block, _ := aes.NewCipher(one.Derive(fmt.Sprint("room/", hour)))
			sealer, _ := cipher.NewGCMWithRandomNonce(block)
			key.sealers = append(key.sealers, sealer)
		}
		slot.Store(key)
	}
	return key.sealers
}

func (c *cookies) seal(room string, v tickets.Visitor, now time.Time) string {
	plain := order.AppendUint32(order.AppendUint64(make([]byte, 0, visitorSize), v.ID), uint32(v.Minute))
	for _, t := range []tickets.Time{v.Due, v.Since, v.Until} {
		plain = order.AppendUint64(plain, uint64(t))
	}
	head := order.AppendUint32(append(make([]byte, 0, cookieSize), cookieVersion), hourOf(now))
	return base64.RawURLEncoding.EncodeToString(c.sealersOf(hourOf(now))[c.key.Current()].Seal(head, nil, plain, []byte(room)))
}

// open returns a newcomer for anything that it did not seal for this room, lately.
func (c *cookies) open(room, text string, now time.Time) tickets.Visitor {
	if len(text) != base64.RawURLEncoding.EncodedLen(cookieSize) {
		return tickets.Visitor{}
	}
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(raw) != cookieSize || raw[0] != cookieVersion || order.Uint32(raw[1:])+1-hourOf(now) > 2 {
		return tickets.Visitor{}
	}
	var plain []byte
	for _, sealer := range c.sealersOf(order.Uint32(raw[1:])) {
		if plain, err = sealer.Open(nil, nil, raw[cookieHead:], []byte(room)); err == nil {
			break
		}
	}
	if err != nil {
		return tickets.Visitor{}
	}
	timeAt := func(offset int) tickets.Time { return tickets.Time(order.Uint64(plain[offset:])) }
	return tickets.Visitor{
		ID:     order.Uint64(plain),
		Minute: tickets.Minute(order.Uint32(plain[8:])),
		Due:    timeAt(12),
		Since:  timeAt(20),
		Until:  timeAt(28),
	}
}

// read returns the latest of a room's cookies. A browser may hold one for the host and one for the zone.
func (c *cookies) read(room *compiled, header http.Header, now time.Time) (latest tickets.Visitor) {
	tries := 0
	for _, line := range header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); name == room.Cookie && tries < 3 {
				tries++
				if v := c.open(room.ID, value, now); max(v.Due, v.Until) > max(latest.Due, latest.Until) {
					latest = v
				}
			}
		}
	}
	return latest
}

// header returns a Set-Cookie value. For a newcomer it removes the cookie.
func (c *cookies) header(room *compiled, v tickets.Visitor, scheme string, now time.Time) string {
	a := room.CookieAttributes
	cookie := http.Cookie{
		Name: room.Cookie, Path: "/", Domain: room.domain, HttpOnly: true, MaxAge: -1, SameSite: http.SameSiteLaxMode,
		Secure: a.Secure == "always" || a.Secure == "auto" && scheme == "https",
	}
	if a.SameSite == "strict" {
		cookie.SameSite = http.SameSiteStrictMode
	} else if a.SameSite != "lax" && cookie.Secure {
		cookie.SameSite = http.SameSiteNoneMode
	}
	if v != (tickets.Visitor{}) {
		cookie.Value = c.seal(room.ID, v, now)
		cookie.MaxAge = int((max(v.Due+tickets.PlaceKept, v.Until)-clock(now))/time.Second) + 1
	}
	return cookie.String()
}
