package rest_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/control/adminapi"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/cfapi"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/store/memory"
	"github.com/hearth-workers/hearth/internal/telemetry/figures"
)

func newServer(c *catalogtest.Catalog) *rest.Server {
	log := slog.New(slog.DiscardHandler)
	server := rest.New(rest.Config{Catalog: c.Catalog, Log: log})
	cfapi.Register(server, cfapi.Config{Catalog: c.Catalog, Log: log, Key: catalogtest.Key()})
	adminapi.Register(server, adminapi.Config{
		Catalog: c.Catalog, Log: log, Cluster: noNodes{}, Store: c.Store,
		Figures: figures.NewReader(c.Store, func(context.Context, []catalog.WorkerKey) map[string]figures.ByWorker { return nil }),
	})
	return server
}

type noNodes struct{ adminapi.Cluster }

func (noNodes) Nodes(context.Context) []apitypes.Node { return nil }

var wildcard = regexp.MustCompile(`\{[\w.]+\}`)

// send makes a request that matches a pattern, with values for some of its wildcards.
func send(server *rest.Server, pattern, authorization string, values ...string) *httptest.ResponseRecorder {
	method, path, ok := strings.Cut(pattern, " ")
	if !ok {
		method = http.MethodGet
		path = "/anything"
	}
	path = wildcard.ReplaceAllString(strings.NewReplacer(append(values, "{$}", "")...).Replace(path), "x")
	r := httptest.NewRequest(method, path+"?name=example.com", strings.NewReader("{}"))
	r.Header.Set("Authorization", authorization)
	w := httptest.NewRecorder()
	server.ServeHTTP(w, r)
	return w
}

// A route that is dropped, or whose access changes, breaks clients. A new one is added to the file.
func TestRoutesKeepTheirAccess(t *testing.T) {
	listed, err := os.ReadFile("testdata/routes.txt")
	if err != nil {
		t.Fatal(err)
	}
	served := newServer(catalogtest.New(t)).Routes()
	for line := range strings.Lines(string(listed)) {
		pattern, want, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if got, ok := served[pattern]; !ok || got.String() != want {
			t.Errorf("%s: served is %v, with the access %q; want %q", pattern, ok, got, want)
		}
		delete(served, pattern)
	}
	for pattern, access := range served {
		t.Errorf("testdata/routes.txt lacks the line %s: %s", pattern, access)
	}
}

func TestAMarkedRequestRunsOnce(t *testing.T) {
	c := catalogtest.New(t)
	var token string
	c.Edit(func(tx *catalog.Tx) (err error) {
		_, token, err = tx.CreateToken(tx.FirstAccount(), "", catalog.Reach{})
		return err
	})
	server := newServer(c)
	runs := 0
	server.Route("POST /count", rest.AnyToken, func(*rest.Call) (any, error) {
		runs++
		return nil, nil
	})
	var statuses []int
	for _, mark := range []string{"a", "a", "b", "", ""} {
		r := httptest.NewRequest(http.MethodPost, "/count", nil)
		r.Header.Set("Authorization", "Bearer "+token)
		r.Header.Set("Hearth-Once", mark)
		w := httptest.NewRecorder()
		server.ServeHTTP(w, r)
		statuses = append(statuses, w.Code)
	}
	if runs != 4 || statuses[1] != http.StatusConflict {
		t.Errorf("%d runs, with the statuses %v", runs, statuses)
	}
}

func TestEveryRouteRefusesStrangers(t *testing.T) {
	c := catalogtest.New(t)
	var tenantToken string
	var zone catalog.Zone
	c.Edit(func(tx *catalog.Tx) (err error) {
		zone, _ = tx.ClaimZone(tx.FirstAccount(), "example.com")
		_, _ = tx.CreateAccount("tenant")
		_, tenantToken, err = tx.CreateToken("tenant", "", catalog.Reach{})
		return err
	})
	server := newServer(c)
	first := c.Snapshot().FirstAccount()
	for pattern, access := range server.Routes() {
		for _, token := range []string{"", "Bearer ", "Bearer wrong"} {
			if w := send(server, pattern, token, "{account}", first, "{zone}", zone.ID); w.Code != http.StatusUnauthorized {
				t.Errorf("%s with %q: %d", pattern, token, w.Code)
			}
		}

		w := send(server, pattern, "Bearer "+tenantToken, "{account}", first, "{zone}", zone.ID)
		var refused bool
		switch {
		case access.String() == "grant":
			refused = w.Code == http.StatusUnauthorized
		case access == rest.Operator || strings.Contains(pattern, "{account}") || strings.Contains(pattern, "{zone}"):
			refused = w.Code == http.StatusForbidden
		default:
			refused = !strings.Contains(w.Body.String(), first) && !strings.Contains(w.Body.String(), zone.ID)
		}
		if !refused {
			t.Errorf("%s with another account's token: %d %s", pattern, w.Code, w.Body)
		}
	}
}

