package h1

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxUnsent bounds what the kernel queues for a client beyond what is on the wire. The kernel wakes
// a writer when half of it has left. Without a bound that takes a megabyte or more, and a client who
// needs over a minute for that much would be taken for one that has stopped.
const maxUnsent = 256 << 10

// LimitUnsent applies maxUnsent to the connections that a TCP listener accepts from now on.
func LimitUnsent(listener net.Listener) {
	socket, ok := listener.(syscall.Conn)
	if !ok {
		return
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
	})
}
