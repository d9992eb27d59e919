package testbed

import (
	"net"
	"time"
)

// Distance makes a node's peer port answer through a relay, so that a round trip
// to it takes the given time. Call it before the node starts. Cutting the wire
// stops its TCP and UDP.
func (n *Node) Distance(roundTrip time.Duration) *Wire {
	t := n.cluster.T
	own := Address()
	w := startWire(t, Address(), own, roundTrip/2)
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
		if w.trouble != Down {
			time.AfterFunc(w.delay, func() { _, _ = packets.WriteTo(packet[:size], to) })
		}
		w.mu.Unlock()
	}
}
