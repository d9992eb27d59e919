package testbed

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	ownNetworkMarker = "HEARTH_TEST_OWN_NETWORK"
	// BridgeAddress is the test's own address on a Network.
	BridgeAddress = "10.77.0.1"

	// Every machine has the same ports. Other nodes can reach only the first.
	peerPort    = 7946
	visitorPort = 8787
	securePort  = 8443
	apiPort     = 8788
)

// HasOwnNetwork reports whether this process was started by InOwnNetwork.
func HasOwnNetwork() bool { return os.Getenv(ownNetworkMarker) != "" }

// InOwnNetwork is a command that runs this program again, in a network namespace that is its to change, and leads nowhere.
func InOwnNetwork(args ...string) *exec.Cmd {
	options := []string{"--net", "--mount"}
	if os.Geteuid() != 0 {
		// Staying the same user lets a node's sandbox work as it does outside.
		options = append(options, "--map-current-user", "--keep-caps")
	}
	cmd := exec.Command("unshare", slices.Concat(options, os.Args[:1], args)...)
	cmd.Env = append(os.Environ(), ownNetworkMarker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Network is a bridge with machines on it, each a network namespace with a firewall.
type Network struct {
	// Postgres is set by OnPostgres.
	Postgres *PostgresPair

	t     T
	s3    *S3
	count int
}

// NewNetwork needs HasOwnNetwork. It starts an S3 server, which each machine reaches by a far way of its own.
func NewNetwork(t T) *Network {
	t.Helper()
	if !HasOwnNetwork() {
		t.Fatalf("a Network would change this machine's own. Run in InOwnNetwork")
	}
	namespace{t: t}.run("ip", "link set lo up", "link add name bridge0 type bridge",
		"address add "+BridgeAddress+"/24 dev bridge0", "link set bridge0 up")
	return &Network{t: t, s3: StartS3(t)}
}

// OnPostgres makes a pair of servers the store of the machines that are added later, with the S3 server as its bucket.
func (w *Network) OnPostgres() *Network {
	w.Postgres = StartPostgresPair(w.t)
	return w
}

// namespace is a network namespace, named by a process in it. With 0 it is the test's own.
type namespace struct {
	t   T
	pid int
}

func newNamespace(t T) namespace {
	t.Helper()
	keeper := Start(t, exec.Command("unshare", "--net", "sh", "-c", "echo ready && exec sleep infinity"))
	Eventually(t, "there is a network namespace", func() bool { return keeper.Output() != "" })
	Contains(t, keeper.Output(), "ready")
	return namespace{t, keeper.PID()}
}

func (n namespace) enter() []string {
	if n.pid == 0 {
		return nil
	}
	return []string{"nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", n.pid)}
}

// run gives lines to ip, nft or sh.
func (n namespace) run(program string, lines ...string) {
	n.t.Helper()
	fromInput := map[string][]string{"ip": {"ip", "-batch", "-"}, "nft": {"nft", "-f", "-"}, "sh": {"sh", "-e"}}
	args := append(n.enter(), fromInput[program]...)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	if said, err := cmd.CombinedOutput(); err != nil {
		n.t.Fatalf("%s %q: %v (Debian: apt install iproute2 nftables)\n%s", program, lines, err, said)
	}
}

// Machine is a node on a Network.
type Machine struct {
	*Node
	// Address is where the others reach it.
	Address string
	// Store is its ways to the store's servers.
	Store Ways
	// outside is the namespace that is on the bridge: its own, or its router's.
	outside namespace
}

// Ways can be troubled together.
type Ways []interface{ Set(Trouble) }

// Set begins a trouble on each, and ends the one before.
func (ways Ways) Set(trouble Trouble) {
	for _, way := range ways {
		way.Set(trouble)
	}
}

// Add gives a cluster a node that has not started, on a machine of its own.
func (w *Network) Add(c *Cluster, flags ...string) *Machine {
	w.t.Helper()
	m := w.plugIn(c, flags)
	m.outside.run("nft",
		"add chain inet test firewall { type filter hook input priority 1; policy drop; }",
		"add rule inet test firewall ct state established,related accept",
		"add rule inet test firewall iifname lo accept",
		"add rule inet test firewall ip saddr "+BridgeAddress+" accept",
		fmt.Sprint("add rule inet test firewall meta l4proto { tcp, udp } th dport ", peerPort, " accept"))
	m.Wrap = m.outside.enter()
	return m
}

// AddBehindNAT is Add for a machine that lacks the address by which the others know it. Its router forwards its ports.
func (w *Network) AddBehindNAT(c *Cluster, flags ...string) *Machine {
	w.t.Helper()
	const router, private = "192.168.7.1", "192.168.7.2"
	m := w.plugIn(c, flags)
	inside := newNamespace(w.t)
	m.outside.run("ip", fmt.Sprint("link add name lan type veth peer name eth0 netns ", inside.pid),
		"address add "+router+"/24 dev lan", "link set lan up")
	m.outside.run("sh", "echo 1 > /proc/sys/net/ipv4/ip_forward")
	m.outside.run("nft",
		"add table ip nat",
		"add chain ip nat arriving { type nat hook prerouting priority dstnat; }",
		"add chain ip nat leaving { type nat hook postrouting priority srcnat; }",
		"add rule ip nat arriving iifname eth0 ip saddr "+BridgeAddress+" dnat to "+private,
		fmt.Sprint("add rule ip nat arriving iifname eth0 meta l4proto { tcp, udp } th dport ", peerPort, " dnat to ", private),
		"add rule ip nat leaving oifname eth0 masquerade")
	inside.run("ip", "link set lo up", "address add "+private+"/24 dev eth0", "link set eth0 up", "route add default via "+router)
	m.Wrap = inside.enter()
	return m
}

func (w *Network) plugIn(c *Cluster, flags []string) *Machine {
	w.count++
	m := &Machine{
		Node:    c.Add(flags...),
		Address: fmt.Sprint("10.77.0.", 10+w.count),
		outside: newNamespace(w.t),
	}
	port := fmt.Sprint("port", w.count)
	namespace{t: w.t}.run("ip", fmt.Sprint("link add name ", port, " type veth peer name eth0 netns ", m.outside.pid),
		"link set "+port+" master bridge0 up")
	m.outside.run("ip", "link set lo up", "address add "+m.Address+"/24 dev eth0", "link set eth0 up")
	m.outside.run("nft", "add table inet test",
		"add chain inet test arriving { type filter hook prerouting priority raw; }",
		"add chain inet test leaving { type filter hook postrouting priority raw; }")

	w.connectToStore(c, m)
	m.Listen = fmt.Sprint(m.Address, ":", visitorPort)
	m.TLSListen = fmt.Sprint(m.Address, ":", securePort)
	m.APIListen = fmt.Sprint(m.Address, ":", apiPort)
	m.ListenEverywhere = true
	m.Flags = append(slices.Clone(m.Flags),
		"--peer-listen", fmt.Sprint("0.0.0.0:", peerPort), "--peer-advertise", fmt.Sprint(m.Address, ":", peerPort))
	return m
}

func (w *Network) connectToStore(c *Cluster, m *Machine) {
	far := w.s3.Far(w.t, BridgeAddress)
	c.Store = w.s3.URL
	m.Env = far.Env
	m.Store = Ways{far}
	if w.Postgres == nil {
		return
	}
	var addresses []string
	for _, server := range []*Postgres{w.Postgres.Primary, w.Postgres.Standby} {
		wire := startWire(w.t, BridgeAddress+":0", server.Address, time.Millisecond/2)
		addresses = append(addresses, wire.Address)
		m.Store = append(m.Store, wire)
	}
	// These take the place of the cluster's own.
	m.Flags = append(slices.Clone(m.Flags), "--store", PostgresURL(addresses...), "--bucket", w.s3.URL)
}

// DropFrom drops the packets that come from other machines. Its own still reach them.
func (m *Machine) DropFrom(others ...*Machine) {
	for _, other := range others {
		m.outside.run("nft", "add rule inet test arriving ip saddr "+other.Address+" drop")
	}
}

// Lose drops a share of the packets that come and go, at random.
func (m *Machine) Lose(percent int) {
	drop := "drop"
	if percent < 100 {
		drop = fmt.Sprint("numgen random mod 100 < ", percent, " drop")
	}
	m.outside.run("nft", "add rule inet test arriving iifname eth0 "+drop, "add rule inet test leaving oifname eth0 "+drop)
}

// Mend undoes DropFrom and Lose.
func (m *Machine) Mend() {
	m.outside.run("nft", "flush chain inet test arriving", "flush chain inet test leaving")
}

// DieSilently kills the node so that no other learns of it: no connection is seen to close. Mend it before it starts again.
func (m *Machine) DieSilently() {
	m.Lose(100)
	m.Kill()
}

// Pause stops the node's process, and with all its instances too, until the result is called.
func (n *Node) Pause(all bool) (resume func()) {
	pids := []int{n.PID()}
	if all {
		pids = append(pids, Children(n.PID())...)
	}
	send := func(signal syscall.Signal) {
		for _, pid := range pids {
			_ = syscall.Kill(pid, signal)
		}
	}
	send(syscall.SIGSTOP)
	return func() { send(syscall.SIGCONT) }
}

// everywhere is an address with its host left open.
func everywhere(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return "0.0.0.0:" + port
}
