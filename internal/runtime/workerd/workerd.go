// Package workerd knows where to get workerd, how to write its config, and how to run and
// watch one process of it. It does not decide when a process starts or ends.
// docs/contributing/workerd.md lists all that Hearth assumes of workerd, here and in other packages.
package workerd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
)

// maxSocketDir leaves room in a Unix socket's path, which is at most 104 bytes.
const maxSocketDir = 76

// Engine starts workerd processes.
type Engine struct {
	Confinement
	workerd string
	dir     string
	disks   string // below it, hosts have their copies of objects
	empty   string // a folder
	runtime runtimeCode
	serial  atomic.Uint64
	allowed sync.Map // compatibility flags that are known not to be experimental
	// removing has the removals of ended processes' files.
	removing sync.WaitGroup
}

// Confinement is what holds processes in. Either part may be nil.
type Confinement struct {
	Sandbox *sandbox.Sandbox
	Cgroups *sandbox.Cgroups
	// Assets is the folder below which all static files are.
	Assets string
}

// New returns an engine that runs the workerd at the given path, and keeps its
// sockets and working files in dir, which it empties.
func New(workerd, dir string, confinement Confinement) (*Engine, error) {
	code, err := compileRuntime()
	if err != nil {
		return nil, err
	}
	if workerd, err = filepath.Abs(workerd); err != nil {
		return nil, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	err = errors.Join(emptyFolder(dir), os.MkdirAll(dir, 0o700))
	disks := dir
	if err == nil && len(dir) > maxSocketDir {
		dir, err = os.MkdirTemp("/tmp", "hearth-")
	}
	empty := filepath.Join(dir, "empty")
	if err == nil {
		err = os.Mkdir(empty, 0o555)
	}
	if err != nil {
		return nil, fmt.Errorf("making a folder for sockets: %w", err)
	}
	e := &Engine{Confinement: confinement, workerd: workerd, dir: dir, empty: empty, disks: disks, runtime: code}
	return e, writeRoots(e.roots())
}

// Close removes the engine's files. Its processes must have ended.
func (e *Engine) Close() error {
	e.removing.Wait()
	return errors.Join(emptyFolder(e.disks), os.RemoveAll(e.dir))
}

// emptyFolder leaves the folder itself, which may be a disk of its own.
func emptyFolder(dir string) (err error) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}

func (e *Engine) nextPrefix() string {
	return filepath.Join(e.dir, strconv.FormatUint(e.serial.Add(1), 36))
}
