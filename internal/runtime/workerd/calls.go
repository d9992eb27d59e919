package workerd

import (
	"bufio"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/schema"
)

// ViaHeader tells which API of the runtime made a call. workerd sets it over any that Worker code gave.
const (
	ViaHeader  = "Hearth-Via"
	ViaFetch   = "fetch"
	ViaCache   = "cache"
	ViaBinding = "binding"
	ViaTraces  = "traces"
)

// Headers between the node and Hearth's code in the isolate. Worker code can set and read them too.
const (
	// CallHeader comes with a call from an instance. It has the handle of the invocation that makes
	// the call, a space, and what is called.
	CallHeader = "Hearth-Ticket"
	// DirectHeader takes its place for one of workerd's own bindings. It has the binding's name, escaped.
	DirectHeader = "Hearth-Binding"
	// InvocationHeader goes with a request to the shim, and describes the invocation.
	InvocationHeader = "Hearth-Envelope"
	// ThrowHeader makes a response an exception.
	ThrowHeader = "Hearth-Throw"
	// BackgroundHeader says that waitUntil work outlives the response.
	BackgroundHeader = "Hearth-Background"
	// SocketHeader says that a response's WebSocket is the one that a call to an object gave, and has that call's ID.
	SocketHeader = "Hearth-Socket"
)

// shimRPCHost is what a CONNECT to the shim names, to begin RPC.
const shimRPCHost = "rpc:1"

// An instance begins RPC with a CONNECT to Process.rpcHost. The port says which binding it is for:
// sharedRPCPort is for those that name themselves in each call, and the ports from firstDirectPort
// on are for those in Process.direct.
const (
	sharedRPCPort   = 1
	firstDirectPort = 2
)

// callService sends calls to the node, with whole URLs in their request lines.
func (p *Process) callService(via string) service {
	return p.nodeService(via, sharedRPCPort, header(ViaHeader, via))
}

// directService is callService for one binding alone.
func (p *Process) directService(name, binding string) service {
	port := firstDirectPort + len(p.direct)
	p.direct = append(p.direct, binding)
	return p.nodeService(name, port, header(ViaHeader, ViaBinding), header(DirectHeader, url.PathEscape(binding)))
}

func header(name, value string) func(schema.HttpOptions_Header) error {
	return func(h schema.HttpOptions_Header) error { return errors.Join(h.SetName(name), h.SetValue(value)) }
}

// nodeService leads to the socket on which the node takes this process's calls.
func (p *Process) nodeService(name string, rpcPort int, headers ...func(schema.HttpOptions_Header) error) service {
	options := func(o schema.HttpOptions) error {
		o.SetStyle(schema.HttpOptions_Style_proxy)
		return errors.Join(
			o.SetCfBlobHeader(CFHeader),
			setList(o.NewInjectRequestHeaders, headers),
			o.SetCapnpConnectHost(p.rpcHost+strconv.Itoa(rpcPort)),
		)
	}
	server := func(e schema.ExternalServer) error {
		return errors.Join(e.SetAddress("unix:"+p.calls.Addr().String()), setStruct(e.NewHttp, options))
	}
	return namedService(name, func(s schema.Service) error { return setStruct(s.NewExternal, server) })
}

// ServeCalls gives the process's calls to onRequest, and its RPC connections to onRPC, until the
// process ends. A connection that is for one binding alone comes with that one's name.
func (p *Process) ServeCalls(
	onRequest http.HandlerFunc, onRPC func(binding string, conn net.Conn, in *bufio.Reader), log *slog.Logger,
) {
	calls := &callListener{Listener: p.calls}
	route := func(w http.ResponseWriter, r *http.Request) {
		port, isRPC := strings.CutPrefix(r.RequestURI, p.rpcHost)
		if r.Method != http.MethodConnect || !isRPC {
			calls.open.Add(1)
			defer calls.open.Add(-1)
			onRequest(w, r)
			return
		}
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		_, _ = conn.Write([]byte("HTTP/1.1 200 OK\r\n\r\n"))
		onRPC(p.bindingAt(port), conn, buffered.Reader)
	}
	// The idle limit is above workerd's own, so that workerd is the one to close.
	server := &h1.Server{Handler: http.HandlerFunc(route), Log: log, MaxHead: 256 << 10, IdleFor: time.Minute}
	select {
	case <-p.ungated:
		server.Serve(p.gate.Load().Listener(calls))
	case <-p.done:
	}
	server.Close()
	<-p.done
}

// smallSendBuffer is the size of a socket's buffer once more than core.FullSpeedCalls are open.
const smallSendBuffer = 4 << 10

// callListener takes a process's calls. workerd buffers some twenty reads of each body that it passes on
// to a slow reader, and each read takes all that the socket holds. So once many calls are open,
// new connections hold little. That is slower, and takes a quarter of the memory.
type callListener struct {
	net.Listener
	open atomic.Int64
}

func (f *callListener) Accept() (net.Conn, error) {
	conn, err := f.Listener.Accept()
	if socket, ok := conn.(*net.UnixConn); ok && f.open.Load() > core.FullSpeedCalls {
		_ = socket.SetWriteBuffer(smallSendBuffer)
	}
	return conn, err
}

// bindingAt returns the binding that an RPC port stands for, or "" for the shared port.
func (p *Process) bindingAt(port string) string {
	number, _ := strconv.Atoi(port)
	if at := number - firstDirectPort; at >= 0 && at < len(p.direct) {
		return p.direct[at]
	}
	return ""
}

// dialRPC begins Cap'n Proto on a connection to the shim.
func (p *Process) dialRPC(path string) (net.Conn, *bufio.Reader, error) {
	conn, err := net.Dial("unix", path)
	if err != nil {
		return nil, nil, err
	}
	conn = p.gate.Load().Conn(conn)
	in := bufio.NewReader(h1.Direct(conn))
	_, _ = conn.Write([]byte("CONNECT " + shimRPCHost + " HTTP/1.1\r\nHost: " + shimRPCHost + "\r\n\r\n"))
	if resp, err := h1.ReadResponse(in, http.MethodHead); err != nil || resp.Status != http.StatusOK {
		return nil, nil, errors.Join(errors.New("workerd did not begin RPC"), err, conn.Close())
	}
	return conn, in, nil
}
