package testbed

import (
	"io"
	"net"
	"time"
)

// Distance makes a node's peer port answer through a relay, so that a round trip
// to it takes the given time. Call it before the node starts. Cutting the wire
// stops its TCP and UDP.
func (n *Node) Distance(roundTrip time.Duration) *Wire {
	t := n.cluster.T
	own := Address()
	w := startWire(t, own, roundTrip/2)
	packets, err := net.ListenPacket("udp", w.Address)
	Must(t, err)
	t.Cleanup(func() { _ = packets.Close() })
	to, err := net.ResolveUDPAddr("udp", own)
	Must(t, err)
	go w.passPackets(packets, to)
	n.Flags = append(n.Flags, "--peer-listen", own, "--peer-advertise", w.Address)
	return w
}

func (w *Wire) passPackets(packets net.PacketConn, to net.Addr) {
	for {
		packet := make([]byte, 2048)
		size, _, err := packets.ReadFrom(packet)
		if err != nil {
			return
		}
		w.mu.Lock()
		if !w.cut {
			time.AfterFunc(w.delay, func() { _, _ = packets.WriteTo(packet[:size], to) })
		}
		w.mu.Unlock()
	}
}

// copyLate delivers each read after the wire's delay.
func (w *Wire) copyLate(to io.Writer, from io.Reader) {
	type parcel struct {
		due  time.Time
		data []byte
	}
	parcels := make(chan parcel, 1024)
	go func() {
		defer close(parcels)
		buffer := make([]byte, 32<<10)
		for {
			size, err := from.Read(buffer)
			parcels <- parcel{time.Now().Add(w.delay), append([]byte(nil), buffer[:size]...)}
			if err != nil {
				return
			}
		}
	}()
	for p := range parcels {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data)
	}
}
