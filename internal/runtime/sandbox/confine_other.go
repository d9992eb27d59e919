//go:build !linux

package sandbox

import (
	"errors"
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
