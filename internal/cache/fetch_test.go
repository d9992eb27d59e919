package cache

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// site is a data center of caching nodes in front of one origin, all in memory.
type site struct {
	t       *testing.T
	network peer.MemoryNetwork
	nodes   []*Cache
	origin  *relay.Client
	edit    func(func(*catalog.Tx) error)
	// asked counts the origin's requests.
	asked atomic.Int32
}

func newSite(t *testing.T, nodes int, origin func(s *site, w http.ResponseWriter, r *http.Request)) *site {
	s := &site{t: t}
	server := &h1.Server{Log: slog.Default(), MaxHead: 1 << 16, IdleFor: time.Minute}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.asked.Add(1)
		origin(s, w, r)
	})
	s.origin = &relay.Client{IdleFor: time.Second, Dial: func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		server.ServeConn(far)
		return near, nil
	}}
	shared := catalogtest.New(t)
	s.edit = shared.Edit
	for i := range nodes {
		cluster := s.network.Add(peer.Info{Name: fmt.Sprint("n", i), CacheMiB: 1, Weight: 1})
		metrics := prometheus.NewRegistry()
		c, err := Open(Config{
			Dir:     t.TempDir(),
			Size:    32 << 20,
			Catalog: shared.Catalog,
			Cluster: cluster,
			Homes:   homes.New(cluster, shared.Catalog, metrics),
			Origins: s,
			Metrics: metrics,
		})
		if err != nil {
			t.Fatal(err)
		}
		s.nodes = append(s.nodes, c)
	}
	t.Cleanup(func() {
		for _, c := range s.nodes {
			c.Close()
		}
		s.network.Close()
		s.origin.Close()
		server.Close()
	})
	return s
}

func (s *site) Do(ctx context.Context, _ origin.Server, req *relay.Request) (*relay.Response, error) {
	return s.origin.Do(ctx, req)
}

// send returns the cache's status and the body, or "aborted".
func (s *site) send(ctx context.Context, node int, method string) (answer string) {
	return s.sendTo(ctx, httptest.NewRecorder(), node, method, "")
}

func (s *site) sendTo(ctx context.Context, w *httptest.ResponseRecorder, node int, method, headers string) (answer string) {
	defer func() {
		if cause := recover(); cause == http.ErrAbortHandler {
			answer = "aborted"
		} else if cause != nil {
			panic(cause)
		}
	}()
	req := &relay.Request{Method: method, Target: "/page", Host: "example.com", Header: header(headers)}
	s.nodes[node].Serve(ctx, w, &Ask{Op: Fetch, Account: "a", Zone: "z", AllPaths: true, Scheme: "http", Request: req})
	return w.Header().Get(statusHeader) + " " + w.Body.String()
}

func (s *site) expect(want string) {
	s.t.Helper()
	if got := s.send(s.t.Context(), 0, http.MethodGet); got != want {
		s.t.Fatalf("got %q, want %q", got, want)
	}
	synctest.Wait()
}

// crowd sends so many requests at once, spread over the nodes, and counts their answers.
func (s *site) crowd(size int) map[string]int {
	var mu sync.Mutex
	var visitors sync.WaitGroup
	answers := map[string]int{}
	for i := range size {
		visitors.Go(func() {
			answer := s.send(s.t.Context(), i%len(s.nodes), http.MethodGet)
			mu.Lock()
			defer mu.Unlock()
			answers[answer]++
		})
	}
	visitors.Wait()
	return answers
}

// slowOrigin takes a second, and answers with the number of the request.
func slowOrigin(cacheControl string) func(*site, http.ResponseWriter, *http.Request) {
	return func(s *site, w http.ResponseWriter, _ *http.Request) {
		number := s.asked.Load()
		time.Sleep(time.Second)
		w.Header().Set("Cache-Control", cacheControl)
		fmt.Fprint(w, number)
	}
}

func TestRequestsForOneURLShareAFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 3, slowOrigin("max-age=60"))
		if got := s.crowd(30); !maps.Equal(got, map[string]int{"MISS 1": 1, "HIT 1": 29}) {
			t.Fatalf("got %v", got)
		}
	})
}

