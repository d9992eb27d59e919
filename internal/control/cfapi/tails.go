package cfapi

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/gobwas/ws"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/tails"
)

const (
	tailPath     = "/tail/"
	tailLife     = 6 * time.Hour
	maxTailGrant = 16 << 10
	maxTails     = 100 // on a node
	writeTimeout = 30 * time.Second
)

// tailGrant is in a tail's URL.
type tailGrant struct {
	Worker  catalog.WorkerKey
	Filters []tails.Filter
}

type tailView struct {
	ID      string    `json:"id"`
	URL     string    `json:"url"`
	Expires time.Time `json:"expires_at"`
}

type tailProducerView struct {
	Producer serviceView `json:"producer"`
}

func (a *api) routeTails() {
	for _, path := range []string{script, userScript} {
		// Watching a Worker changes nothing, so it counts as reading.
		a.route("POST "+path+"/tails", rest.ReadWorkers, withWorker(a.createTail))
		// A tail is its connection, and ends with it.
		a.route("DELETE "+path+"/tails/{tail}", rest.ReadWorkers, withWorker(func(*call, *catalog.Worker) (any, error) {
			return nil, nil
		}))
	}
	a.route("GET "+account+"/workers/tails/by-consumer/{script}", rest.ReadWorkers, func(c *call) (any, error) {
		views := []tailProducerView{}
		for _, w := range c.Snapshot.Workers.Mentioning(c.Token.Account+"/", c.PathValue("script")) {
			if slices.Contains(w.Tails, c.PathValue("script")) && c.Reaches(w.Key) {
				views = append(views, tailProducerView{serviceView{Service: w.Key.Name(), Environment: environment}})
			}
		}
		return views, nil
	})
	a.server.RouteWithoutToken("GET "+tailPath+"{grant}", a.serveTail)
}

func (a *api) createTail(c *call, w *catalog.Worker) (any, error) {
	var body struct{ Filters []tails.Filter }
	if c.ContentLength != 0 {
		if err := c.Decode(&body); err != nil {
			return nil, err
		}
	}
	for _, f := range body.Filters {
		if at := slices.Index(f.ClientIP, "self"); at >= 0 {
			f.ClientIP[at], _, _ = net.SplitHostPort(c.RemoteAddr)
		}
	}
	sealed := issue(a, c.Token, tailPath, tailLife, tailGrant{w.Key, body.Filters})
	if len(sealed) > maxTailGrant {
		return nil, apierror.Invalid("the filters are over the limit of %d KiB", maxTailGrant>>10)
	}
	return tailView{ID: catalog.NewID(), URL: c.link("ws", tailPath+sealed), Expires: time.Now().UTC().Add(tailLife)}, nil
}

func (a *api) serveTail(w http.ResponseWriter, r *http.Request) (any, error) {
	grant, err := redeem[tailGrant](a, tailPath, r.PathValue("grant"))
	if err != nil {
		return nil, err
	}
	defer a.tails.Add(-1)
	if a.tails.Add(1) > maxTails {
		return nil, apierror.New(http.StatusTooManyRequests, apierror.CodeInvalid,
			"this node has %d tails already. End one, or use another node", maxTails)
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	traces := a.Watch(ctx, grant.Value.Worker, grant.Value.Filters)
	conn, buffered, _, err := ws.HTTPUpgrader{Protocol: func(name string) bool {
		return name == "trace-v1"
	}}.Upgrade(r, w)
	if err != nil {
		return nil, nil // The upgrader has answered.
	}
	defer conn.Close()
	var writing sync.Mutex
	write := func(frame ws.Frame) bool {
		writing.Lock()
		defer writing.Unlock()
		return conn.SetWriteDeadline(time.Now().Add(writeTimeout)) == nil && ws.WriteFrame(conn, frame) == nil
	}
	go func() {
		defer cancel()
		answerControls(buffered, write)
	}()
	recheck := time.NewTicker(5 * time.Second)
	defer recheck.Stop()
	for going := true; going; {
		select {
		case trace := <-traces:
			going = write(ws.NewTextFrame(trace))
		case <-recheck.C:
			// The frame keeps a proxy from closing a quiet connection, and asks for no answer.
			going = grant.holder(a.Catalog.Snapshot()) != nil && write(ws.NewPongFrame(nil))
		case <-ctx.Done():
			going = false
		}
	}
	return nil, nil
}

// answerControls reads frames one by one, as wrangler does not mask its first and a stricter reader would hang up.
func answerControls(in io.Reader, write func(ws.Frame) bool) {
	for {
		head, err := ws.ReadHeader(in)
		if err != nil || head.Length > maxTailGrant {
			return
		}
		payload := make([]byte, head.Length)
		if _, err := io.ReadFull(in, payload); err != nil {
			return
		}
		ws.Cipher(payload, head.Mask, 0)
		switch head.OpCode {
		case ws.OpPing:
			write(ws.NewPongFrame(payload))
		case ws.OpClose:
			write(ws.NewCloseFrame(payload))
			return
		}
	}
}
