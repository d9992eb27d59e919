// Package queues sends each queue's settings to the object that runs it, so that a change restarts nothing.
//
// The catalog marks a queue as unsent in the same commit that changes it. The node that made the change
// sends the settings at once. If that fails, the home of the account's storage Worker keeps trying.
package queues

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/backoff"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
)

const (
	lookEvery = time.Second
	// sendsAtOnce is small, as each may start a host.
	sendsAtOnce = 4
	sendLimit   = 30 * time.Second
)

// sendPause spaces the tries for one queue.
var sendPause = backoff.Doubling{First: lookEvery, Max: time.Minute}

// Sender is a node's part.
type Sender struct {
	Catalog *catalog.Catalog
	Homes   *homes.Homes
	Log     *slog.Logger
	// Call sends a request to the storage Worker that has a resource.
	Call func(context.Context, *catalog.Resource, invocation.Entry, *relay.Request) (*relay.Response, error)
}

// settings is Settings of js/queue.ts in package workerd.
type settings struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Revision  int64     `json:"revision"`
	Retention int       `json:"retention"`
	Paused    bool      `json:"paused,omitempty"`
	Consumer  *consumer `json:"consumer,omitempty"`
}

type consumer struct {
	catalog.ConsumerSettings
	Pulls       bool   `json:"pulls,omitempty"`
	DeadLetters string `json:"dead_letters,omitempty"`
}

func settingsOf(snapshot *catalog.Snapshot, r *catalog.Resource) settings {
	s := settings{ID: r.ID, Name: r.Name, Revision: r.Queue.Revision, Retention: r.Queue.KeepsFor(), Paused: r.Queue.Paused}
	if c := r.Queue.Consumer; c != nil {
		s.Consumer = &consumer{ConsumerSettings: c.Settings, Pulls: c.Pulls()}
		if dead := snapshot.Resource(r.Account, catalog.KindQueue, c.DeadLetters); dead != nil {
			s.Consumer.DeadLetters = dead.Queue.Log
		}
	}
	return s
}

// Send gives a queue's object the settings that this node knows, unless it has them.
func (s *Sender) Send(ctx context.Context, account, id string) error {
	snapshot := s.Catalog.Snapshot()
	r := snapshot.Resource(account, catalog.KindQueue, id)
	if r == nil || !r.Queue.Unsent {
		return nil
	}
	held, err := s.ask(ctx, r, "/configure", settingsOf(snapshot, r))
	if err != nil {
		return err
	}
	return s.Catalog.ConfirmQueue(ctx, r, held)
}

// Lateness is how long a queue's next batch has been due.
func (s *Sender) Lateness(ctx context.Context, r *catalog.Resource) (time.Duration, error) {
	millis, err := s.ask(ctx, r, "/lateness", nil)
	return time.Duration(millis) * time.Millisecond, err
}

// ask makes a call that a queue answers with a number.
func (s *Sender) ask(ctx context.Context, r *catalog.Resource, path string, argument any) (answer int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, sendLimit)
	defer cancel()
	body, _ := json.Marshal(argument)
	response, err := s.Call(ctx, r, invocation.StorageEntry(r), &relay.Request{
		Method: http.MethodPost, Target: path, Host: "storage", Body: relay.NewBody(bytes.NewReader(body), int64(len(body))),
	})
	if err != nil {
		return 0, err
	}
	defer response.Close()
	if err := json.NewDecoder(response).Decode(&answer); err != nil {
		return 0, fmt.Errorf("the queue answered with status %d: %w", response.Status, err)
	}
	return answer, nil
}

// attempt is the next try for a queue that is unsent.
type attempt struct {
	queue *catalog.Resource
	at    time.Time
	pause time.Duration
}

// Run sends what other nodes have left unsent, until ctx ends.
func (s *Sender) Run(ctx context.Context) {
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	var seen *catalog.Snapshot
	var attempts map[string]*attempt
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if snapshot := s.Catalog.Snapshot(); snapshot != seen {
			seen = snapshot
			attempts = plan(snapshot, attempts)
		}
		var sends errgroup.Group
		sends.SetLimit(sendsAtOnce)
		for _, a := range attempts {
			if time.Now().After(a.at) && s.Homes.Now().Workers.Home(string(catalog.StorageOf(a.queue.Account)), homes.Upkeep).Self {
				sends.Go(func() error {
					s.try(ctx, a)
					return nil
				})
			}
		}
		_ = sends.Wait()
	}
}

// plan keeps the attempts that still apply. A new one leaves the node that made the change time to do the sending.
func plan(snapshot *catalog.Snapshot, old map[string]*attempt) map[string]*attempt {
	attempts := map[string]*attempt{}
	for r := range snapshot.UnsentQueues() {
		if snapshot.IsAccountSuspended(r.Account) {
			continue
		}
		key := r.Account + "/" + r.ID
		attempts[key] = old[key]
		if attempts[key] == nil {
			attempts[key] = &attempt{queue: r, at: time.Now().Add(sendPause.First)}
		}
	}
	return attempts
}

func (s *Sender) try(ctx context.Context, a *attempt) {
	if err := s.Send(ctx, a.queue.Account, a.queue.ID); err != nil && ctx.Err() == nil {
		s.Log.Warn("a queue has not taken its new settings; they will be sent again", "account", a.queue.Account, "queue", a.queue.Name, "error", err)
	}
	a.pause = sendPause.After(a.pause)
	a.at = time.Now().Add(a.pause)
}
