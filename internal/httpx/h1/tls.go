package h1

import (
	"crypto/tls"
	"io"
	"net"
)

// directConn is a TCP connection that reads and writes by Direct.
type directConn struct {
	*net.TCPConn
	direct io.ReadWriter
}

func (c directConn) Read(p []byte) (int, error)  { return c.direct.Read(p) }
func (c directConn) Write(p []byte) (int, error) { return c.direct.Write(p) }

// ForTLS returns a faster connection to put TLS on, whose locks allow one reader and one writer at a time.
func ForTLS(nc net.Conn) net.Conn {
	if tcp, ok := nc.(*net.TCPConn); ok {
		return directConn{TCPConn: tcp, direct: Direct(tcp)}
	}
	return nc
}

type tlsListener struct {
	net.Listener
	config *tls.Config
}

// NewTLSListener is tls.NewListener, on connections from ForTLS. Those that negotiate HTTP/2 send their writes in batches.
func NewTLSListener(inner net.Listener, config *tls.Config) net.Listener {
	return tlsListener{Listener: inner, config: config}
}

func (l tlsListener) Accept() (net.Conn, error) {
	nc, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return tls.Server(&batcher{Conn: ForTLS(nc)}, l.config), nil
}