func TestASharedFetchOutlivesTheVisitorWhoBeganIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 1, slowOrigin("max-age=60"))
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		go s.send(impatient, 0, http.MethodGet)
		synctest.Wait()
		s.expect("HIT 1")
	})
}

func TestRequestsForAnUncacheableURLDoNotQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 1, slowOrigin("private"))
		began := time.Now()
		s.crowd(20)
		// They wait for the first, and then all go at once.
		if took := time.Since(began); took != 2*time.Second || s.asked.Load() != 20 {
			t.Fatalf("%d requests to the origin took %v", s.asked.Load(), took)
		}
	})
}

func TestAStaleResponseIsServedWhileOneRefreshRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 1, slowOrigin("max-age=10, stale-while-revalidate=60"))
		s.expect("MISS 1")
		time.Sleep(20 * time.Second)
		if got := s.crowd(10); !maps.Equal(got, map[string]int{"UPDATING 1": 10}) {
			t.Fatalf("got %v", got)
		}
		time.Sleep(2 * time.Second)
		s.expect("HIT 2")
	})
}

func TestAStaleResponseIsRevalidatedOrStandsInForAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 1, func(s *site, w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Etag", `"a"`)
			w.Header().Set("Cache-Control", "max-age=10, stale-if-error=30")
			switch {
			case s.asked.Load() > 2:
				w.Header().Del("Cache-Control")
				w.WriteHeader(http.StatusBadGateway)
			case r.Header.Get("If-None-Match") == `"a"`:
				w.WriteHeader(http.StatusNotModified)
			default:
				fmt.Fprint(w, "page")
			}
		})
		for _, want := range []string{"MISS page", "REVALIDATED page", "STALE page", "DYNAMIC "} {
			s.expect(want)
			time.Sleep(25 * time.Second)
		}
	})
}

func TestAChangeVoidsEveryFetchUnderWay(t *testing.T) {
	for _, kind := range []string{"shared", "after an uncacheable response", "after a long wait for another"} {
		t.Run(kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var page atomic.Value
				page.Store("old")
				s := newSite(t, 1, func(s *site, w http.ResponseWriter, r *http.Request) {
					body := page.Load()
					switch first := s.asked.Load() == 1; {
					case r.Method == http.MethodPost:
						page.Store("new")
					case first && kind == "after an uncacheable response":
						w.Header().Set("Cache-Control", "private")
					default:
						time.Sleep(80 * time.Second)
						w.Header().Set("Cache-Control", "max-age=3600")
						fmt.Fprint(w, body)
					}
				})
				if kind != "shared" {
					go s.send(t.Context(), 0, http.MethodGet)
					synctest.Wait()
				}
				go s.send(t.Context(), 0, http.MethodGet)
				time.Sleep(40 * time.Second)
				s.send(t.Context(), 0, http.MethodPost)
				time.Sleep(100 * time.Second)
				s.expect("MISS new")
			})
		})
	}
}

func TestABrokenOriginMakesNoNodeSuspect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 4, func(_ *site, w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Cache-Control", "max-age=60")
			w.Header().Set("Content-Length", "100")
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		})
		for node, c := range s.nodes {
			if got := s.send(t.Context(), node, http.MethodGet); got != "aborted" {
				t.Errorf("got %q", got)
			}
			for _, p := range c.config.Cluster.View().Peers {
				if p.Suspect() {
					t.Errorf("node %d suspects %s", node, p.Name)
				}
			}
		}
	})
}

// arrival is a visitor's end of a response, which tells when its first byte came.
type arrival struct {
	*httptest.ResponseRecorder
	first time.Time
}

func (a *arrival) Write(p []byte) (int, error) {
	if a.first.IsZero() && len(p) > 0 {
		a.first = time.Now()
	}
	return a.ResponseRecorder.Write(p)
}

