package workerd

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hearth-workers/hearth/internal/httpx/gate"
)

// A host that has joined its group cannot be frozen, as its own clock would end its lease. workerd joins
// as soon as the top-level code has run. So that code ends by printing more than the pipe holds, and the
// node does not read it. The host is then parked: it has loaded its code, runs no timer, and knows no group.

// parkLine comes before the line that is not read. See js/control.ts.
const parkLine = "hearth:park"

// fillerSize is more than a pipe and the reader's buffer hold together.
var fillerSize = 16*os.Getpagesize() + 8<<10

// holdOutput reads nothing until Join is called or the process has ended, and then passes over the filler.
func (p *Process) holdOutput(lines *bufio.Reader) {
	close(p.parked)
	if pipe, err := p.output.SyscallConn(); err == nil {
		// Join ends this wait with a deadline.
		_ = pipe.Read(hasHungUp)
	}
	_ = p.output.SetReadDeadline(time.Time{})
	_, _ = io.CopyN(io.Discard, lines, int64(fillerSize))
	for err := bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		_, err = lines.ReadSlice('\n')
	}
}

func hasHungUp(pipe uintptr) bool {
	watched := []unix.PollFd{{Fd: int32(pipe), Events: unix.POLLIN}}
	_, _ = unix.Poll(watched, 0)
	return watched[0].Revents&unix.POLLHUP != 0
}

// awaitParked answers the one request that workerd makes of its bucket before it runs any code. That is for its own
// way to deploy, which Hearth does not use.
func (p *Process) awaitParked() error {
	go answerAbsent(p.connections.Gateway)
	select {
	case <-p.parked:
		return nil
	case <-p.done:
		return errors.New("it ended")
	}
}

func answerAbsent(gateway net.Listener) {
	conn, err := gateway.Accept()
	if err != nil {
		return
	}
	defer conn.Close()
	if _, err := http.ReadRequest(bufio.NewReader(io.LimitReader(conn, maxLogLine))); err == nil {
		_, _ = io.WriteString(conn, "HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n<Error><Code>NoSuchKey</Code></Error>")
	}
}

// Join lets a parked host go on, and returns once it is a member and takes calls. Its bucket must be served by then.
// The gate holds back all that it says to the node, but for its logs and its answers to pings. On an error the process has ended.
func (p *Process) Join(ctx context.Context, g *gate.Gate) error {
	p.gate.Store(g)
	close(p.ungated)
	// A freeze and a thaw are not the Worker's doing.
	p.loading.cpuBefore = p.CPU()
	_ = p.output.SetReadDeadline(time.Now())
	_, err := p.watchLoad(ctx, p.Status)
	return err
}

// isParked reports whether the process is a host that has not been told to join.
func (p *Process) isParked() bool {
	select {
	case <-p.ungated:
		return false
	default:
		return true
	}
}

func (p *Process) isHost() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.clustered
}
