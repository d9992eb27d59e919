package h1

import (
	"io"
	"net"
	"time"
)

// stallPiece is the most that one deadline covers, so that a slow client which does read is not cut off.
const stallPiece = 64 << 10

// stallGuard fails a write to a client that has stopped reading. Such a client would otherwise
// keep its handler, and whatever that holds, for as long as it stays connected.
type stallGuard struct {
	conn net.Conn
	out  io.Writer
	// limit is 0 if there is none.
	limit time.Duration
	// armedAt is when the deadline was last moved, or 0 if it never was.
	armedAt time.Duration
}

// arm moves the deadline to the limit from now. One that is a second stale is as good, and costs nothing to keep.
func (g *stallGuard) arm() {
	if g.limit == 0 {
		return
	}
	if at := now(); g.armedAt == 0 || at-g.armedAt > time.Second {
		g.armedAt = at
		_ = g.conn.SetWriteDeadline(time.Now().Add(g.limit))
	}
}

func (g *stallGuard) Write(p []byte) (written int, err error) {
	if g.limit == 0 {
		return g.out.Write(p)
	}
	for written < len(p) && err == nil {
		g.arm()
		var n int
		n, err = g.out.Write(p[written:min(written+stallPiece, len(p))])
		written += n
	}
	return written, err
}
