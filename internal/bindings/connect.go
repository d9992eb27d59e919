package bindings

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/hyperdrive"
)

const (
	// upgradeWithin is how far apart the end of a plain socket and its startTls may be.
	upgradeWithin    = 5 * time.Second
	handshakeTimeout = 10 * time.Second
	halfOpenFor      = time.Minute
)

// socket is what a CONNECT asks for. workerd/js/sockets.ts writes it into the hostname.
type socket struct{ mode, handle, serial, host, port string }

type socketID struct {
	caller *invocation.Caller
	serial string
}

func parseSocket(address string) (s socket) {
	s.host, s.port, _ = net.SplitHostPort(address)
	parts := strings.SplitN(s.host, "_", 5)
	if len(parts) < 5 || parts[0] != "hearth" || parts[4] == "" {
		s.handle = invocation.NoHandle
		return s
	}
	s.mode = parts[1]
	s.handle = parts[2]
	s.serial = parts[3]
	s.host = parts[4][1:]
	if parts[4][0] == '6' {
		s.host = strings.ReplaceAll(s.host, "_", ":")
	}
	return s
}

var errIntercepted = &fault.Fault{
	Status:  http.StatusForbidden,
	Message: "A Worker that has an outbound Worker cannot use connect().",
}

func (c *Calls) connect(caller *invocation.Caller, w http.ResponseWriter, r *http.Request) error {
	s := parseSocket(r.RequestURI)
	if config, isDatabase := strings.CutSuffix(s.host, hyperdrive.HostSuffix); isDatabase {
		return c.connectDatabase(caller, s, config, w)
	}
	id := socketID{caller, s.serial}
	server, err := c.open(r.Context(), caller, s, id)
	if err != nil {
		return err
	}
	instance, buffered, err := accept(w)
	if err != nil {
		return server.Close()
	}
	if s.mode != "starttls" {
		relay.Join(instance, buffered.Reader, server, server, halfOpenFor)
		_ = server.Close()
		return nil
	}
	// startTls closes the plain socket, so that all that was written to it comes first.
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(struct{ io.Writer }{instance}, struct{ io.Reader }{server})
		_ = instance.Close()
	}()
	_, _ = io.Copy(struct{ io.Writer }{server}, buffered.Reader)
	_ = server.SetReadDeadline(time.Now())
	_ = instance.Close()
	<-copied
	_ = server.SetReadDeadline(time.Time{})
	defer c.upgrades.Delete(id)
	select {
	case c.meeting(id) <- server:
	case <-time.After(upgradeWithin):
		_ = server.Close()
	}
	return nil
}

// accept answers a CONNECT, and takes over its connection.
func accept(w http.ResponseWriter) (net.Conn, *bufio.ReadWriter, error) {
	instance, buffered, err := http.NewResponseController(w).Hijack()
	if err == nil {
		_, _ = instance.Write([]byte("HTTP/1.1 200 OK\r\n\r\n"))
	}
	return instance, buffered, err
}

// connectDatabase serves a socket for a Hyperdrive config, if the Worker has a binding to that.
func (c *Calls) connectDatabase(caller *invocation.Caller, s socket, id string, w http.ResponseWriter) error {
	var bound *catalog.Binding
	for _, b := range caller.Bindings {
		if b.Type == catalog.BindHyperdrive && b.Target.ID == id {
			bound = b
		}
	}
	if bound == nil {
		return refusal("The Worker has no such Hyperdrive binding.")
	}
	config := c.Catalog.Snapshot().Resource(caller.Worker.Account(), catalog.KindHyperdrive, id)
	if config == nil {
		return gone(bound, catalog.KindHyperdrive)
	}
	password, err := c.Catalog.OpenSecret(config)
	if err != nil {
		return refusal(err.Error())
	}
	if _, err := caller.Charge(s.handle); err != nil {
		return err
	}
	instance, buffered, err := accept(w)
	if err == nil {
		c.Databases.Serve(config, string(password), instance, buffered.Reader)
	}
	return err
}

func (c *Calls) meeting(id socketID) chan net.Conn {
	meeting, _ := c.upgrades.LoadOrStore(id, make(chan net.Conn))
	return meeting.(chan net.Conn)
}

// open returns the connection to the server, with TLS if that is wanted now.
func (c *Calls) open(
	ctx context.Context, caller *invocation.Caller, s socket, id socketID,
) (server net.Conn, err error) {
	if s.mode == "upgrade" {
		defer c.upgrades.Delete(id)
		select {
		case server = <-c.meeting(id):
		case <-time.After(upgradeWithin):
			return nil, refusal("The socket had closed before startTls().")
		}
	} else {
		from, err := caller.Charge(s.handle)
		if err != nil {
			return nil, err
		}
		if from.Outbound != nil {
			return nil, errIntercepted
		}
		if server, err = c.Origins.Dial(ctx, net.JoinHostPort(s.host, s.port), false); err != nil || s.mode != "on" {
			return server, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secure := tls.Client(server, &tls.Config{ServerName: s.host})
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = server.Close()
		return nil, refusal("The TLS handshake failed: " + err.Error())
	}
	return secure, nil
}
