//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os/exec"
)

// Confine fails unless the Sandbox is nil: only Linux can confine a process.
func (s *Sandbox) Confine(*exec.Cmd, Spec) error {
	if s == nil {
		return nil
	}
	return errors.New("only Linux has the sandbox")
}

func isDelegated(string) bool { return false }

// Network is never had: only Linux can give a program one of its own.
type Network struct{}

// ConfineWithNetwork is Confine.
func (s *Sandbox) ConfineWithNetwork(cmd *exec.Cmd, spec Spec, _ ...uint16) (*Network, error) {
	return nil, s.Confine(cmd, spec)
}

// Open fails.
func (*Network) Open(context.Context) error { return errors.ErrUnsupported }

// Listener returns nil.
func (*Network) Listener(uint16) net.Listener { return nil }

// Dial fails.
func (*Network) Dial(context.Context, netip.AddrPort) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}

// Close does nothing.
func (*Network) Close() {}
