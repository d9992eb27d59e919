package workerd

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/freezer"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/rpc"
)

// workerd closes a connection that is idle for 5 s.
const idleConnection = 3 * time.Second

// Process is one workerd. It begins as a spare, waiting for its config.
type Process struct {
	// RPC reaches any entrypoint, through the shim.
	RPC *rpc.ConnPool

	clients [socketCount]*relay.Client
	engine  *Engine
	cmd     *exec.Cmd
	stdin   io.WriteCloser
	output  *os.File
	calls   net.Listener
	// These are set for a host, as far as it has them.
	network     *sandbox.Network
	connections Connections
	gate        atomic.Pointer[gate.Gate]
	// parked is closed when a host has run its top-level code. ungated is closed once gate is what it will stay.
	parked, ungated chan struct{}
	// rpcHost is a secret, so that Worker code cannot write Cap'n Proto of its own with connect().
	rpcHost string
	direct  []string // names of bindings
	disk    string
	// life ends with the process, and done is closed after that.
	life context.Context
	done chan struct{}

	// loading bounds its load, and then a host's join.
	loading loading
	// withoutGarbage is its memory as it had loaded, or after its garbage was last collected for a freeze.
	withoutGarbage int64
	// freezing is held for the whole of a freeze or a thaw, and guards the two below.
	freezing sync.Mutex
	frozen   *freezer.Frozen
	reaped   bool

	mu        sync.Mutex
	onLog     func(Log)
	clustered bool
	errors    []string // workerd's last complaints
}

// Kind is what a process is made for. That must be known before its Worker is.
type Kind uint8

const (
	// Stateless has no disk and no network.
	Stateless Kind = iota
	// Stateful has a disk, and in the sandbox a network of its own, where the node listens for it.
	Stateful
)

// Spawn starts a spare process. It allows experimental features, which state and
// assets need, so a Worker's own flags must have passed CheckFlags.
func (e *Engine) Spawn(kind Kind) (*Process, error) { return e.spawn(kind, "--experimental") }

func (e *Engine) spawn(kind Kind, options ...string) (_ *Process, err error) {
	prefix := e.nextPrefix()
	args := append([]string{"serve", "--binary", "-"}, options...)
	paths := make([]string, socketCount)
	for i := range paths {
		args = append(args, "--socket-fd", fmt.Sprint(Socket(i).name(), "=", 3+i))
		paths[i] = fmt.Sprint(prefix, ".", i)
	}
	// These two are all that the process can write to.
	own := prefix + ".own"
	disk := filepath.Join(e.disks, filepath.Base(prefix)+".disk")
	spec := sandbox.Spec{Readable: []string{e.empty, e.roots(), e.Assets}, Writable: []string{own}}
	if kind != Stateless {
		spec.Writable = append(spec.Writable, disk)
	}
	for _, dir := range spec.Writable {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return nil, fmt.Errorf("starting workerd: %w", err)
		}
	}
	calls, err := net.ListenUnix("unix", &net.UnixAddr{Name: own + "/calls"})
	if err != nil {
		return nil, fmt.Errorf("starting workerd: %w", err)
	}
	calls.SetUnlinkOnClose(false) // It goes with its folder.
	p := &Process{engine: e, calls: calls, rpcHost: rand.Text() + ":", done: make(chan struct{}), disk: disk}
	p.parked = make(chan struct{})
	p.ungated = make(chan struct{})
	removeFiles := func() {
		for _, path := range slices.Concat(paths, spec.Writable) {
			_ = os.RemoveAll(path)
		}
	}
	defer func() {
		if err != nil {
			p.stopListening()
			removeFiles()
			err = fmt.Errorf("starting workerd: %w", err)
		}
	}()
	cmd := exec.Command(e.workerd, args...)
	// Without that tunable, which its allocator needs, workerd sets it and starts itself again.
	cmd.Env = []string{"TZ=UTC", "SSL_CERT_FILE=" + e.roots(), "GLIBC_TUNABLES=glibc.pthread.rseq=0"}
	cmd.Dir = e.dir
	cmd.SysProcAttr = processAttributes()
	p.cmd = cmd
	defer func() {
		for _, file := range cmd.ExtraFiles {
			_ = file.Close()
		}
	}()
	// The node listens on the process's behalf, so it can connect before the
	// process is ready, and gets a reset if the process ends instead.
	for _, path := range paths {
		socket, err := listenFile(path)
		if err != nil {
			return nil, err
		}
		cmd.ExtraFiles = append(cmd.ExtraFiles, socket)
	}
	if kind == Stateful {
		p.network, err = e.Sandbox.ConfineWithNetwork(cmd, spec, GatewayPort, MembersPort)
	} else {
		err = e.Sandbox.Confine(cmd, spec)
	}
	if err != nil {
		return nil, err
	}
	p.RPC = &rpc.ConnPool{Dial: func() (net.Conn, *bufio.Reader, error) { return p.dialRPC(paths[ShimSocket]) }}
	for socket, path := range paths {
		p.clients[socket] = p.socketClient(Socket(socket), path)
	}
	if p.stdin, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.output = output.(*os.File)
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	p.life = life
	go func() {
		// Waiting only once the output ends spares a blocked thread for each process.
		p.readLogs()
		end()
		p.Kill()
		p.reap()
		p.closeIdle()
		if e.Cgroups.Remove(p.PID()) {
			p.log(Log{Level: "error", Message: "the kernel ended the process, which was " + outOfMemory})
		}
		p.stopListening()
		// A busy disk can take seconds over this, and until done is closed the pool sends requests here.
		e.removing.Go(removeFiles)
		close(p.done)
	}()
	if err := e.Cgroups.Add(p.PID()); err != nil {
		p.Kill()
		return nil, err
	}
	return p, nil
}

