package e2e

import (
	"net/http"
	"reflect"
	"testing"
	"time"

	"github.com/cloudflare/cloudflare-go/v7/option"
	wr "github.com/cloudflare/cloudflare-go/v7/waiting_rooms"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// fieldsLike stands in for cloudflare.F, whose package imports all of Cloudflare's
// services and takes minutes to compile. The fields' type cannot be named from here.
func fieldsLike[T, Field any](Field) func(T) Field {
	return func(value T) (field Field) {
		parts := reflect.ValueOf(&field).Elem()
		parts.FieldByName("Value").Set(reflect.ValueOf(value))
		parts.FieldByName("Present").SetBool(true)
		return field
	}
}

func TestCloudflaresClientManagesRooms(t *testing.T) {
	t.Parallel()
	text := fieldsLike[string](wr.QueryParam{}.Name)
	number := fieldsLike[int64](wr.QueryParam{}.TotalActiveUsers)
	yesNo := fieldsLike[bool](wr.QueryParam{}.QueueAll)
	position := fieldsLike[wr.RuleEditParamsPosition](wr.RuleEditParams{}.Position)
	c := testbed.NewCluster(t).Grow(1)
	ctx := t.Context()
	access := c.Nodes[0].API
	zone := text(addZone(t, c, "shop.test", apitypes.ZoneSettings{}).ID)
	rooms := wr.NewWaitingRoomService(option.WithBaseURL(access.BaseURL), option.WithAPIToken(access.Token), option.WithMaxRetries(0))

	query := wr.QueryParam{Name: text("sale"), Host: text("Shop.test"), TotalActiveUsers: number(200), NewUsersPerMinute: number(200), CookieSuffix: text("a")}
	room, err := rooms.New(ctx, wr.WaitingRoomNewParams{ZoneID: zone, Query: query})
	must(t, err)
	equal(t, "the defaults", room.Host+room.Path+string(room.QueueingMethod), "shop.test/fifo")
	_, err = rooms.New(ctx, wr.WaitingRoomNewParams{ZoneID: zone, Query: query})
	contains(t, err, "already has")
	query.QueueAll = yesNo(true)
	room, err = rooms.Edit(ctx, room.ID, wr.WaitingRoomEditParams{ZoneID: zone, Query: query})
	must(t, err)
	contains(t, roomCookie(c.Nodes[0].Get("shop.test")), "__cf_waitingroom_a=")
	query.Host = text("elsewhere.test")
	_, err = rooms.Update(ctx, room.ID, wr.WaitingRoomUpdateParams{ZoneID: zone, Query: query})
	contains(t, err, "not in the zone")
	list, err := rooms.List(ctx, wr.WaitingRoomListParams{ZoneID: zone})
	must(t, err)
	equal(t, "the list", len(list.Result) == 1 && list.Result[0].QueueAll, true)

	times := wr.EventQueryParam{
		Name: text("launch"), PrequeueStartTime: text(time.Now().Add(-time.Minute).Format(time.RFC3339)), SessionDuration: number(9),
		EventStartTime: text(time.Now().Add(time.Hour).Format(time.RFC3339)), EventEndTime: text(time.Now().Add(2 * time.Hour).Format(time.RFC3339)),
	}
	event, err := rooms.Events.New(ctx, room.ID, wr.EventNewParams{ZoneID: zone, EventQuery: times})
	must(t, err)
	times.Name = text("renamed")
	_, err = rooms.Events.New(ctx, room.ID, wr.EventNewParams{ZoneID: zone, EventQuery: times})
	contains(t, err, "overlaps")
	_, err = rooms.Events.Edit(ctx, room.ID, event.ID, wr.EventEditParams{ZoneID: zone, EventQuery: times})
	must(t, err)
	details, err := rooms.Events.Details.Get(ctx, room.ID, event.ID, wr.EventDetailGetParams{ZoneID: zone})
	must(t, err)
	equal(t, "the event's details", details.Name == "renamed" && details.SessionDuration == 9 && details.TotalActiveUsers == 200, true)
	status, err := rooms.Statuses.Get(ctx, room.ID, wr.StatusGetParams{ZoneID: zone})
	must(t, err)
	equal(t, "the status", string(status.Status)+status.EventID, "event_prequeueing"+event.ID)
	_, err = rooms.Events.Delete(ctx, room.ID, event.ID, wr.EventDeleteParams{ZoneID: zone})
	must(t, err)
	_, err = rooms.Events.Get(ctx, room.ID, event.ID, wr.EventGetParams{ZoneID: zone})
	contains(t, err, "404")

	_, err = rooms.Rules.Update(ctx, room.ID, wr.RuleUpdateParams{ZoneID: zone, Rules: []wr.RuleUpdateParamsRule{{Expression: text("ssl")}}})
	must(t, err)
	rules, err := rooms.Rules.New(ctx, room.ID, wr.RuleNewParams{ZoneID: zone, Rules: wr.RuleNewParamsRules{Expression: text("not ssl")}})
	must(t, err)
	equal(t, "status past the room", c.Nodes[0].Get("shop.test").Status, http.StatusNotFound)
	rules, err = rooms.Rules.Edit(ctx, room.ID, rules.Result[1].ID, wr.RuleEditParams{
		ZoneID: zone, Enabled: yesNo(false), Position: position(wr.RuleEditParamsPosition{Index: number(1)}),
	})
	must(t, err)
	equal(t, "the first rule", rules.Result[0].Expression+rules.Result[0].Version, "not ssl2")
	equal(t, "status in the room", c.Nodes[0].Get("shop.test").Status, http.StatusOK)
	rules, err = rooms.Rules.Delete(ctx, room.ID, rules.Result[0].ID, wr.RuleDeleteParams{ZoneID: zone})
	must(t, err)
	equal(t, "rules", len(rules.Result), 1)

	preview, err := rooms.Page.Preview(ctx, wr.PagePreviewParams{ZoneID: zone, CustomHTML: text("{{waitTime}} min")})
	must(t, err)
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, preview.PreviewURL, nil)
	equal(t, "the preview", testbed.Send(http.DefaultClient, req).Body, "10 min")
	_, err = rooms.Settings.Update(ctx, wr.SettingUpdateParams{ZoneID: zone, SearchEngineCrawlerBypass: yesNo(true)})
	contains(t, err, "bypass rule")
	_, err = rooms.Delete(ctx, room.ID, wr.WaitingRoomDeleteParams{ZoneID: zone})
	must(t, err)
	_, err = rooms.Get(ctx, room.ID, wr.WaitingRoomGetParams{ZoneID: zone})
	contains(t, err, "404")
}
