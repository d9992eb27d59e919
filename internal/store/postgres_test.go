package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/postgres"
	"github.com/hearth-workers/hearth/internal/store/s3"
)

func needPostgres(t *testing.T) {
	if testing.Short() {
		t.Skip("needs PostgreSQL. Run scripts/test")
	}
}

func startPostgres(t *testing.T, settings ...string) *testbed.Postgres {
	needPostgres(t)
	return testbed.NewPostgres(t).Start(settings...)
}

func tryPostgres(t *testing.T, url, bucket string) (*postgres.Store, error) {
	s, err := postgres.Open(t.Context(), url, true)
	if err == nil {
		t.Cleanup(s.Close)
	}
	if err == nil && bucket != "" {
		err = s.UseBucket(t.Context(), bucket)
	}
	return s, err
}

func openPostgres(t *testing.T, url, bucket string) *postgres.Store {
	t.Helper()
	s, err := tryPostgres(t, url, bucket)
	testbed.Must(t, err)
	return s
}

func expectValue(t *testing.T, s store.Store, key string, want []byte) {
	t.Helper()
	if got, _, err := s.Get(t.Context(), key); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%s: got %d bytes, %.20q (%v)", key, len(got), got, err)
	}
}

func TestPostgres(t *testing.T) {
	server := startPostgres(t)
	for name, url := range map[string]string{
		"directly":         server.URL(),
		"through a pooler": testbed.PostgresURL(server.StartPooler()) + "?table=pooled",
		"over TLS":         testbed.StartPostgres(t, true),
	} {
		t.Run(name, func(t *testing.T) {
			// Nodes that start together all make the table.
			var starts sync.WaitGroup
			for range 4 {
				starts.Go(func() {
					if _, err := tryPostgres(t, url, ""); err != nil {
						t.Error(err)
					}
				})
			}
			starts.Wait()
			contract(t, func() (store.Backend, error) { return tryPostgres(t, url, "") })
			s := openPostgres(t, url, "")
			for _, size := range []int{1, 5000, 9 << 20} {
				key := fmt.Sprint(`sizes/'); --\$1 é`, size)
				value := bytes.Repeat([]byte("\x00'\\\xff"), size)[:size]
				next := &store.FollowUp{Key: "counter"}
				testbed.Must(t, store.Create(store.WithFollowUp(t.Context(), next), s, key, value))
				if value, tag, _ := s.Get(t.Context(), next.Key); !next.IsRead || !bytes.Equal(next.Value, value) || next.Tag != tag {
					t.Errorf("the read that followed a write: %+v", next)
				}
				expectValue(t, s, key, value)
			}
		})
	}
}

func TestPostgresRefusesWhatCouldLoseAWrite(t *testing.T) {
	server := startPostgres(t)
	expectRefusal := func(url string, words ...string) {
		t.Helper()
		_, err := tryPostgres(t, url, "")
		testbed.Contains(t, err, words...)
		if strings.Contains(err.Error(), testbed.DatabasePassword) {
			t.Errorf("the password is in %q", err)
		}
	}
	_, err := postgres.Open(t.Context(), server.URL(), false)
	testbed.Contains(t, err, "has no table")
	s := openPostgres(t, server.URL(), "")

	server.Set("fsync", "off")
	expectRefusal(server.URL(), "fsync off")
	testbed.Contains(t, store.Put(t.Context(), s, "key", nil), "fsync off")
	server.Set("fsync", "on")
	server.Set("autovacuum", "off")
	expectRefusal(server.URL(), "autovacuum")
	server.Set("autovacuum", "on")
	server.Query("ALTER TABLE hearth_store SET UNLOGGED")
	expectRefusal(server.URL(), "SET LOGGED")
	server.Query("CREATE TABLE orders (id int)")
	expectRefusal(server.URL()+"?table=orders", "another program's")
	expectRefusal(server.URL()+"?table=a.b", "small letters")
	expectRefusal(server.URL()+"?sslmode=perhaps", "sslmode")
	expectRefusal(server.URL()+"?default_query_exec_mode=exec", "take default_query_exec_mode out")
	expectRefusal(server.URL()+"?password=a&"+testbed.DatabasePassword, "no URL")
	expectRefusal(server.URL()+"s", `"shops" does not exist`)
	expectRefusal(strings.Replace(server.URL(), "app:", "app:x", 1), "password authentication failed")
}

func TestPostgresKeepsWritesThoughItsDefaultIsNotToWait(t *testing.T) {
	server := startPostgres(t, "--synchronous_commit=off", "--wal_writer_delay=10s")
	s := openPostgres(t, testbed.PostgresURL(server.StartPooler()), "")
	testbed.Must(t, store.Put(t.Context(), s, "key", []byte("kept")))
	server.Crash()
	expectValue(t, openPostgres(t, server.Start().URL(), ""), "key", []byte("kept"))
}

