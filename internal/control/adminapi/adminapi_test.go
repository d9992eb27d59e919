package adminapi

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// weighed is a cluster that records what it is told.
type weighed struct {
	Cluster
	told []string
}

func (w *weighed) SetWeight(_ context.Context, node string, weight int) error {
	w.told = append(w.told, fmt.Sprint(node, "=", weight))
	return nil
}

func TestOnlyAValidWeightReachesANode(t *testing.T) {
	c := catalogtest.New(t)
	log := slog.New(slog.DiscardHandler)
	server := rest.New(rest.Config{Catalog: c.Catalog, Log: log})
	cluster := new(weighed)
	Register(server, Config{Catalog: c.Catalog, Cluster: cluster, Store: c.Store, Log: log})
	var pattern string
	for route := range server.Routes() {
		if strings.HasSuffix(route, "/weight") {
			pattern = route
		}
	}
	method, path, _ := strings.Cut(strings.Replace(pattern, "{node}", "ash", 1), " ")
	for body, want := range map[string]int{
		`{"weight": 0}`:  http.StatusOK,
		`{}`:             http.StatusBadRequest,
		`{"weight": -1}`: http.StatusBadRequest,
		fmt.Sprintf(`{"weight": %d}`, apitypes.MaxWeight+1): http.StatusBadRequest,
	} {
		r := httptest.NewRequest(method, path, strings.NewReader(body))
		r.Header.Set("Authorization", "Bearer "+catalogtest.OperatorToken)
		w := httptest.NewRecorder()
		server.ServeHTTP(w, r)
		if w.Code != want {
			t.Errorf("%s: got %d %s", body, w.Code, w.Body)
		}
	}
	if !slices.Equal(cluster.told, []string{"ash=0"}) {
		t.Errorf("the cluster was told %q", cluster.told)
	}
}

func TestACostlyAnswerIsSharedForItsLifeAndAFailureIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := newShared[int](time.Minute)
		asked := 0
		ask := func() (int, error) {
			time.Sleep(time.Second)
			asked++
			return asked, nil
		}
		if _, err := answers.get("key", func() (int, error) { return 0, io.EOF }); err == nil {
			t.Error("the failure was lost")
		}
		var callers sync.WaitGroup
		for range 5 {
			callers.Go(func() { _, _ = answers.get("key", ask) })
		}
		callers.Wait()
		soon, _ := answers.get("key", ask)
		time.Sleep(time.Minute)
		if later, _ := answers.get("key", ask); soon != 1 || later != 2 {
			t.Errorf("got %d, and later %d", soon, later)
		}
	})
}

func TestAnOriginIsOnlyASchemeAndAHost(t *testing.T) {
	for given, want := range map[string]string{
		"HTTP://app.internal:8080/": "http://app.internal:8080", "https://[::1]": "https://[::1]",
		"app.internal": "", "ftp://app": "", "http://app/path": "", "http://user@app": "", "http://app?query": "", "http://:80": "",
	} {
		if got, err := parseOrigin(given); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q (%v)", given, got, err)
		}
	}
}
