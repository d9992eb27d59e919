package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// TestACrowdOnThreeDatacenters has 5,000 visitors meet a limit of 500. The limit is then
// raised twice, so that there are slots to hand out while the counter's node is dead and
// while a data center is cut off. Under scripts/long it stays at 500, and sessions end.
func TestACrowdOnThreeDatacenters(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--allow-outbound", "127.0.0.1/32", "--spares", "0", "--drain-delay", "0s")
	wires := map[string]*testbed.Wire{}
	for i := range 6 {
		n := c.Add("--datacenter", fmt.Sprint("dc", i/2))
		wires[n.Name] = n.Distance(70 * time.Millisecond)
		n.Start()
	}
	eventually(t, "the nodes have met", func() bool { return len(c.Describe()) == 6 })
	venue := testbed.StartVenue(t, time.Minute)
	zone := addZone(t, c, "shop.test", apitypes.ZoneSettings{Origin: venue.URL})
	var made apitypes.RoomView
	path := "/zones/" + zone.ID + "/waiting_rooms"
	must(t, c.Live().API.Call(t.Context(), http.MethodPost, path, object{"name": "sale", "host": "shop.test", "total_active_users": 500, "new_users_per_minute": 5000, "session_duration": 1}, &made))
	path += "/" + made.ID
	counter := func() (index int) {
		var status room.Status
		eventually(t, "the counter answers", func() bool {
			return c.Live().API.Call(t.Context(), http.MethodGet, path+"/status", nil, &status) == nil
		})
		_, _ = fmt.Sscanf(status.Counter, "n%d", &index)
		return index - 1
	}
	first := counter()
	crowd := c.StartCrowd("shop.test", 5000, 10*time.Second, func(i int) time.Duration { return time.Duration(i%100) * time.Second })
	limit := 500
	admitted := 0
	cutOff := false
	phase := func(name string, more int) {
		if long {
			// The room is all but full within a session and a minute, though slots keep ending and being taken.
			// Until a session has passed, the origin still counts those who came before the fault.
			began := time.Now()
			time.Sleep(70 * time.Second)
			for active := 0; active < 490 && !cutOff; time.Sleep(100 * time.Millisecond) {
				active, _, _ = venue.Count()
				if time.Since(began) > 2*time.Minute {
					t.Fatalf("%s: only %d are active", name, active)
				}
			}
			t.Logf("%s: waited %v", name, time.Since(began).Round(time.Second))
		} else if more > 0 {
			limit += more
			must(t, c.Live().API.Call(t.Context(), http.MethodPatch, path, object{"total_active_users": limit}, nil))
		}
		for began := time.Now(); ; time.Sleep(time.Second) {
			if _, _, total := venue.Count(); total >= admitted+max(more/2, 1) && total >= 490 {
				break
			} else if time.Since(began) > 90*time.Second {
				t.Fatalf("%s: only %d got in", name, total)
			}
		}
		time.Sleep(5 * time.Second)
		active, most, total := venue.Count()
		t.Logf("%s: %d active, at most %d of %d, %d in all", name, active, most, limit, total)
		admitted = total
		if most > limit || most < 490 || crowd.Evicted.Load() > 0 {
			t.Fatalf("%s: at most %d of %d were active, and %d were sent back", name, most, limit, crowd.Evicted.Load())
		}
	}
	phase("whole", 0)
	c.Nodes[first].Kill()
	phase("the counter's node killed", 200)
	away := 2
	for away == first/2 || away == counter()/2 {
		away--
	}
	wires[c.Nodes[2*away].Name].Cut(true)
	wires[c.Nodes[2*away+1].Name].Cut(true)
	cutOff = true
	phase("a data center cut off", 200)
}
