package room

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/edge/room/rule"
	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func jar(secret string) *cookies {
	key, _ := clusterkey.Parse(strings.Repeat(secret, 40))
	return &cookies{key: key}
}

func TestOnlyItsOwnFreshCookiesOpen(t *testing.T) {
	c := jar("a")
	v := tickets.Visitor{ID: 1, Minute: 2, Due: 3, Since: 4, Until: 5}
	text := c.seal("room", v, noon)
	if got := c.open("room", text, noon.Add(90*time.Minute)); got != v {
		t.Fatalf("after the key has turned: %v", got)
	}
	for what, got := range map[string]tickets.Visitor{
		"another room's": c.open("other", text, noon), "another cluster's": jar("b").open("room", text, noon), "an old": c.open("room", text, noon.Add(2*time.Hour)),
	} {
		if got != (tickets.Visitor{}) {
			t.Errorf("%s cookie opens", what)
		}
	}
}

func FuzzCookie(f *testing.F) {
	c := jar("a")
	v := tickets.Visitor{ID: 7}
	f.Add(c.seal("room", v, noon))
	f.Fuzz(func(t *testing.T, text string) {
		if got := c.open("room", text, noon); got != v && got != (tickets.Visitor{}) {
			t.Fatalf("forged %v", got)
		}
	})
}

func shop(expression string) *index {
	r := &catalog.Room{Rules: []catalog.RoomRule{{Expression: expression, Enabled: true}}}
	return &index{byHost: map[string][]cover{"h": {{"/shop", compile(r, nil)}}}}
}

func TestOtherSpellingsAreGuarded(t *testing.T) {
	x := shop(`ends_with(http.request.uri.path, ".css") or starts_with(http.request.uri.path, "/shop/free/")`)
	for want, targets := range map[bool]string{
		true: `/shop /shop/ /shop?x //shop /./shop /%73hop /%2573hop /SHOP /x/../shop /x/%2e%2E/shop /x\..\shop /shop;a /x/..;/shop /shop#x /shop/../x
			/shop/free/../pay /shop/pay;.css /shop/pay?.css /a%2fb/../shop /shop/pay#.css`,
		false: `/ /shopping /x/shop /?/shop /shop/a.css /shop/free/a%20b`,
	} {
		for target := range strings.FieldsSeq(targets) {
			if got := x.find(rule.Request{Host: "h", Target: target}) != nil; got != want {
				t.Errorf("%s: guarded is %v", target, got)
			}
		}
	}
}

func FuzzReadings(f *testing.F) {
	f.Add("x/../shop/%41")
	x := shop("not true")
	f.Fuzz(func(t *testing.T, rest string) {
		guarded := x.find(rule.Request{Host: "h", Target: "/" + rest}) != nil
		if u, err := url.Parse("http://h/" + rest); err == nil && !guarded && strings.HasPrefix(u.ResolveReference(u).Path, "/shop/") {
			t.Fatal("it gets around the room")
		}
	})
}

func TestATurnCountsOnce(t *testing.T) {
	var seen turns
	now := clock(noon)
	refused := 0
	for id := range uint64(100_000) {
		if !seen.isFirstUse(tickets.Visitor{ID: id, Due: now}, now) {
			refused++
		}
	}
	if refused > 1 || seen.isFirstUse(tickets.Visitor{ID: 5, Due: now}, now+tickets.Refresh) {
		t.Fatalf("%d new turns were refused, or an old one counted", refused)
	}
}

func TestAShuffledPrequeueSharesOnePlace(t *testing.T) {
	r := &catalog.Room{Events: []catalog.RoomEvent{{Prequeue: new(noon.Add(-time.Hour)), Start: noon, End: noon.Add(time.Hour), Shuffle: true, QueueingMethod: new("random")}}}
	early := momentOf(r, noon.Add(-time.Hour))
	late := momentOf(r, noon.Add(-time.Second))
	during := momentOf(r, noon)
	after := momentOf(r, noon.Add(time.Hour))
	if !early.Closed || early.Place != late.Place || late.Place >= tickets.MinuteOf(clock(noon)) || during.Closed || during.Method != "random" || after.event != nil {
		t.Fatal(early, late, during, after)
	}
}

func TestTemplatesReadNoFiles(t *testing.T) {
	if page, err := Preview("\ufeffa{{> room.go}}{{> page}}b {{waitTimeFormatted}}"); err != nil || string(page) != "ab 10 minutes" {
		t.Fatalf("%q (%v)", page, err)
	}
}

func TestThePageIsInTheVisitorsLanguage(t *testing.T) {
	for header, want := range map[string]string{
		"de-AT,de;q=0.9,en;q=0.8": "de-DE", "sv,fr;q=0.5": "fr-FR", "en;q=0.1,ja": "ja-JP", "zh-HK": "zh-TW", "zh": "zh-CN",
		"pt-PT": "pt-BR", "en-GB": "en-US", "sv": "it-IT", "": "it-IT", "*": "it-IT", "de;q=0": "it-IT", "<b>": "it-IT",
	} {
		if got := languageFor(header, languageNamed("it-IT")).Name; got != want {
			t.Errorf("%q: got %s, want %s", header, got, want)
		}
	}
	for _, l := range languages {
		for key := range languages[0].Text {
			if l.Text[key] == "" {
				t.Errorf("%s lacks %s", l.Name, key)
			}
		}
		if words := fmt.Sprintf(l.Range, l.duration(61), l.duration(122)); strings.Contains(words, "%") {
			t.Errorf("%s: %s", l.Name, words)
		}
	}
	if got := languageNamed("pl-PL").duration(2*60+25) + ", " + languages[0].duration(61); got != "2 godziny i 25 minut, 1 hour and 1 minute" {
		t.Error(got)
	}
}
