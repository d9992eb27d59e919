package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// waitingRoom sends the same requests to one node and Worker, on a path with a room and on one without.
func waitingRoom(r *run) {
	c := newCluster(r, "--cores", "1").Grow(1)
	c.Deploy("shop", `export default { fetch: () => new Response("inside") }`)
	n := c.Nodes[0]
	cli := testbed.CLI(r, c.Nodes[0].API)
	cli.Run("zone", "add", "localhost")
	cli.Run("room", "create", "sale", "shop.localhost/sale", "--total-active-users", "1", "--session-duration", "30",
		"--status-code", "429")
	// Like a browser, wrk gets each renewed cookie. The page's status would fail the race.
	cookie := ""
	rates := raceAfter(r, 32, func() []string {
		renewed, _, _ := strings.Cut(n.Expect("shop/sale", "inside", "Cookie", cookie).Header.Get("Set-Cookie"), ";")
		cookie = cmp.Or(renewed, cookie)
		return []string{"-H", "Cookie: " + cookie}
	}, target{"no room", "http://" + n.Listen + "/free", "shop.localhost"},
		target{"a room", "http://" + n.Listen + "/sale", "shop.localhost"})
	heading("requests a second", "no room", "admitted", "against no room")
	row("32 clients", int(rates[0]), int(rates[1]), ratio(rates[1], rates[0]))

	before := peak(r, n)
	visitors := pick(r, 1_000_000, 6400)
	cli.Run("room", "update", "sale", "--queue-all")
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 32}}
	cookies := make([]string, visitors)
	// Each visitor comes, and comes back for a turn, which fills what the node remembers of them.
	for round := range pick(r, 2, 1) {
		began := time.Now()
		senders, _ := errgroup.WithContext(context.Background())
		for first := range 32 {
			senders.Go(func() error {
				for i := first; i < visitors; i += 32 {
					reply := testbed.Send(client, n.Request(http.MethodGet, "shop/sale", nil, "Cookie", cookies[i]))
					cookies[i], _, _ = strings.Cut(reply.Header.Get("Set-Cookie"), ";")
					if reply.Status != http.StatusTooManyRequests {
						return fmt.Errorf("a waiting visitor got %v", reply)
					}
				}
				return nil
			})
		}
		testbed.Must(r, senders.Wait())
		if round == 0 && !r.short {
			time.Sleep(20*time.Second - time.Since(began))
		}
	}
	heading("waiting visitors", "node's peak memory before", "after")
	row(visitors, before, peak(r, n))
}
