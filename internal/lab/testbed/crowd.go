package testbed

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Venue is an origin that counts its active visitors: those it has seen within a session's time.
type Venue struct {
	*httptest.Server
	session time.Duration

	mu   sync.Mutex
	seen map[string]time.Time
	most int
}

// StartVenue listens on loopback.
func StartVenue(t T, session time.Duration) *Venue {
	v := &Venue{session: session, seen: map[string]time.Time{}}
	v.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v.mu.Lock()
		v.seen[r.Header.Get("Visitor")] = time.Now()
		v.mu.Unlock()
		v.Count()
		w.Header().Set("Cache-Control", "no-store")
		_, _ = io.WriteString(w, "inside")
	}))
	t.Cleanup(v.Close)
	return v
}

// Count returns how many are active, the most that ever were, and how many came in all.
func (v *Venue) Count() (active, most, total int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	since := time.Now().Add(-v.session)
	for _, last := range v.seen {
		if last.After(since) {
			active++
		}
	}
	v.most = max(v.most, active)
	return active, v.most, len(v.seen)
}

// Crowd is visitors who keep their cookies and come back when they are told to.
type Crowd struct {
	// Evicted counts admitted visitors who were sent back to the queue.
	Evicted atomic.Int64
	stop    context.CancelFunc
	running sync.WaitGroup
}

// StartCrowd sends visitors to a URL over some seconds, each to one node or, if that is
// dead, the next. Once in, a visitor makes a request every 5 s for as long as stay says.
func (c *Cluster) StartCrowd(url string, count int, over time.Duration, stay func(visitor int) time.Duration) *Crowd {
	crowd := new(Crowd)
	var ctx context.Context
	ctx, crowd.stop = context.WithCancel(context.Background())
	c.T.Cleanup(crowd.Stop)
	client := &http.Client{
		Timeout:   20 * time.Second,
		Transport: &http.Transport{MaxIdleConnsPerHost: 100, MaxConnsPerHost: 100},
	}
	for i := range count {
		crowd.running.Go(func() {
			cookie := ""
			node := i
			entered := time.Time{}
			for wait := over * time.Duration(i) / time.Duration(count); entered.IsZero() || time.Since(entered) < stay(i); {
				select {
				case <-time.After(wait):
				case <-ctx.Done():
					return
				}
				reply := Send(client,
					c.Nodes[node%len(c.Nodes)].Request(http.MethodGet, url, nil, "Cookie", cookie, "Visitor", fmt.Sprint(i)))
				if set := reply.Header.Get("Set-Cookie"); set != "" {
					cookie, _, _ = strings.Cut(set, ";")
				}
				seconds, _ := strconv.Atoi(reply.Header.Get("Refresh"))
				wait = 5 * time.Second
				switch {
				case reply.Err != nil:
					node = node + 1
					wait = time.Second
				case seconds > 0 && !entered.IsZero():
					crowd.Evicted.Add(1)
					return
				case seconds > 0:
					wait = time.Duration(seconds) * time.Second
				case entered.IsZero():
					entered = time.Now()
				}
			}
		})
	}
	return crowd
}

// Stop sends everyone home.
func (c *Crowd) Stop() {
	c.stop()
	c.running.Wait()
}
