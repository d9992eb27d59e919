//go:build !linux

package h1

import (
	"errors"
	"io"
	"net"
	"os"
)

// socket is never made here.
type socket struct{ net.Conn }

// Direct returns the connection itself.
func Direct(nc net.Conn) io.ReadWriter { return nc }

func (*socket) sendFile(*os.File, int64, func()) error { return errors.ErrUnsupported }

// LimitUnsent does something only on Linux.
func LimitUnsent(net.Listener) {}