func TestWritesThatArriveTogetherShareACommit(t *testing.T) {
	server := startPostgres(t)
	wire := testbed.StartWire(t, server.Address)
	s := openPostgres(t, testbed.PostgresURL(wire.Address), "")
	wire.Set(testbed.Throttle)
	const count = 200
	var writes sync.WaitGroup
	var mu sync.Mutex
	winners := 0
	for i := range 2 * count {
		writes.Go(func() {
			err := store.Create(t.Context(), s, fmt.Sprint("key", i/2), nil)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				winners++
			} else if !errors.Is(err, store.ErrConflict) {
				t.Error(err)
			}
		})
	}
	writes.Wait()
	commits, _ := strconv.Atoi(server.Query("SELECT count(DISTINCT xmin::text) FROM hearth_store"))
	if winners != count || commits > count/8 {
		t.Errorf("%d keys had %d winners, in %d commits", count, winners, commits)
	}
}

func TestAWriteToPostgresWhoseAnswerIsLostIsSettled(t *testing.T) {
	server := startPostgres(t)
	wire := testbed.StartWire(t, server.Address)
	s := openPostgres(t, testbed.PostgresURL(wire.Address)+"?sslmode=disable", "")
	only := store.Nothing
	before, _ := strconv.Atoi(server.Query("SELECT txid_current()"))
	const rounds = 60
	for i := range rounds {
		wire.Set(testbed.LoseReplies)
		// The wire is mended in time for the last tries.
		mending := time.AfterFunc(300*time.Millisecond, func() { wire.Set(testbed.NoTrouble) })
		tag, err := s.Write(t.Context(), "key", []byte{byte(i)}, only)
		mending.Stop()
		testbed.Must(t, err)
		only = store.Condition(tag)
	}
	wire.Set(testbed.NoTrouble)
	expectValue(t, s, "key", []byte{rounds - 1})
	// Each try that was carried out has taken a transaction's number.
	if last, _ := strconv.Atoi(server.Query("SELECT xmin FROM hearth_store")); last-before <= rounds {
		t.Errorf("no write was sent twice: %d took %d transactions", rounds, last-before)
	}
}

func TestPostgresFailsOver(t *testing.T) {
	needPostgres(t)
	pair := testbed.StartPostgresPair(t)
	s := openPostgres(t, testbed.PostgresURL(pair.Standby.Address, pair.Primary.Address), "")
	_, err := tryPostgres(t, pair.Standby.URL(), "")
	testbed.Contains(t, err, "read only")

	// A commit whose wait for the standby is canceled can be read, and is not yet safe.
	receiver, _ := strconv.Atoi(pair.Standby.Query("SELECT pid FROM pg_stat_wal_receiver"))
	testbed.Must(t, syscall.Kill(receiver, syscall.SIGSTOP))
	written := make(chan error, 1)
	go func() { written <- store.Create(context.Background(), s, "key", []byte("kept")) }()
	const waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	testbed.Eventually(t, "the wait is canceled", func() bool { return pair.Primary.Query("SELECT pg_cancel_backend(pid) "+waiting) == "t" })
	testbed.Eventually(t, "the row shows", func() bool { return pair.Primary.Query("SELECT count(*) FROM hearth_store") == "1" })
	testbed.Eventually(t, "the write waits again", func() bool { return len(written) > 0 || pair.Primary.Query("SELECT 1 "+waiting) != "" })
	acknowledgedEarly := len(written) > 0
	testbed.Must(t, syscall.Kill(receiver, syscall.SIGCONT))
	testbed.Must(t, <-written)
	if acknowledgedEarly {
		t.Error("a write was acknowledged before the standby had it")
	}

	for round := range 2 {
		pair.FailOver()
		expectValue(t, s, "key", []byte("kept"))
		testbed.Must(t, store.Create(t.Context(), s, fmt.Sprint("after", round), nil))
	}
	pair.Primary.Set("synchronous_standby_names", "")
	if description, isSafe, err := s.DescribeStandbys(t.Context()); isSafe || err != nil {
		t.Errorf("with a standby that nothing waits for: %s (%v)", description, err)
	}
}

func TestAPrimaryThatFallsSilentIsSoonLeft(t *testing.T) {
	server := startPostgres(t)
	silent := testbed.StartWire(t, server.Address)
	s := openPostgres(t, testbed.PostgresURL(silent.Address, server.Address)+"?connect_timeout=1", "")
	writeAtOnce := func() {
		// That is how long a node keeps its hosts without the store.
		ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
		defer cancel()
		var writes sync.WaitGroup
		for i := range 20 {
			writes.Go(func() {
				if err := store.Put(ctx, s, fmt.Sprint("key", i), nil); err != nil {
					t.Error(err)
				}
			})
		}
		writes.Wait()
	}
	writeAtOnce()
	silent.Set(testbed.Stall)
	writeAtOnce()
}

