//go:build !linux

package h1

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
)

// socket is never made here.
type socket struct{ net.Conn }

// Direct returns the connection itself.
func Direct(nc net.Conn) io.ReadWriter { return nc }

func (*socket) flushAhead(out *bufio.Writer) error { return out.Flush() }

func (*socket) sendFile(*os.File, int64, func()) error { return errors.ErrUnsupported }

// Listen returns a TCP listener.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}
