package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
)

const handshakeTimeout = 5 * time.Second

// port is the one address that peers use. Over TCP it splits TLS connections
// between HTTP and gossip; over UDP it carries gossip's packets, which
// memberlist encrypts. It is a memberlist.Transport.
type port struct {
	tcp       net.Listener
	udp       net.PacketConn
	advertise netip.AddrPort
	log       *slog.Logger

	serverTLS, httpTLS, gossipTLS *tls.Config

	server  *h1.Server
	serving atomic.Bool
	streams chan net.Conn
	packets chan *memberlist.Packet
	life    context.Context
	stop    context.CancelFunc
	tasks   sync.WaitGroup
}

func listen(address, advertise string, key clusterkey.Key, server *h1.Server) (p *port, err error) {
	p = &port{log: server.Log, server: server, streams: make(chan net.Conn), packets: make(chan *memberlist.Packet)}
	if p.serverTLS, err = tlsConfig(key, protocolHTTP, protocolGossip); err != nil {
		return nil, err
	}
	p.httpTLS = p.serverTLS.Clone()
	p.gossipTLS = p.serverTLS.Clone()
	p.httpTLS.NextProtos = []string{protocolHTTP}
	p.gossipTLS.NextProtos = []string{protocolGossip}
	// A port that the system picks for TCP may be taken for UDP.
	for try := 0; p.udp == nil; try++ {
		if p.tcp, err = net.Listen("tcp", address); err != nil {
			return nil, fmt.Errorf("--peer-listen: %w", err)
		}
		if p.udp, err = net.ListenPacket("udp", p.tcp.Addr().String()); err != nil {
			_ = p.tcp.Close()
			if try == 10 {
				return nil, fmt.Errorf("--peer-listen: %w", err)
			}
		}
	}
	p.life, p.stop = context.WithCancel(context.Background())
	if p.advertise, err = advertised(p.tcp.Addr().(*net.TCPAddr).AddrPort(), advertise); err != nil {
		return nil, errors.Join(err, p.Shutdown())
	}
	p.tasks.Go(p.acceptStreams)
	p.tasks.Go(p.readPackets)
	return p, nil
}

// advertised works out the address at which other nodes reach this one.
func advertised(bound netip.AddrPort, given string) (netip.AddrPort, error) {
	if given != "" {
		address, err := net.ResolveTCPAddr("tcp", given)
		if err != nil || address.IP == nil || address.IP.IsUnspecified() || address.Port == 0 {
			return bound, fmt.Errorf("--peer-advertise %q: give the host and port at which other nodes reach this one", given)
		}
		bound = address.AddrPort()
	}
	if !bound.Addr().IsUnspecified() {
		return netip.AddrPortFrom(bound.Addr().Unmap(), bound.Port()), nil
	}
	own, _ := net.InterfaceAddrs()
	for _, a := range own {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsPrivate() {
			return netip.AddrPortFrom(prefix.Addr(), bound.Port()), nil
		}
	}
	return bound, errors.New("--peer-listen has no host, and this machine has no private address. Give --peer-advertise")
}

func (p *port) acceptStreams() {
	for p.life.Err() == nil {
		if conn, err := p.tcp.Accept(); err == nil {
			p.tasks.Go(func() { p.route(tls.Server(h1.ForTLS(conn), p.serverTLS)) })
		} else if p.life.Err() == nil {
			time.Sleep(50 * time.Millisecond) // Out of descriptors.
		}
	}
}

// route gives a connection to gossip or to the HTTP server, by the protocol that its handshake chose.
func (p *port) route(conn *tls.Conn) {
	ctx, cancel := context.WithTimeout(p.life, handshakeTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		p.log.Debug("refused a connection to the peer port", "from", conn.RemoteAddr(), "error", err)
		_ = conn.Close()
		return
	}
	switch {
	case conn.ConnectionState().NegotiatedProtocol == protocolGossip:
		select {
		case p.streams <- conn:
		case <-ctx.Done():
			_ = conn.Close()
		}
	case p.serving.Load():
		p.server.ServeConn(conn)
	default:
		_ = conn.Close()
	}
}

func (p *port) readPackets() {
	buffer := make([]byte, 64<<10)
	for p.life.Err() == nil {
		if n, from, err := p.udp.ReadFrom(buffer); err == nil && n > 0 {
			select {
			case p.packets <- &memberlist.Packet{Buf: append([]byte(nil), buffer[:n]...), From: from, Timestamp: time.Now()}:
			case <-p.life.Done():
			}
		}
	}
}

func dial(ctx context.Context, address string, config *tls.Config, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	dialer := net.Dialer{
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 5},
	}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	secure := tls.Client(h1.ForTLS(conn), config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secure, nil
}

func (p *port) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return p.advertise.Addr().AsSlice(), int(p.advertise.Port()), nil
}

func (p *port) WriteTo(packet []byte, address string) (time.Time, error) {
	to, err := net.ResolveUDPAddr("udp", address)
	if err == nil {
		_, err = p.udp.WriteTo(packet, to)
	}
	return time.Now(), err
}

func (p *port) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	return dial(p.life, address, p.gossipTLS, timeout)
}

func (p *port) PacketCh() <-chan *memberlist.Packet { return p.packets }
func (p *port) StreamCh() <-chan net.Conn           { return p.streams }

func (p *port) Shutdown() error {
	p.stop()
	_ = p.tcp.Close()
	_ = p.udp.Close()
	p.tasks.Wait()
	return nil
}
