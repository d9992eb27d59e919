package kvcache

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// fetchTime is how long the storage Worker's answer takes to come.
const fetchTime = time.Second

// fixture is a cache before a namespace in which every key has one value.
type fixture struct {
	*Cache
	t *testing.T

	value           atomic.Value
	expiration      atomic.Int64
	fetches         atomic.Int64
	failing, isDown atomic.Bool
	// moving makes the next fetch end as one does whose object has moved.
	moving atomic.Bool
}

func withCache(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t}
		f.Cache = New(f.isDown.Load, prometheus.NewRegistry())
		f.value.Store("one")
		test(f)
		time.Sleep(time.Minute)
	})
}

func (f *fixture) fetch(ctx context.Context, req *relay.Request) (*relay.Response, error) {
	f.fetches.Add(1)
	value := f.value.Load().(string)
	time.Sleep(fetchTime)
	if f.failing.Load() {
		return nil, fault.Lost
	}
	if f.moving.Swap(false) {
		return nil, &fault.Fault{Status: http.StatusInternalServerError, Message: "Network connection lost."}
	}
	near, far := net.Pipe()
	go func() {
		_, _ = http.ReadRequest(bufio.NewReader(far))
		fmt.Fprintf(far, "HTTP/1.1 200 OK\r\nConnection: close\r\n%s: %d\r\nContent-Length: %d\r\n\r\n%s",
			expirationHeader, f.expiration.Load(), len(value), value)
	}()
	return (&relay.Client{Dial: func(context.Context) (net.Conn, error) { return near, nil }}).Do(ctx, req)
}

func (f *fixture) read(target string) string {
	w := httptest.NewRecorder()
	served, err := f.Serve(f.t.Context(), w, "namespace", &relay.Request{Method: http.MethodGet, Target: target}, Source{Single: f.fetch})
	switch {
	case err != nil:
		return "failed"
	case !served:
		return "passed on"
	case w.Code == http.StatusNotFound:
		return "absent"
	}
	return w.Body.String()
}

func (f *fixture) expect(target, want string, fetches int64) {
	f.t.Helper()
	if got := f.read(target); got != want || f.fetches.Load() != fetches {
		f.t.Fatalf("%s: got %.20q after %d fetches, want %q after %d", target, got, f.fetches.Load(), want, fetches)
	}
}

func (f *fixture) write(value string, status int) {
	f.value.Store(value)
	resp := new(relay.Response)
	resp.Status = status
	f.Answered("namespace", &relay.Request{Method: http.MethodPut, Target: "/%6b?urlencoded=true"}, resp)
}

func TestAValueIsAsFreshAsItsReaderAsks(t *testing.T) {
	withCache(t, func(f *fixture) {
		var readers sync.WaitGroup
		for range 20 {
			readers.Go(func() { f.read("/k") })
		}
		readers.Wait()
		f.value.Store("two")
		time.Sleep(40 * time.Second)
		f.expect("/k", "one", 1)
		f.expect("/k?cache_ttl=30", "two", 2)
		f.value.Store("three")
		time.Sleep(defaultTTL)
		f.expect("/k?cache_ttl=3600", "two", 2)
		f.expect("/k", "three", 3)
	})
}

func TestAWriterSeesItsWriteEvenIfAReadWasUnderWay(t *testing.T) {
	withCache(t, func(f *fixture) {
		go f.read("/k")
		synctest.Wait()
		f.write("two", http.StatusOK)
		time.Sleep(2 * fetchTime)
		f.expect("/k", "two", 2)
		f.write("three", http.StatusOK)
		f.failing.Store(true)
		f.expect("/k", "failed", 3)
	})
}

func TestAValueIsStaleRatherThanFailedButNeverPastItsExpiration(t *testing.T) {
	withCache(t, func(f *fixture) {
		f.expiration.Store(time.Now().Add(time.Hour).UnixMilli())
		f.expect("/k", "one", 1)
		f.failing.Store(true)
		f.write("lost", http.StatusInternalServerError)
		f.expect("/k", "one", 2)
		time.Sleep(defaultTTL + staleFor)
		f.expect("/k", "failed", 3)
		f.isDown.Store(true)
		began := time.Now()
		if got := f.read("/k"); got != "one" || time.Since(began) > patience {
			f.t.Fatalf("got %q after %v", got, time.Since(began))
		}
		time.Sleep(time.Hour)
		if got := f.read("/k?cache_ttl=86400"); got != "absent" {
			f.t.Fatalf("got %q", got)
		}
	})
}

func TestAReadWhoseObjectMovedIsSentAgain(t *testing.T) {
	withCache(t, func(f *fixture) {
		f.moving.Store(true)
		f.expect("/k", "one", 2)
	})
}

func TestWhatIsLargeOrUnusualIsPassedOn(t *testing.T) {
	withCache(t, func(f *fixture) {
		for _, target := range []string{"/?prefix=a", "/k?cache_ttl=1", "/%zz", "/" + strings.Repeat("k", maxKey+1)} {
			f.expect(target, "passed on", 0)
		}
		f.value.Store(strings.Repeat("x", maxValue+1))
		f.expect("/k", "passed on", 1)
		f.expect("/k", "passed on", 1)
	})
}

func TestTheCacheIsBounded(t *testing.T) {
	withCache(t, func(f *fixture) {
		f.value.Store(strings.Repeat("x", maxValue))
		for i := range maxBytes/maxValue + 1 {
			f.read(fmt.Sprint("/", i))
		}
		if f.used > maxBytes || f.entries.Contains(name{"namespace", "0"}) {
			f.t.Fatalf("it holds %d bytes", f.used)
		}
	})
}

func TestABatchKeepsWhatItReadUnlessAWriteHasEndedMeanwhile(t *testing.T) {
	withCache(t, func(f *fixture) {
		f.value.Store(`[{"value":"b2xk"},{"value":"b2xk"},null,{"value":null}]`)
		var reading sync.WaitGroup
		reading.Go(func() {
			f.getTogether(f.t.Context(), "namespace", []string{"k", "other", "absent", "large"}, defaultTTL, f.fetch)
		})
		time.Sleep(fetchTime / 2)
		f.write("new", http.StatusOK)
		reading.Wait()
		f.expect("/other", "old", 1)
		f.expect("/absent", "absent", 1)
		f.expect("/k", "new", 2)
		f.expect("/large", "new", 3)
	})
}
