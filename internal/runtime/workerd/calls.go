package workerd

import (
	"bufio"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/h1"
)

// ViaHeader tells which API of the runtime made a call. workerd sets it over any that Worker code gave.
const (
	ViaHeader  = "Hearth-Via"
	ViaFetch   = "fetch"
	ViaCache   = "cache"
	ViaBinding = "binding"
)

// Headers between the node and Hearth's code in the isolate. Worker code can set and read them too.
const (
	// TicketHeader has a call's handle, and what is called.
	TicketHeader = "Hearth-Ticket"
	// DirectHeader names the binding, escaped, for one of workerd's own.
	DirectHeader = "Hearth-Binding"
	// EnvelopeHeader tells the door about an invocation.
	EnvelopeHeader = "Hearth-Envelope"
	// ThrowHeader makes a response an exception.
	ThrowHeader = "Hearth-Throw"
	// HeldHeader says that waitUntil work outlives the response.
	HeldHeader = "Hearth-Held"
)

// doorHost is what a CONNECT to the door names, to begin RPC.
const doorHost = "rpc:1"

// callService sends calls to the node, with whole URLs in their request lines.
func (p *Process) callService(via string) record {
	return p.external(via, p.rpcHost+"1", fields(ViaHeader, via))
}

// directService is for one binding. The port of its RPC host stands for the binding's name.
func (p *Process) directService(name, binding string) record {
	p.direct = append(p.direct, binding)
	return p.external(name, p.rpcHost+strconv.Itoa(len(p.direct)+1), fields(ViaHeader, ViaBinding), fields(DirectHeader, url.PathEscape(binding)))
}

func (p *Process) external(name, rpcHost string, headers ...record) record {
	const proxyStyle = 1
	return variant(serviceExternal, name, fields("unix:"+p.calls.Addr().String(), variant(proxyStyle, nil, CFHeader, headers, nil, rpcHost)))
}

// Answer gives the process's calls to a handler, and its RPC connections to rpc,
// until the process ends. A connection for one binding alone has that one's name.
func (p *Process) Answer(handler http.HandlerFunc, rpc func(binding string, conn net.Conn, in *bufio.Reader), log *slog.Logger) {
	sort := func(w http.ResponseWriter, r *http.Request) {
		port, isRPC := strings.CutPrefix(r.RequestURI, p.rpcHost)
		if r.Method != http.MethodConnect || !isRPC {
			handler(w, r)
		} else if conn, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = conn.Write([]byte("HTTP/1.1 200 OK\r\n\r\n"))
			binding := ""
			if at, _ := strconv.Atoi(port); at >= 2 && at-2 < len(p.direct) {
				binding = p.direct[at-2]
			}
			rpc(binding, conn, buffered.Reader)
		}
	}
	// The idle limit is above workerd's own, so that workerd is the one to close.
	server := &h1.Server{Handler: http.HandlerFunc(sort), Log: log, MaxHead: 256 << 10, IdleFor: time.Minute}
	server.Serve(p.calls)
	over, cancel := context.WithCancel(context.Background())
	cancel()
	server.Shutdown(over)
	<-p.done
}

// dialRPC begins Cap'n Proto on a connection to the door.
func dialRPC(path string) (net.Conn, *bufio.Reader, error) {
	conn, err := net.Dial("unix", path)
	if err != nil {
		return nil, nil, err
	}
	in := bufio.NewReader(h1.Direct(conn))
	_, _ = conn.Write([]byte("CONNECT " + doorHost + " HTTP/1.1\r\nHost: " + doorHost + "\r\n\r\n"))
	if resp, err := h1.ReadResponse(in, http.MethodHead); err != nil || resp.Status != http.StatusOK {
		return nil, nil, errors.Join(errors.New("workerd did not begin RPC"), err, conn.Close())
	}
	return conn, in, nil
}
