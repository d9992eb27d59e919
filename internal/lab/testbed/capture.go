package testbed

import (
	"bytes"
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Capture keeps the frames that cross a Network's bridge.
type Capture struct {
	mu     sync.Mutex
	frames [][]byte
}

// Capture begins one, which lasts until the test ends.
func (w *Network) Capture() *Capture {
	w.t.Helper()
	everyProtocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(everyProtocol))
	Must(w.t, err)
	Must(w.t, unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUF, 8<<20))
	file := os.NewFile(uintptr(socket), "capture")
	w.t.Cleanup(func() { _ = file.Close() })
	c := new(Capture)
	go func() {
		buffer := make([]byte, 128<<10)
		for size, err := file.Read(buffer); err == nil; size, err = file.Read(buffer) {
			// Frames on the test's own loopback, where the S3 server is, have no hardware address.
			if !bytes.HasPrefix(buffer, make([]byte, 12)) {
				c.mu.Lock()
				c.frames = append(c.frames, bytes.Clone(buffer[:size]))
				c.mu.Unlock()
			}
		}
	}()
	return c
}

// Count returns how many frames have these bytes.
func (c *Capture) Count(part []byte) (count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, frame := range c.frames {
		if bytes.Contains(frame, part) {
			count++
		}
	}
	return count
}
