package tunnel

import (
	"bufio"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"testing"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

func TestATunnelReachesOnlyTheMemberThatItNames(t *testing.T) {
	var network peer.MemoryNetwork
	defer network.Close()
	log := slog.New(slog.DiscardHandler)
	s := new(memory.Store)
	add := func(name string) *Tunnels {
		cluster := network.Add(peer.Info{Name: name, Weight: 1})
		leases := lease.New(lease.Config{Store: s, Cluster: cluster, Log: log, OnCutOff: func(bool) {}})
		t.Cleanup(leases.Close)
		return New(cluster, leases, log)
	}
	near := add("near")
	far := add("far")
	held, err := far.leases.Acquire(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer held.Release()
	host, err := listenShared("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer host.Close()
	bind := host.Addr().(*net.TCPAddr).AddrPort()
	end, err := far.NewEnd("account/app", held, workerd.Connections{Bind: bind, Advertise: netip.AddrPortFrom(bind.Addr(), 1)})
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		if conn, err := host.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}
	}()

	member := end.destination()
	conn, reader, err := near.open(t.Context(), "far", member)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "hello\n")
	if echo, err := bufio.NewReader(reader).ReadString('\n'); echo != "hello\n" {
		t.Errorf("got %q (%v)", echo, err)
	}

	expect := func(what string, to destination, want error) {
		t.Helper()
		if _, _, err := near.open(t.Context(), "far", to); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", what, err, want)
		}
	}
	expect("for another group", destination{Worker: "account/other", Lease: member.Lease, Address: member.Address}, peer.ErrGone)
	// The node cannot know that a process of its earlier run has ended.
	expect("under an earlier lease", destination{Worker: member.Worker, Lease: "earlier", Address: member.Address}, peer.ErrRefused)
	end.Close()
	expect("after its end", member, peer.ErrGone)
}

func TestAMembersAddressMustBeOnLoopback(t *testing.T) {
	for _, address := range []string{"0.0.0.0:7301", "192.0.2.1:7301", "localhost:7301", ""} {
		if listener, err := listenShared(address); err == nil {
			_ = listener.Close()
			t.Errorf("it listened on %q", address)
		}
	}
}
