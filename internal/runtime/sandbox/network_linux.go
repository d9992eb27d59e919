package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A socket stays in the network namespace that it was made in, whoever holds it. So the helper
// makes the listeners, and sends them to the node.
//
// The node must also dial the program, and without privileges it cannot enter the namespace to
// make a socket. But a listener makes one for each connection that it accepts, and Linux lets a
// connected socket be disconnected and used again. So the helper sends two more: a listener, the
// mint, and a socket to connect to it, the seed. Each time that the node connects them, it gains a socket.

// mintTimeout is for a program that keeps the mint busy. It then cannot be dialed.
const mintTimeout = time.Second

// The order in which the helper sends the sockets.
const (
	seedSocket = iota
	mintSocket
	firstListener
)

// Network is a program's own network, which has only loopback, as the node reaches into it.
type Network struct {
	ports []uint16
	// helper is the node's end of the pair that the sockets come by.
	helper    *net.UnixConn
	listeners []*net.TCPListener

	// minting is held while the mint and the seed are in use. It is a channel so that waiting for it can be given up.
	minting chan struct{}
	// mu keeps Close apart from Open.
	mu     sync.Mutex
	mint   *net.TCPListener
	seed   *os.File
	closed bool
}

// ConfineWithNetwork is Confine for a program that gets a network of its own, in which the node
// listens on the ports, at every address. It adds a file to cmd.ExtraFiles, which the caller closes
// once the command has started. The nil Sandbox returns no network.
func (s *Sandbox) ConfineWithNetwork(cmd *exec.Cmd, spec Spec, ports ...uint16) (*Network, error) {
	if s == nil {
		return nil, nil
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	near := os.NewFile(uintptr(pair[0]), "network")
	defer near.Close()
	spec.Own = &ownNetwork{Descriptor: 3 + len(cmd.ExtraFiles), Ports: ports}
	cmd.ExtraFiles = append(cmd.ExtraFiles, os.NewFile(uintptr(pair[1]), "network"))
	if err := s.Confine(cmd, spec); err != nil {
		return nil, err
	}
	conn, err := net.FileConn(near)
	if err != nil {
		return nil, err
	}
	return &Network{ports: ports, helper: conn.(*net.UnixConn), minting: make(chan struct{}, 1)}, nil
}

// build runs in the helper.
func (o *ownNetwork) build() error {
	defer unix.Close(o.Descriptor)
	seed, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	loopback, _ := unix.NewIfreq("lo")
	loopback.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(seed, unix.SIOCSIFFLAGS, loopback); err != nil {
		return err
	}
	sockets := []int{seed}
	// The mint takes any port.
	for _, port := range append([]uint16{0}, o.Ports...) {
		socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Bind(socket, &unix.SockaddrInet4{Port: int(port)}), unix.Listen(socket, unix.SOMAXCONN)); err != nil {
			return err
		}
		sockets = append(sockets, socket)
	}
	return unix.Sendmsg(o.Descriptor, []byte{0}, unix.UnixRights(sockets...), nil, 0)
}

// Open waits for the helper to have built the network. Call it once, before Listener and Dial.
func (n *Network) Open(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = n.helper.Close() })()
	defer n.helper.Close()
	count := firstListener + len(n.ports)
	rights := make([]byte, unix.CmsgSpace(4*count))
	_, size, _, _, err := n.helper.ReadMsgUnix(make([]byte, 1), rights)
	var sockets []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:max(size, 0)]); len(messages) == 1 {
		sockets, _ = unix.ParseUnixRights(&messages[0])
	}
	var files []*os.File
	for _, socket := range sockets {
		_ = unix.SetNonblock(socket, true)
		files = append(files, os.NewFile(uintptr(socket), "socket"))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(files) != count || n.closed {
		for _, file := range files {
			_ = file.Close()
		}
		return errors.Join(errors.New("the sandbox made no network"), err)
	}
	n.seed = files[seedSocket]
	for i, file := range files[mintSocket:] {
		listener, failure := net.FileListener(file)
		err = errors.Join(err, failure, file.Close())
		if failure == nil && i == 0 {
			n.mint = listener.(*net.TCPListener)
		} else if failure == nil {
			n.listeners = append(n.listeners, listener.(*net.TCPListener))
		}
	}
	return err
}

// Listener returns the one at a port that was given to ConfineWithNetwork.
func (n *Network) Listener(port uint16) net.Listener {
	return n.listeners[slices.Index(n.ports, port)]
}

// Dial connects to an address in the network.
func (n *Network) Dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	socket, err := n.newSocket(ctx)
	if err != nil {
		return nil, fmt.Errorf("making a socket in an instance's network: %w", err)
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })()
	if err := connect(socket, address); err != nil {
		return nil, err
	}
	return net.FileConn(socket)
}

func (n *Network) newSocket(ctx context.Context) (*os.File, error) {
	select {
	case n.minting <- struct{}{}:
		defer func() { <-n.minting }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	deadline := time.Now().Add(mintTimeout)
	_ = n.seed.SetDeadline(deadline)
	_ = n.mint.SetDeadline(deadline)
	defer func() { _ = disconnect(n.seed) }()
	port := n.mint.Addr().(*net.TCPAddr).AddrPort().Port()
	if err := connect(n.seed, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)); err != nil {
		return nil, err
	}
	// It does not matter whose connection this is, as it is dropped.
	accepted, err := n.mint.AcceptTCP()
	if err != nil {
		return nil, err
	}
	defer accepted.Close()
	socket, err := accepted.File()
	if err != nil {
		return nil, err
	}
	if err := disconnect(socket); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

func connect(socket *os.File, address netip.AddrPort) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	to := &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	waitErr := raw.Write(func(fd uintptr) bool {
		// Asking again is how a connection that was under way says how it went.
		err = unix.Connect(int(fd), to)
		return !errors.Is(err, unix.EINPROGRESS) && !errors.Is(err, unix.EALREADY) && !errors.Is(err, unix.EINTR)
	})
	if waitErr != nil {
		return waitErr
	}
	return err
}

// disconnect leaves a socket as if it were new.
func disconnect(socket *os.File) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var errno syscall.Errno
	err = raw.Control(func(fd uintptr) {
		nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
		_, _, errno = unix.Syscall(unix.SYS_CONNECT, fd, uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
		// This reads, and so clears, the error that the reset has left.
		_, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR)
	})
	if errno != 0 {
		return errno
	}
	return err
}

// Close closes the listeners. Connections go on. The nil Network has nothing to close.
func (n *Network) Close() {
	if n == nil {
		return
	}
	_ = n.helper.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	for _, listener := range n.listeners {
		_ = listener.Close()
	}
	if n.seed != nil {
		_ = n.seed.Close()
	}
	if n.mint != nil {
		_ = n.mint.Close()
	}
}