func TestTheTableStopsGrowingUnderLeasesAndLogs(t *testing.T) {
	server := startPostgres(t, "--autovacuum_naptime=1s")
	s := openPostgres(t, server.URL(), "")
	const writers, each, rounds = 16, 150, 6
	batch := bytes.Repeat([]byte("x"), 4200)
	var sizes []int
	for round := range rounds {
		var writing sync.WaitGroup
		for writer := range writers {
			writing.Go(func() {
				for i := range each {
					key := fmt.Sprintf("log/%d/%d/%04d", writer, round, i)
					lease := fmt.Sprint("leases/", writer)
					if err := errors.Join(store.Create(t.Context(), s, key, batch), store.Put(t.Context(), s, lease, []byte(key)), s.Delete(t.Context(), key)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writing.Wait()
		testbed.Eventually(t, "the table is vacuumed", func() bool {
			return server.Query("SELECT n_dead_tup <= 2100 FROM pg_stat_user_tables") == "t"
		})
		size, _ := strconv.Atoi(server.Query("SELECT pg_total_relation_size('hearth_store')"))
		sizes = append(sizes, size)
	}
	// Without reuse, each row would take a page of its own.
	if withoutReuse := rounds * writers * each * 8192; sizes[rounds-1] > withoutReuse*2/3 {
		t.Errorf("the table's size after each round: %v", sizes)
	}
}

func TestPostgresKeepsLargeValuesInABucket(t *testing.T) {
	server := startPostgres(t)
	objects := testbed.StartS3(t)
	testbed.UseEnv(t, objects.Env)
	behind, _ := url.Parse(os.Getenv("AWS_ENDPOINT_URL"))
	// Like Google Cloud Storage's, this server has no conditional writes.
	unconditional := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(behind)
		r.Out.Header = http.Header{}
	}})
	defer unconditional.Close()
	t.Setenv("AWS_ENDPOINT_URL", unconditional.URL)
	ctx := t.Context()
	bucket, err := s3.Open(ctx, objects.URL)
	testbed.Must(t, err)
	// The server's first large write waits for a volume. A try that was given up for that would land late, as a leftover.
	beside, err := s3.Open(ctx, objects.URL+"-beside")
	testbed.Must(t, errors.Join(err, store.Put(ctx, beside, "first", make([]byte, 1<<20))))
	expectObjects := func(count int) []string {
		t.Helper()
		keys, err := store.List(ctx, bucket, "")
		if markers := strings.Count(strings.Join(keys, " "), "/hearth-"); err != nil || len(keys)-markers != count {
			t.Fatalf("the bucket has %q (%v)", keys, err)
		}
		return keys
	}

	earlier := openPostgres(t, server.URL(), "")
	contract(t, func() (store.Backend, error) { return tryPostgres(t, server.URL(), objects.URL) })
	expectObjects(0)
	s := openPostgres(t, server.URL(), "")
	first := bytes.Repeat([]byte("1"), 1<<20)
	second := bytes.Repeat([]byte("2"), 1<<20)
	tag, err := s.Write(ctx, "large", first, store.Nothing)
	testbed.Must(t, err)
	testbed.Contains(t, store.Create(ctx, s, "large", second), store.ErrConflict.Error())
	expectObjects(1)
	expectValue(t, earlier, "large", first)
	if entries, err := s.Scan(ctx, "", "counter", 1); err != nil || entries[0].Key != "large" || entries[0].Size != 1<<20 {
		t.Errorf("a listing has %v (%v)", entries, err)
	}
	if entries, _ := s.Scan(ctx, "", "", 1); strings.HasPrefix(entries[0].Key, ".") {
		t.Errorf("a listing has %v", entries)
	}

	_, err = s.Write(ctx, "large", second, store.Condition(tag))
	testbed.Must(t, err)
	testbed.Must(t, s.DeleteLeftovers(ctx, time.Now().Add(-time.Hour)))
	expectObjects(2)
	testbed.Must(t, s.DeleteLeftovers(ctx, time.Now().Add(time.Hour)))
	expectObjects(1)
	expectValue(t, s, "large", second)

	_, err = tryPostgres(t, server.URL(), objects.URL+"-moved")
	testbed.Contains(t, err, "no current copy")
	moved, err := s3.Open(ctx, objects.URL+"-moved")
	testbed.Must(t, err)
	for _, key := range expectObjects(1) {
		value, _, err := bucket.Get(ctx, key)
		testbed.Must(t, errors.Join(err, store.Put(ctx, moved, key, value)))
		if len(value) > 0 {
			testbed.Must(t, bucket.Delete(ctx, key))
		}
	}
	if _, _, err := s.Get(ctx, "large"); !errors.Is(err, store.ErrLost) {
		t.Errorf("a value whose object is gone: %v", err)
	}
	bucket = moved
	s = openPostgres(t, server.URL(), objects.URL+"-moved")
	expectValue(t, s, "large", second)
	_, err = tryPostgres(t, server.URL(), objects.URL)
	testbed.Contains(t, err, "no current copy")
	testbed.Must(t, s.Delete(ctx, "large"))
	expectObjects(0)
}
