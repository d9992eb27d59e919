package testbed

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// LoadWorker is the code of the Workers "clocks" and "stores".
//
//go:embed loads.js
var LoadWorker string

// EndlessQuery is a path of "stores".
var EndlessQuery = Query("SLOW", "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n")

// Query is the path by which "stores" runs SQL in one of its databases, DB or SLOW.
func Query(database, sql string) string {
	return "stores/query?" + url.Values{"database": {database}, "sql": {sql}}.Encode()
}

// DeployClocks deploys "clocks", which has objects. The first deploy makes their class.
func (c *Cluster) DeployClocks(first bool) {
	c.T.Helper()
	pairs := []any{"bindings", []map[string]string{{"type": "durable_object_namespace", "name": "CLOCKS", "class_name": "Clock"}}}
	if first {
		pairs = append(pairs, "migrations", map[string]any{"new_tag": "v1", "new_sqlite_classes": []string{"Clock"}})
	}
	c.Deploy("clocks", LoadWorker, pairs...)
}

// DeployStores deploys "stores", with a KV namespace, two databases, a bucket and a queue.
func (c *Cluster) DeployStores() {
	c.T.Helper()
	create := func(path, field, name string) string {
		var made struct{ ID, UUID string }
		Must(c.T, c.Live().API.Call(context.Background(), http.MethodPost, "/accounts/{account}/"+path, map[string]string{field: name}, &made))
		return made.ID + made.UUID
	}
	create("r2/buckets", "name", "loads")
	create("queues", "queue_name", "loads")
	c.Deploy("stores", LoadWorker, "bindings", []map[string]string{
		{"type": "kv_namespace", "name": "KV", "namespace_id": create("storage/kv/namespaces", "title", "loads")},
		{"type": "d1", "name": "DB", "id": create("d1/database", "name", "loads")},
		{"type": "d1", "name": "SLOW", "id": create("d1/database", "name", "slow")},
		{"type": "r2_bucket", "name": "R2", "bucket_name": "loads"},
		{"type": "queue", "name": "QUEUE", "queue_name": "loads"},
	})
}

// GrowDatabase adds so many megabytes of random bytes to the table "bulk" in the database DB of "stores".
func (n *Node) GrowDatabase(megabytes int) {
	n.cluster.T.Helper()
	n.Expect(Query("DB", "CREATE TABLE IF NOT EXISTS bulk (data BLOB)"), "[]")
	for left := megabytes; left > 0; left -= 10 {
		n.Expect(Query("DB", fmt.Sprintf(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT %d)
			INSERT INTO bulk SELECT randomblob(100000) FROM n`, 10*min(left, 10))), "[]")
	}
}

// OneRow is a path that answers with [100000] once the database has grown.
var OneRow = Query("DB", "SELECT length(data) FROM bulk WHERE rowid = 7")

// Herd is objects of "clocks" whose alarms are due at one instant. The nodes must allow outbound calls to loopback.
type Herd struct {
	Due  time.Time
	size int
	t    T

	mu   sync.Mutex
	rung map[string]bool
	last time.Time
}

// ArmHerd sets the alarms. They are due after the notice, within which they must all have been set.
func (n *Node) ArmHerd(name string, size int, notice time.Duration) *Herd {
	t := n.cluster.T
	t.Helper()
	h := &Herd{Due: time.Now().Add(notice), size: size, t: t, rung: map[string]bool{}}
	bell := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if !h.rung[r.URL.Path] {
			h.rung[r.URL.Path] = true
			h.last = time.Now()
		}
	}))
	t.Cleanup(bell.Close)
	var arming errgroup.Group
	arming.SetLimit(64)
	for i := range size {
		arming.Go(func() error {
			url := fmt.Sprintf("clocks/arm?name=%s%d&due=%d&bell=%s/%[2]d", name, i, h.Due.UnixMilli(), bell.URL)
			reply := n.Get(url)
			// On a busy machine some of these calls are shed, unrun.
			for reply.Status == http.StatusServiceUnavailable && time.Now().Before(h.Due) {
				reply = n.Get(url)
			}
			if reply.Status != http.StatusOK {
				return fmt.Errorf("setting alarm %d: %v", i, reply)
			}
			return nil
		})
	}
	Must(t, arming.Wait())
	t.Logf("%d alarms were set %v before they are due", size, time.Until(h.Due).Round(time.Second))
	if time.Now().After(h.Due) {
		t.Fatalf("that is too late")
	}
	return h
}

// Rung counts the objects whose alarms have run.
func (h *Herd) Rung() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.rung)
}

// Await waits until so many alarms have run, and returns how late the last was. It ends the test if they stop coming.
func (h *Herd) Await(count int) time.Duration {
	h.t.Helper()
	time.Sleep(time.Until(h.Due))
	for rung := h.Rung(); rung < count; rung = h.Rung() {
		Eventually(h.t, fmt.Sprintf("more than %d of %d alarms have run", rung, h.size), func() bool { return h.Rung() > rung })
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.last.Sub(h.Due)
}

// Upload puts random bytes into the bucket of "stores", and returns their SHA-256.
func (n *Node) Upload(key string, size int64) []byte {
	t := n.cluster.T
	t.Helper()
	sum := sha256.New()
	put := n.Request(http.MethodPut, "stores/upload?key="+key, io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sum))
	put.ContentLength = size
	Contains(t, Send(patient, put), fmt.Sprintf("200 \"%d\"", size))
	return sum.Sum(nil)
}

// slowVisitor has a small receive buffer, as the network's own would be on a slow line.
var slowVisitor = &http.Client{Transport: &http.Transport{
	DisableCompression: true,
	DisableKeepAlives:  true,
	DialContext: (&net.Dialer{Control: func(_, _ string, conn syscall.RawConn) error {
		return conn.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 64<<10) })
	}}).DialContext,
}}

// DownloadSlowly has visitors read a URL at 64 kB/s, until all have done so for a while. They then
// read the rest at full speed. It fails unless each gets bytes with this SHA-256.
func (n *Node) DownloadSlowly(url string, sum []byte, visitors int, slowFor time.Duration) error {
	var begun atomic.Int64
	var hurry atomic.Bool
	downloads, ctx := errgroup.WithContext(context.Background())
	// They come a few at a time, so that what is tested is their number and not their rate.
	arriving := make(chan struct{}, 4)
	for range visitors {
		arriving <- struct{}{}
		downloads.Go(func() error {
			resp, err := slowVisitor.Do(n.Request(http.MethodGet, url, nil).WithContext(ctx))
			<-arriving
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				said, _ := io.ReadAll(resp.Body)
				return fmt.Errorf("after %d downloads had begun, one got %s: %.200s", begun.Load(), resp.Status, said)
			}
			if begun.Add(1) == int64(visitors) {
				time.AfterFunc(slowFor, func() { hurry.Store(true) })
			}
			got := sha256.New()
			for ; err == nil && !hurry.Load(); time.Sleep(time.Second) {
				_, err = io.CopyN(got, resp.Body, 64_000)
			}
			if _, err := io.Copy(got, resp.Body); err != nil {
				return fmt.Errorf("after %d downloads had begun: %w", begun.Load(), err)
			}
			if !slices.Equal(got.Sum(nil), sum) {
				return fmt.Errorf("a download of %s got other bytes", url)
			}
			return nil
		})
	}
	return downloads.Wait()
}
