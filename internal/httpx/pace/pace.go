// Package pace cuts off a client that sends its body too slowly, or stops reading its response.
package pace

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"
)

// A sender has patience to begin with. Waiting uses it up, and each byte gives a little back.
const (
	patience       = 15 * time.Second
	bytesPerSecond = 500
)

// ErrSlow is what a read of such a body returns.
var ErrSlow = fmt.Errorf("it paused for %v, or came at under %d bytes a second", patience, bytesPerSecond)

type body struct {
	io.ReadCloser
	left time.Duration

	mu      sync.Mutex
	control *http.ResponseController // nil once the handler has returned
}

// Body makes the request's body keep pace. Call stop before the handler returns.
func Body(w http.ResponseWriter, r *http.Request) (stop func()) {
	b := &body{ReadCloser: r.Body, left: patience, control: http.NewResponseController(w)}
	r.Body = b
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.control = nil
		r.Body = b.ReadCloser
	}
}

func (b *body) deadline(at time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.control != nil {
		_ = b.control.SetReadDeadline(at)
	}
}

func (b *body) Read(p []byte) (int, error) {
	began := time.Now()
	b.deadline(began.Add(b.left))
	n, err := b.ReadCloser.Read(p)
	b.left = min(b.left-time.Since(began)+time.Duration(n)*time.Second/bytesPerSecond, patience)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n, ErrSlow
	}
	b.deadline(time.Time{})
	return n, err
}
