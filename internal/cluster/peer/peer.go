// Package peer knows who is alive in the cluster, and holds the connections to
// them. Nodes find each other in the store, watch each other by gossip, and
// talk over mutual TLS. It knows nothing of what they say.
package peer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/parallel"
)

// suspectFor is how long a peer is passed over after a send to it failed.
const suspectFor = time.Second

// Info is what a node tells the others about itself.
type Info struct {
	Name       string `json:"name"`
	Datacenter string `json:"datacenter"`
	// Weight is its share of the ring. It is 0 while the node joins or drains.
	Weight  int       `json:"weight"`
	Address string    `json:"address"`
	Started time.Time `json:"started"`
	// CacheMiB is its share of the cache's ring.
	CacheMiB int      `json:"cache_mib,omitempty"`
	Features []string `json:"features,omitempty"`
	// Regions are the location hints that lead to it.
	Regions []string `json:"regions,omitempty"`
}

// maxFeatures bounds the text of a node's features, which travel in gossip.
const maxFeatures = 150

var featureName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)

// ParseFeatures checks features as a user gave them, and brings them to one spelling and order.
func ParseFeatures(given []string) ([]string, error) {
	features := strings.Fields(strings.ToLower(strings.Join(given, " ")))
	slices.Sort(features)
	features = slices.Compact(features)
	if text, _ := json.Marshal(features); len(text) > maxFeatures || slices.ContainsFunc(features, func(f string) bool {
		return !featureName.MatchString(f)
	}) {
		return nil, fmt.Errorf("features %.200q: use letters, digits and dashes, and about %d characters in all", given,
			maxFeatures*2/3)
	}
	return features, nil
}

// Peer is a live node, which may be this one. A change makes a new Peer.
type Peer struct {
	Info
	Self bool
	*link
}

// link lasts as long as the node's process does.
type link struct {
	// Client carries requests to the node.
	Client *relay.Client
	// handlers is set in this node's link to itself. See Cluster.handlers.
	handlers *sync.Map
	failedAt atomic.Pointer[time.Time]
	heartbeats
	stopBeating context.CancelFunc
}

func (l *link) close() {
	l.stopBeating()
	l.Client.Close()
}

// ReportFailure says that the node itself did not answer. Gossip takes seconds to notice a death,
// so the node is suspect meanwhile, and every ring passes it over. Do not call it for an error
// that a tenant or an origin can cause.
func (l *link) ReportFailure() { l.failedAt.Store(new(time.Now())) }

// Suspect reports whether a send failed a moment ago, or the node has stopped answering heartbeats.
// Asking makes the heartbeats to it frequent for a while.
func (l *link) Suspect() bool { return l.Health().Silent || l.failedLately() }

// LastSuspect is Suspect from heartbeats that may be some seconds old. It is for a caller that goes
// through every node, who would otherwise have each node send four heartbeats a second to all others.
func (l *link) LastSuspect() bool { return l.LastHealth().Silent || l.failedLately() }

func (l *link) failedLately() bool {
	at := l.failedAt.Load()
	return at != nil && time.Since(*at) < suspectFor
}

// maxMessage bounds a call's argument and its result.
const maxMessage = 32 << 20

// ErrRefused is in the error of a call that reached its node, and was answered with an error.
var ErrRefused = errors.New("the node refused")

// refusal is such an error, in the node's words.
type refusal string

func (r refusal) Error() string        { return string(r) }
func (r refusal) Is(target error) bool { return target == ErrRefused }

// Method is a call that nodes make to each other, with JSON both ways.
type Method[In, Out any] string

// handler answers a method, from JSON to JSON.
type handler func(ctx context.Context, question []byte) (answer []byte, _ error)

// Call calls the method on a node. This node is called without the network, so also after its peer port has closed.
func (m Method[In, Out]) Call(ctx context.Context, p *Peer, in In) (out Out, _ error) {
	question, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	send := p.post
	if p.Self {
		send = p.callOwn
	}
	answer, err := send(ctx, string(m), question)
	if err != nil {
		return out, fmt.Errorf("node %s: %w", p.Name, err)
	}
	err = json.Unmarshal(answer, &out)
	return out, err
}

// CallAll calls the method on several nodes at once, and returns the answers that came, in no order.
func (m Method[In, Out]) CallAll(ctx context.Context, peers []*Peer, in In) (answers []Out) {
	var mu sync.Mutex
	parallel.Each(peers, func(p *Peer) {
		if answer, err := m.Call(ctx, p, in); err == nil {
			mu.Lock()
			defer mu.Unlock()
			answers = append(answers, answer)
		}
	})
	return answers
}

func (l *link) post(ctx context.Context, method string, question []byte) ([]byte, error) {
	resp, err := l.Client.Do(ctx, &relay.Request{
		Method: http.MethodPost, Target: "/" + method, Host: serverName,
		Body: relay.NewBody(bytes.NewReader(question), int64(len(question))),
	})
	if err != nil {
		return nil, err
	}
	defer resp.Close()
	answer, err := io.ReadAll(io.LimitReader(resp, maxMessage))
	if err == nil && resp.Status != http.StatusOK {
		err = refusal(bytes.TrimSpace(answer))
	}
	return answer, err
}

func (l *link) callOwn(ctx context.Context, method string, question []byte) ([]byte, error) {
	handle, isHandled := l.handlers.Load(method)
	if !isHandled {
		return nil, refusal("it has no method " + method)
	}
	answer, err := handle.(handler)(ctx, question)
	if err != nil {
		return nil, refusal(err.Error())
	}
	return answer, nil
}

// Handle makes this node answer the method. Call it before Join.
func (m Method[In, Out]) Handle(c *Cluster, handle func(context.Context, In) (Out, error)) {
	answer := handler(func(ctx context.Context, question []byte) ([]byte, error) {
		var in In
		if err := json.Unmarshal(question, &in); err != nil {
			return nil, err
		}
		out, err := handle(ctx, in)
		if err != nil {
			return nil, err
		}
		return json.Marshal(out)
	})
	c.handlers.Store(string(m), answer)
	c.methods.HandleFunc("POST /"+string(m), func(w http.ResponseWriter, r *http.Request) {
		text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessage))
		if err == nil {
			text, err = answer(r.Context(), text)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_, _ = w.Write(text)
	})
}

// KindHeader marks a request that is relayed, not a call, and names its handler.
const KindHeader = "Hearth-Kind"

// HandleRelayed gives the requests of a kind to a handler. Call it before Join.
func (c *Cluster) HandleRelayed(kind string, handler http.HandlerFunc) {
	c.relayed.Store(kind, handler)
}

func (c *Cluster) serve(w http.ResponseWriter, r *http.Request) {
	if handler, isRelayed := c.relayed.Load(r.Header.Get(KindHeader)); isRelayed {
		handler.(http.HandlerFunc)(w, r)
	} else {
		c.methods.ServeHTTP(w, r)
	}
}
