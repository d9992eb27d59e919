package testbed

import (
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Wire passes connections on to a server, and can be troubled.
type Wire struct {
	Address string
	delay   time.Duration

	mu      sync.Mutex
	trouble Trouble
	// over is closed when the trouble changes.
	over chan struct{}
	open map[net.Conn]bool
}

// StartWire listens on loopback.
func StartWire(t T, server string) *Wire { return startWire(t, Address(), server, 0) }

func startWire(t T, address, server string, delay time.Duration) *Wire {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	Must(t, err)
	w := &Wire{Address: listener.Addr().String(), delay: delay, over: make(chan struct{}), open: map[net.Conn]bool{}}
	t.Cleanup(func() {
		_ = listener.Close()
		w.Cut(true)
	})
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go w.pass(near, server)
		}
	}()
	return w
}

func (w *Wire) pass(near net.Conn, server string) {
	defer near.Close()
	w.mu.Lock()
	cut := w.trouble == Down
	w.open[near] = true
	w.mu.Unlock()
	if far, err := net.Dial("tcp", server); err == nil && !cut {
		go func() {
			w.copyLate(far, near, false)
			_ = far.Close()
		}()
		w.copyLate(near, far, true)
	} else if err == nil {
		_ = far.Close()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.open, near)
}

// copyLate delivers each read after the wire's delay.
func (w *Wire) copyLate(to io.WriteCloser, from io.Reader, isReply bool) {
	type parcel struct {
		due  time.Time
		data []byte
	}
	parcels := make(chan parcel, 1024)
	go func() {
		defer close(parcels)
		buffer := make([]byte, 32<<10)
		for {
			size, err := from.Read(buffer)
			parcels <- parcel{time.Now().Add(w.delay), append([]byte(nil), buffer[:size]...)}
			if err != nil {
				return
			}
		}
	}()
	for p := range parcels {
		sleepUntil(p.due)
		switch trouble, over := w.troubleNow(); {
		case trouble == Stall:
			<-over
		case trouble == Throttle:
			time.Sleep(rand.N(100 * time.Millisecond))
		case trouble == LoseReplies && isReply && rand.IntN(6) == 0:
			_ = to.Close()
		}
		_, _ = to.Write(p.data)
	}
}

// sleepUntil is exact to a tenth of a millisecond. Go's own timers round a wait up to a whole one.
func sleepUntil(due time.Time) {
	const overshoot = 50 * time.Microsecond
	if left := time.Until(due); left > time.Millisecond || runtime.GOOS != "linux" {
		time.Sleep(left)
	}
	for left := time.Until(due); left > overshoot; left = time.Until(due) {
		_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(int64(left-overshoot))))
	}
}

func (w *Wire) troubleNow() (_ Trouble, over <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.trouble, w.over
}

// Set begins a trouble, and ends the one before. Throttle slows the wire, as it cannot speak for the server.
func (w *Wire) Set(trouble Trouble) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.trouble = trouble
	close(w.over)
	w.over = make(chan struct{})
	if trouble == Down {
		for conn := range w.open {
			_ = conn.Close()
		}
	}
}

// Cut ends every connection and takes no more, or with false mends the wire.
func (w *Wire) Cut(cut bool) { w.Set(map[bool]Trouble{true: Down, false: NoTrouble}[cut]) }

// Endpoint is the S3 server's address.
func (s *S3) Endpoint() string { return strings.TrimPrefix(s.Env[0], "AWS_ENDPOINT_URL=http://") }

// Through makes the node reach its S3 server by a wire of its own. Call it before the node starts.
func (n *Node) Through(s *S3) *Wire {
	w := StartWire(n.cluster.T, s.Endpoint())
	n.Env = append(n.Env, "AWS_ENDPOINT_URL=http://"+w.Address)
	return w
}