func listenFile(path string) (*os.File, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}

func (p *Process) socketClient(socket Socket, path string) *relay.Client {
	address := &net.UnixAddr{Name: path}
	return &relay.Client{IdleFor: idleConnection, Dial: func(context.Context) (net.Conn, error) {
		conn, err := net.DialUnix("unix", nil, address)
		if err != nil {
			return nil, err
		}
		if socket == controlSocket {
			return conn, nil
		}
		return p.gate.Load().Conn(conn), nil
	}}
}

// AwaitGate waits while the process's answers would be held back. A request that has waited here
// can still go to another instance if the gate is shut, and the process has then ended.
func (p *Process) AwaitGate(ctx context.Context) error {
	err := p.gate.Load().Wait(ctx)
	if errors.Is(err, gate.ErrShut) {
		p.Kill()
		<-p.done
	}
	if err != nil {
		return fmt.Errorf("%w: %w", relay.ErrNotSent, err)
	}
	return nil
}

// Client sends requests to one of the process's sockets.
func (p *Process) Client(socket Socket) *relay.Client { return p.clients[socket] }

// stopListening closes what the node listens on for the process's calls.
func (p *Process) stopListening() {
	_ = p.calls.Close()
	p.network.Close()
}

func (p *Process) closeIdle() {
	for _, client := range p.clients {
		client.Close()
	}
	p.RPC.Close()
}

// Stop asks a host to hand over its objects and end.
func (p *Process) Stop() {
	p.closeIdle()
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
}

// Kill ends the process at once.
func (p *Process) Kill() { _ = p.cmd.Process.Kill() }

// SetPaused stops the process, or lets it go on.
func (p *Process) SetPaused(paused bool) {
	signal := syscall.SIGCONT
	if paused {
		signal = syscall.SIGSTOP
	}
	_ = p.cmd.Process.Signal(signal)
}

// Done is closed when the process has ended. Its files may not have been removed yet.
func (p *Process) Done() <-chan struct{} { return p.done }

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Status is what the runtime inside a process reports. Worker code shares its
// isolate, and can make it say anything.
type Status struct {
	// Pending counts the promises given to waitUntil that have not settled.
	Pending  int      `json:"pending"`
	Handlers []string `json:"handlers"`
	// Entrypoints names a Python Worker's entrypoints and Workflows, but for the default one. Only the first answer has them.
	Entrypoints []string `json:"entrypoints"`
}

const maxStatus = 16 << 10

var statusRequest = &relay.Request{Method: http.MethodGet, Target: "/", Host: "hearth"}

// Status asks the process. The question waits in the same queue as requests do.
func (p *Process) Status(ctx context.Context) (status Status, err error) {
	resp, err := p.clients[controlSocket].Do(ctx, statusRequest)
	if err != nil {
		return status, err
	}
	defer resp.Close()
	answer, err := io.ReadAll(io.LimitReader(resp, maxStatus))
	if err == nil && json.Unmarshal(answer, &status) != nil {
		err = errors.New("the Worker's top-level code broke the runtime that it shares with Hearth")
	}
	return status, err
}

// Probe has a host look for the object of this name, in the namespace of its version's first unique key.
// It returns when the host has given up. roster/correct.go in state says what that is for.
func (p *Process) Probe(ctx context.Context, name string) error {
	resp, err := p.clients[controlSocket].Do(ctx, &relay.Request{Method: http.MethodPut, Target: "/" + name, Host: "hearth"})
	if err == nil {
		resp.Close()
	}
	return err
}
