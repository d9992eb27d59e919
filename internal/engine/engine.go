// Package engine is the only package that knows workerd: where to get it, how
// to write its config, and how to run and watch one process of it. It does not
// decide when a process starts or ends.
package engine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
)

// maxSocketDir leaves room in a Unix socket's path, which is at most 104 bytes.
const maxSocketDir = 80

// Engine starts workerd processes.
type Engine struct {
	workerd string
	dir     string
	runtime runtimeCode
	serial  atomic.Uint64
}

// New returns an engine that runs the workerd at the given path, and keeps its
// sockets in dir, which it empties.
func New(workerd, dir string) (*Engine, error) {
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
	err = errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700))
	if err == nil && len(dir) > maxSocketDir {
		dir, err = os.MkdirTemp("/tmp", "hearth-")
	}
	if err != nil {
		return nil, fmt.Errorf("making a folder for sockets: %w", err)
	}
	return &Engine{workerd: workerd, dir: dir, runtime: code}, nil
}

// Close removes the engine's files. Its processes must have ended.
func (e *Engine) Close() error { return os.RemoveAll(e.dir) }

func (e *Engine) nextPrefix() string {
	return filepath.Join(e.dir, strconv.FormatUint(e.serial.Add(1), 36))
}
