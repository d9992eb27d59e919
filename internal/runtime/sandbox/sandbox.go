// Package sandbox starts a program where it can see only what it is given. On Linux
// that is new namespaces, a root of its own, no capabilities, and a seccomp filter.
// Between fork and exec this program runs again, as a helper that builds them.
package sandbox

import (
	"fmt"
	"os/exec"
	"strings"
)

// Mode is what the operator asks for.
type Mode string

// The modes.
const (
	Required Mode = "required"
	Auto     Mode = "auto"
	Off      Mode = "off"
)

// Spec is what a program is given, besides itself and the system's libraries.
type Spec struct {
	// Readable and Writable are files and folders, which keep their paths. A writable one becomes the program's own.
	Readable, Writable []string
	// Own is set by ConfineWithNetwork. Without it the program has no network.
	Own *ownNetwork
}

// ownNetwork tells the helper which ports to listen on, and by which descriptor to send the sockets.
type ownNetwork struct {
	Descriptor int
	Ports      []uint16
}

// Sandbox confines commands. The nil Sandbox does not.
type Sandbox struct{}

// Open tries the sandbox on a program that ends at once, and says what the node got.
func Open(mode Mode, program string, args ...string) (_ *Sandbox, got string, err error) {
	if mode == Off {
		return nil, "off, by --sandbox off", nil
	}
	s := new(Sandbox)
	trial := exec.Command(program, args...)
	if err = s.Confine(trial, Spec{}); err == nil {
		var out []byte
		if out, err = trial.CombinedOutput(); err != nil {
			err = fmt.Errorf("%w %s", err, strings.TrimSpace(string(out)))
		}
	}
	switch {
	case err == nil:
		return s, "user, mount, PID, IPC and network namespaces, and seccomp", nil
	case mode == Required:
		return nil, "", fmt.Errorf(
			"--sandbox required: %w. It needs Linux with unprivileged user namespaces; see docs/security.md", err)
	}
	return nil, fmt.Sprintf("off, since it cannot be had here: %v", err), nil
}
