package tunnel

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// listenShared listens on the machine's own loopback, beside the other members that run there.
// Any of their listeners leads to the same member. If several nodes share a machine without the
// sandbox, that may be another node's, whose gate then stands in for the caller's.
func listenShared(address string) (net.Listener, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil || !parsed.Addr().IsLoopback() {
		return nil, errors.New("a member's record has an address that is not on loopback")
	}
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) {
			err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
		})
		return errors.Join(controlErr, err)
	}}
	return config.Listen(context.Background(), "tcp4", address)
}
