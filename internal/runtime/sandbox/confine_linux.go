package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	helperName = "hearth-sandbox"
	// nobody is the program's user. Outside it is the node's own, unless that is root.
	nobody = 65534
)

// system is what a dynamically linked program needs, and workerd's allocator the list of CPUs.
var system = []string{
	"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store", "/etc/ld.so.cache", "/sys/devices/system/cpu", "/dev/null",
	"/dev/urandom",
}

// Confine changes a command, which has not started, to run in the sandbox.
func (s *Sandbox) Confine(cmd *exec.Cmd, spec Spec) error {
	if s == nil {
		return nil
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	a := cmd.SysProcAttr
	a.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWNET
	if os.Geteuid() == 0 {
		// The helper is root until it has mounted what only root can reach.
		a.UidMappings = []syscall.SysProcIDMap{{Size: 1}, {ContainerID: nobody, HostID: nobody, Size: 1}}
		a.GidMappings = a.UidMappings
		a.GidMappingsEnableSetgroups = true
		for _, dir := range spec.Writable {
			if err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
				return os.Lchown(path, nobody, nobody)
			}); err != nil {
				return err
			}
		}
	} else {
		a.UidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: os.Geteuid(), Size: 1}}
		a.GidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: os.Getegid(), Size: 1}}
		a.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_DAC_OVERRIDE, unix.CAP_NET_ADMIN}
	}
	program, err := filepath.Abs(cmd.Path)
	plan, _ := json.Marshal(spec)
	cmd.Path = "/proc/self/exe"
	cmd.Args = append([]string{helperName, string(plan), program}, cmd.Args[1:]...)
	return err
}

func init() {
	if len(os.Args) < 3 || os.Args[0] != helperName {
		return
	}
	// The filter and the capabilities belong to the thread that execs.
	runtime.LockOSThread()
	var spec Spec
	err := json.Unmarshal([]byte(os.Args[1]), &spec)
	if err == nil {
		err = enter(spec, os.Args[2])
	}
	if err == nil {
		err = syscall.Exec(os.Args[2], os.Args[2:], os.Environ())
	}
	complaint, _ := json.Marshal(map[string]string{
		"level":   "error",
		"source":  helperName,
		"message": "the sandbox: " + err.Error(),
	})
	fmt.Fprintln(os.Stderr, string(complaint))
	os.Exit(125)
}

// enter leaves the helper with no more than the program may have.
func enter(spec Spec, program string) error {
	if spec.Own != nil {
		if err := spec.Own.build(); err != nil {
			return fmt.Errorf("making a network: %w", err)
		}
	}
	// What is given may be below the new root's place, so the old root is reached from inside.
	const place, old = "/dev", "/.old"
	var mounts [][2]string
	for _, path := range append(append(append(system, program), spec.Readable...), spec.Writable...) {
		if real, err := filepath.EvalSymlinks(path); err == nil {
			mounts = append(mounts, [2]string{old + real, path})
		}
	}
	err := steps(
		func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		func() error { return unix.Mount("root", place, "tmpfs", unix.MS_NOSUID, "size=1m,mode=755") },
		func() error {
			unix.Umask(0o022)
			return errors.Join(os.Mkdir(place+old, 0o755), os.Mkdir(place+"/proc", 0o755))
		},
		func() error { return unix.PivotRoot(place, place+old) },
		func() error { return os.Chdir("/") },
	)
	if err != nil {
		return fmt.Errorf("making a root: %w", err)
	}
	for i, m := range mounts {
		if err := bind(m[0], m[1], i >= len(mounts)-len(spec.Writable)); err != nil {
			return fmt.Errorf("mounting %s: %w", m[1], err)
		}
	}
	// A container that hides parts of its own /proc allows no other, and workerd can do without.
	_ = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_RDONLY, "subset=pid")
	return steps(
		func() error { return errors.Join(unix.Unmount(old, unix.MNT_DETACH), os.Remove(old)) },
		func() error {
			return unix.Mount("", "/", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID, "")
		},
		func() error { return unix.Sethostname([]byte("hearth")) },
		dropPrivileges,
		// A change of user forgets this.
		func() error { return unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0) },
		filterCalls,
	)
}

func steps(all ...func() error) error {
	for _, step := range all {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func bind(from, to string, writable bool) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if _, err := os.Stat(to); err != nil && info.IsDir() {
		_ = os.MkdirAll(to, 0o755)
	} else if err != nil {
		_ = os.MkdirAll(filepath.Dir(to), 0o755)
		_ = os.WriteFile(to, nil, 0o600)
	}
	if err := unix.Mount(from, to, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	// A namespace may add flags to a mount, but must repeat those that it has.
	var had unix.Statfs_t
	if err := unix.Statfs(to, &had); err != nil {
		return err
	}
	flags := uintptr(had.Flags)&(unix.MS_RDONLY|unix.MS_NODEV|unix.MS_NOEXEC) | unix.MS_REMOUNT | unix.MS_BIND | unix.MS_NOSUID
	if writable {
		return unix.Mount("", to, "", flags|unix.MS_NOEXEC|unix.MS_NODEV, "")
	}
	return unix.Mount("", to, "", flags|unix.MS_RDONLY, "")
}

func dropPrivileges() error {
	if os.Geteuid() == 0 {
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(nobody, nobody, nobody),
			syscall.Setresuid(nobody, nobody, nobody)); err != nil {
			return err
		}
	}
	var none [2]unix.CapUserData
	return errors.Join(
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}),
	)
}

// isDelegated reads the mark that systemd puts on the cgroup of a unit with Delegate=yes.
func isDelegated(cgroup string) bool {
	mark := make([]byte, 1)
	_, err := unix.Getxattr(cgroup, "user.delegate", mark)
	return err == nil && mark[0] == '1'
}