func TestThoseWhoShareAMissGetItAsItArrives(t *testing.T) {
	// The second is too large to store, which shows only once it has begun.
	for _, size := range []int{100, 9 << 20} {
		synctest.Test(t, func(t *testing.T) {
			body := noise(size, 1)
			s := newSite(t, 2, func(_ *site, w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Cache-Control", "max-age=600")
				_, _ = io.WriteString(w, body[:10])
				_ = http.NewResponseController(w).Flush()
				time.Sleep(time.Minute)
				_, _ = io.WriteString(w, body[10:])
			})
			var visitors sync.WaitGroup
			for i := range 4 {
				visitors.Go(func() {
					began := time.Now()
					w := &arrival{ResponseRecorder: httptest.NewRecorder()}
					req := &relay.Request{Method: http.MethodGet, Target: "/", Host: "example.com", Header: http.Header{}}
					s.nodes[i%2].Serve(t.Context(), w, &Ask{Op: Fetch, Account: "a", Zone: "z", AllPaths: true, Scheme: "http", Request: req})
					if !w.first.Equal(began) || w.Body.String() != body {
						t.Errorf("visitor %d waited %v, and got %d bytes", i, w.first.Sub(began), w.Body.Len())
					}
				})
				time.Sleep(time.Second)
			}
			if s.asked.Load() != 1 {
				t.Errorf("the origin was asked %d times", s.asked.Load())
			}
			visitors.Wait()
		})
	}
}

func TestAStalledBodyHoldsNobodyWhoComesLaterOrLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 1, func(s *site, w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Cache-Control", "max-age=600")
			if s.asked.Load() == 1 {
				_ = http.NewResponseController(w).Flush()
				<-t.Context().Done()
				return
			}
			fmt.Fprint(w, "whole")
		})
		began := time.Now()
		leaving, cancel := context.WithTimeout(t.Context(), waitForShared)
		defer cancel()
		if got := s.send(leaving, 0, http.MethodGet); got != "aborted" {
			t.Errorf("the first visitor got %q", got)
		}
		s.expect("MISS whole")
		s.expect("HIT whole")
		if waited := time.Since(began); waited != waitForShared {
			t.Errorf("they waited %v", waited)
		}
	})
}

func TestA304ForAnotherResponseConfirmsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 1, func(s *site, w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "no-cache")
			w.Header().Set("Etag", fmt.Sprintf(`"%d"`, s.asked.Load()))
			if r.Header["If-None-Match"] != nil {
				w.WriteHeader(http.StatusNotModified)
			}
			fmt.Fprint(w, s.asked.Load())
		})
		s.expect("MISS 1")
		s.expect("MISS 3")
	})
}

func TestAHotURLIsCopiedAndItsChangesReachTheCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var version atomic.Int32
		s := newSite(t, 3, func(_ *site, w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Cache-Control", "max-age=600")
			fmt.Fprint(w, version.Load())
		})
		// heat returns how many nodes answer from a copy once it is over.
		heat := func(rate int) (borrowers int) {
			for _, c := range s.nodes {
				for range 3 * rate {
					if got := s.send(t.Context(), slices.Index(s.nodes, c), http.MethodGet); !strings.HasSuffix(got, fmt.Sprint(" ", version.Load())) {
						t.Fatalf("got %q, after version %d", got, version.Load())
					}
					time.Sleep(time.Second / time.Duration(3*rate))
				}
				if testutil.ToFloat64(c.copyHits) > 0 {
					borrowers++
				}
			}
			return borrowers
		}
		few := heat(10)
		many := heat(100)
		if few != 0 || many != 2 {
			t.Fatalf("%d nodes had copies at first, and then %d", few, many)
		}
		for _, change := range []func(){
			func() { s.send(t.Context(), 0, http.MethodPost) },
			func() {
				s.edit(func(tx *catalog.Tx) error {
					tx.Purge(&catalog.Zone{ID: "z", Account: "a"}, catalog.PurgePrefix, "example.com/pa")
					return nil
				})
			},
		} {
			s.crowd(6 * hotRequests)
			synctest.Wait()
			version.Add(1)
			change()
			for answer := range s.crowd(9) {
				if !strings.HasSuffix(answer, fmt.Sprint(" ", version.Load())) {
					t.Fatalf("got %q, after version %d", answer, version.Load())
				}
			}
			time.Sleep(2 * copyLifetime)
		}
	})
}
