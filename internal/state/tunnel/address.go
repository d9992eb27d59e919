package tunnel

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// newAddresses makes up a host's addresses. workerd's handshake covers the address that was
// dialed, so it must be the same on every node. Two members of a group draw the same one once in
// 16 million times, and calls between them then fail.
func newAddresses() (advertise, bind netip.AddrPort) {
	part := func() byte { return byte(1 + rand.IntN(254)) }
	host := netip.AddrFrom4([4]byte{127, part(), part(), part()})
	port := uint16(workerd.MembersPort)
	if runtime.GOOS != "linux" {
		// Only Linux has all of 127/8 on loopback. These ports are below those that the system hands out.
		host = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		port = uint16(20_000 + 2*rand.IntN(14_000))
	}
	return netip.AddrPortFrom(host, port), netip.AddrPortFrom(host, port+1)
}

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
