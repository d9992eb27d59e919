//go:build long

package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func output(t *testing.T, dir string, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", command, err, out)
	}
	return string(out)
}

// TestInstalling begins with a clone of what is committed, and no workerd.
func TestInstalling(t *testing.T) {
	clone := filepath.Join(t.TempDir(), "hearth")
	dist := t.TempDir()
	output(t, "", "git", "clone", "-q", "file://"+testbed.Root(), clone)

	t.Run("from source", func(t *testing.T) {
		// Go and npm keep their settings and caches, and Hearth gets empty folders.
		env := append(os.Environ(), "XDG_CACHE_HOME="+t.TempDir(), "XDG_DATA_HOME="+t.TempDir(), "GOCACHE="+strings.TrimSpace(output(t, "", "go", "env", "GOCACHE")))
		contains(t, follow(t, clone, blocks(t, "README.md")[1], env...), "hash checked", "Hello")
	})

	output(t, clone, "env", "VERSION=1.2.3", "OUT="+dist, "scripts/package")
	output(t, dist, "sha256sum", "--check", "SHA256SUMS")
	t.Run("from the tarball", func(t *testing.T) {
		script := strings.Join(append(blocks(t, "docs/installing.md"), blocks(t, "docs/getting-started.md")...), "")
		said := follow(t, dist, script)
		contains(t, said, "hearth 1.2.3", "linux-amd64/workerd", "seccomp", "Hello from acme")
		contains(t, output(t, dist, "cat", "hearth-1.2.3-linux-amd64/licenses/workerd/LICENSE"), "Apache License")
	})
	t.Run("from the deb", func(t *testing.T) {
		root := t.TempDir()
		output(t, dist, "dpkg-deb", "--extract", "hearth_1.2.3_amd64.deb", root)
		contains(t, follow(t, t.TempDir(), strings.Join(blocks(t, "docs/getting-started.md"), ""), "PATH="+root+"/usr/bin:"+os.Getenv("PATH")), "usr/lib/hearth/workerd", "Hello from acme")
		contains(t, output(t, root, "cat", "usr/lib/hearth/apparmor/hearth"), "/usr/lib/hearth/hearth", "userns,")
		unit, err := os.ReadFile(root + "/usr/lib/systemd/system/hearth.service")
		must(t, err)
		testbed.WriteFiles(t, root, "hearth.service", strings.Replace(string(unit), "/usr/bin/", root+"/usr/bin/", 1))
		equal(t, "complaints about the unit", output(t, root, "systemd-analyze", "verify", "./hearth.service"), "")
	})
	t.Run("for arm64", func(t *testing.T) {
		output(t, dist, "tar", "-xzf", "hearth-1.2.3-linux-arm64.tar.gz")
		for _, name := range []string{"hearth", "workerd"} {
			program, err := elf.Open(filepath.Join(dist, "hearth-1.2.3-linux-arm64", name))
			must(t, err)
			equal(t, name, program.Machine, elf.EM_AARCH64)
			program.Close()
		}
	})
	t.Run("for macOS", func(t *testing.T) {
		output(t, clone, "env", "GOOS=darwin", "GOARCH=arm64", "go", "build", "-o", os.DevNull, "./cmd/hearth")
	})
}
