// Package testbed starts real nodes and the real programs around them, on loopback or
// on a Network of their own, for the end-to-end tests and the benchmarks.
package testbed

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// T is the part of testing.TB that a testbed needs.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	TempDir() string
}

// Must ends the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Root is the path of something in the repository.
func Root(parts ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(file), "..", "..", ".."}, parts...)...)
}

var buildHearth = sync.OnceValues(func() (string, error) {
	path := Root(".tools", "hearth")
	if RaceDetector {
		path = Root(".tools", "race", "hearth")
	}
	if HasOwnNetwork() {
		return path, nil // The process that started this one has built it.
	}
	build := exec.Command("go", "build", "-race="+strconv.FormatBool(RaceDetector), "-o", path, "./cmd/hearth")
	build.Dir = Root()
	if said, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building hearth: %w\n%s", err, said)
	}
	return path, nil
})

// Hearth is the path of a fresh build.
func Hearth(t T) string {
	t.Helper()
	Workerd(t)
	path, err := buildHearth()
	Must(t, err)
	return path
}

var locateWorkerd = sync.OnceValues(func() (string, error) {
	return workerd.Locate(context.Background(), "", io.Discard)
})

// Workerd is the path of the pinned workerd.
func Workerd(t T) string {
	t.Helper()
	path, err := locateWorkerd()
	Must(t, err)
	return path
}

// Ports are taken from below the range that the system hands out, in turn, so
// that one stays free while its node restarts.
var lastPort = func() *atomic.Int32 {
	port := new(atomic.Int32)
	port.Store(rand.Int32N(10_000))
	return port
}()

// Address returns a free address on loopback.
func Address() string {
	for {
		address := fmt.Sprintf("127.0.0.1:%d", 11_000+lastPort.Add(1)%10_000)
		if listener, err := net.Listen("tcp", address); err == nil {
			_ = listener.Close()
			return address
		}
	}
}

// Eventually waits for a condition, and ends the test if it takes over a minute.
func Eventually(t T, what string, holds func() bool) {
	t.Helper()
	EventuallyWithin(t, time.Minute, what, holds)
}

// EventuallyWithin is Eventually for what may take longer.
func EventuallyWithin(t T, patience time.Duration, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Listening reports whether something takes connections at the address.
func Listening(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// Process is a program that ends with the test.
type Process struct {
	Cmd  *exec.Cmd
	done chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs a command in the background.
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, done: make(chan struct{})}
	cmd.Stdout = p
	cmd.Stderr = p
	cmd.WaitDelay = time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v. scripts/test installs what the tests need", err)
	}
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		output := p.Output()
		// A program that is killed cannot report a race by its exit code.
		if _, report, found := strings.Cut(output, "WARNING: DATA RACE"); found {
			t.Fatalf("%v has a data race:%.8000s", cmd.Args, report)
		}
		if t.Failed() {
			t.Logf("output of %v:\n%s", cmd.Args, output[max(len(output)-3000, 0):])
		}
	})
	return p
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output is what the program has printed so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// PID is the program's process ID.
func (p *Process) PID() int { return p.Cmd.Process.Pid }

// Ended reports whether the program has.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends a signal to the program's process group.
func (p *Process) Signal(signal syscall.Signal) {
	if !p.Ended() {
		_ = syscall.Kill(-p.Cmd.Process.Pid, signal)
	}
}

// Wait returns the exit code.
func (p *Process) Wait() int {
	<-p.done
	return p.Cmd.ProcessState.ExitCode()
}

// Kill is kill -9.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// WriteFiles makes a folder from pairs of a name and its content.
func WriteFiles(t T, dir string, pairs ...string) string {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		path := filepath.Join(dir, pairs[i])
		Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		Must(t, os.WriteFile(path, []byte(pairs[i+1]), 0o644))
	}
	return dir
}

// PrivateMemory is a process's resident memory that no file backs, or 0 if it has ended.
func PrivateMemory(pid int) int64 {
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	var size, resident, shared int64
	_, _ = fmt.Sscan(string(statm), &size, &resident, &shared)
	return (resident - shared) * int64(os.Getpagesize())
}

// Children returns the processes that a process has started.
func Children(pid int) (children []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(field)
			children = append(children, child)
		}
	}
	return children
}

// BuildCommit builds the hearth of a commit in this repository's history.
func BuildCommit(t T, commit string) string {
	dir := t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	for _, args := range [][]string{
		{"git", "-C", Root(), "archive", "--output", archive, commit},
		{"tar", "-xf", archive},
		{"go", "build", "-o", "hearth", "./cmd/hearth"},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = dir
		if said, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("building %s: %v\n%s", commit, err, said)
		}
	}
	return filepath.Join(dir, "hearth")
}

// BuildEdited builds this tree's hearth with one text replaced by another in each of some files.
func BuildEdited(t T, edits map[string][2]string) string {
	t.Helper()
	dir := t.TempDir()
	replaced := map[string]string{}
	for path, edit := range edits {
		source, err := os.ReadFile(Root(path))
		Must(t, err)
		Contains(t, string(source), edit[0])
		name := fmt.Sprint(len(replaced), ".go")
		WriteFiles(t, dir, name, strings.Replace(string(source), edit[0], edit[1], 1))
		replaced[Root(path)] = filepath.Join(dir, name)
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replaced})
	WriteFiles(t, dir, "overlay.json", string(overlay))
	build := exec.Command("go", "build", "-overlay", filepath.Join(dir, "overlay.json"), "-o", dir, "./cmd/hearth")
	build.Dir = Root()
	if said, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building hearth: %v\n%s", err, said)
	}
	return filepath.Join(dir, "hearth")
}

// HasOwnNamespace reports whether a process is in another namespace of a kind than this one is.
func HasOwnNamespace(pid int, kind string) bool {
	own, _ := os.Readlink("/proc/self/ns/" + kind)
	other, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
	return err == nil && other != own
}