func TestEveryRouteNeedsItsScope(t *testing.T) {
	c := catalogtest.New(t)
	var tenant catalog.Account
	c.Edit(func(tx *catalog.Tx) (err error) {
		tenant, err = tx.CreateAccount("tenant")
		return err
	})
	server := newServer(c)
	for _, scope := range []string{"workers", "storage", "zones"} {
		// This token may read everything in one scope, and do nothing else.
		var secret string
		c.Edit(func(tx *catalog.Tx) (err error) {
			_, secret, err = tx.CreateToken("tenant", "", catalog.Reach{Scopes: []string{scope + ":read"}})
			return err
		})
		for pattern, access := range server.Routes() {
			needs := strings.Replace(access.String(), "list ", "read ", 1)
			if !strings.HasPrefix(needs, "read ") && !strings.HasPrefix(needs, "write ") {
				continue
			}
			w := send(server, pattern, "Bearer "+secret, "{account}", tenant.ID)
			refused := w.Code == http.StatusForbidden && strings.Contains(w.Body.String(), "needs the scope")
			if refused == (needs == "read "+scope) {
				t.Errorf("%s needs %q, and a token with %s:read got %d %s", pattern, access, scope, w.Code, w.Body)
			}
		}
	}
}

func TestATokenForOneWorkerIsRefusedAllElse(t *testing.T) {
	c := catalogtest.New(t)
	var token catalog.Token
	var secret string
	c.Edit(func(tx *catalog.Tx) (err error) {
		token, secret, err = tx.CreateToken(tx.FirstAccount(), "", catalog.Reach{Workers: []string{"own", "users/x"}})
		return err
	})
	server := newServer(c)
	for pattern, access := range server.Routes() {
		if access == rest.AnyToken || access == rest.ListWorkers || access.String() == "grant" {
			continue
		}
		if w := send(server, pattern, "Bearer "+secret, "{account}", token.Account); w.Code != http.StatusForbidden {
			t.Errorf("%s: %d %s", pattern, w.Code, w.Body)
		}
	}
}

type countingStore struct {
	memory.Store
	reads atomic.Int32
}

func (s *countingStore) Get(ctx context.Context, key string) ([]byte, string, error) {
	s.reads.Add(1)
	return s.Store.Get(ctx, key)
}

func TestUnknownTokensSeldomReadTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const accounts = "GET /client/v4/accounts"
		s := new(countingStore)
		server := newServer(catalogtest.On(t, s))
		otherNode := catalogtest.On(t, s)

		s.reads.Store(0)
		for range 100 {
			send(server, accounts, "Bearer wrong")
		}
		// One look at the log reads its next change and its floor.
		if reads := s.reads.Load(); reads > 2 {
			t.Fatalf("100 requests from a stranger read the store %d times", reads)
		}

		// A token is still found, and still revoked, on a node that missed the announcement.
		var token catalog.Token
		var secret string
		otherNode.Edit(func(tx *catalog.Tx) (err error) {
			token, secret, err = tx.CreateToken(tx.FirstAccount(), "", catalog.Reach{})
			return err
		})
		time.Sleep(time.Second)
		if w := send(server, accounts, "Bearer "+secret); w.Code != http.StatusOK {
			t.Fatalf("a new token: %d %s", w.Code, w.Body)
		}
		otherNode.Edit(func(tx *catalog.Tx) error { return tx.RevokeToken(token.ID) })
		if w := send(server, accounts, "Bearer "+secret); w.Code != http.StatusUnauthorized {
			t.Fatalf("a revoked token: %d %s", w.Code, w.Body)
		}
	})
}
