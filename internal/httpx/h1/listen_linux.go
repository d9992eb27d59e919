package h1

import (
	"context"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxUnsent bounds what the kernel queues for a client beyond what is on the wire. The kernel wakes
// a writer when half of it has left. Without a bound that takes a megabyte or more, and a client who
// needs over a minute for that much would be taken for one that has stopped.
const maxUnsent = 256 << 10

// Listen returns a TCP listener whose connections suit a Server with a StallLimit.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
		})
	}}
	// The connections of a Multipath TCP listener, which is Go's default, would not inherit the option.
	config.SetMultipathTCP(false)
	return config.Listen(ctx, "tcp", address)
}
