package peer

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// Stream is a kind of connection that nodes open to each other. It begins with an argument in
// JSON, and then carries any bytes both ways.
type Stream[In any] string

const (
	maxStreamArgument = 4 << 10
	// StreamGrace is how long one way of a stream may go on after the other has ended.
	StreamGrace = 2 * time.Second
)

// ErrGone is for a stream's handler to say that what was asked for has ended, and will not come back.
var ErrGone = errors.New("it has ended")

// Open returns a new connection to the peer's handler, and the reader to read it by. ctx bounds only the opening.
func (s Stream[In]) Open(ctx context.Context, p *Peer, in In) (net.Conn, io.Reader, error) {
	argument, err := json.Marshal(in)
	if err != nil {
		return nil, nil, err
	}
	conn, err := p.Client.Dial(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("node %s: %w", p.Name, err)
	}
	keepOpen := context.AfterFunc(ctx, func() { _ = conn.Close() })
	reader, err := s.begin(conn, argument)
	if !keepOpen() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, nil, fmt.Errorf("node %s: %w", p.Name, err)
	}
	return conn, reader, nil
}

func (s Stream[In]) begin(conn net.Conn, argument []byte) (io.Reader, error) {
	const request = "POST /%s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s"
	if _, err := fmt.Fprintf(conn, request, string(s), serverName, len(argument), argument); err != nil {
		return nil, err
	}
	reader := bufio.NewReader(conn)
	// The stream is no body, and a refusal's body is not needed.
	resp, err := h1.ReadResponse(reader, http.MethodHead)
	switch {
	case err != nil:
		return nil, err
	case resp.Status == http.StatusGone:
		return nil, ErrGone
	case resp.Status != http.StatusOK:
		return nil, ErrRefused
	}
	return reader, nil
}

// Handle makes this node join each such stream to the connection that connect returns. Call it before Join.
func (s Stream[In]) Handle(c *Cluster, connect func(context.Context, In) (net.Conn, error)) {
	c.methods.HandleFunc("POST /"+string(s), func(w http.ResponseWriter, r *http.Request) {
		var in In
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxStreamArgument))
		if err == nil {
			err = json.Unmarshal(body, &in)
		}
		var target net.Conn
		if err == nil {
			target, err = connect(r.Context(), in)
		}
		if errors.Is(err, ErrGone) {
			http.Error(w, err.Error(), http.StatusGone)
			return
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		defer target.Close()
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		relay.Join(conn, buffered.Reader, target, target, StreamGrace)
	})
}
