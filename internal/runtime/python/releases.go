// Package python turns a Python Worker into modules that stock workerd runs: Pyodide, which is CPython
// compiled to Wasm, Hearth's code around it, the Worker's files, and a snapshot of the interpreter's memory.
// It starts no process. docs/contributing/python.md says how the parts fit together.
package python

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/hearth-workers/hearth/internal/runtime/npm"
)

// Release is the Pyodide that runs one version of Python. Its ABI is the one that Cloudflare has for that version.
type Release struct {
	Python string
	npm.Package
}

var (
	python314 = Release{"3.14", npm.Package{Name: "pyodide", Version: "314.0.8",
		Sum: "74Wq1kXOC+CCEzAfxuRAO701nAcCMLjf8NrwvWpu8S41dVMXwXmLQ05dYB+F4e46AdnGo0oq7YHSVUpHsoarLQ=="}}
	python313 = Release{"3.13", npm.Package{Name: "pyodide", Version: "0.28.3",
		Sum: "rtCsyTU55oNGpLzSVuAd55ZvruJDEX8o6keSdWKN9jPeBVSNlynaKFG7eRqkiIgU7i2M6HEgYtm0atCEQX3u4A=="}}
)

// Releases are all that Hearth runs.
var Releases = []Release{python314, python313}

// fileName is that of its tarball.
func (r Release) fileName() string { return r.Name + "-" + r.Version + ".tgz" }

// Fetch puts the release's tarball in a folder.
func (r Release) Fetch(ctx context.Context, dir string) error {
	err := r.Package.Fetch(ctx, dir, io.Discard, func(tarball string) error {
		if err := r.Unpack(tarball, func(string, io.Reader) error { return nil }); err != nil {
			return err
		}
		return errors.Join(os.Chmod(tarball, 0o644), os.Rename(tarball, filepath.Join(dir, r.fileName())))
	})
	if err != nil {
		return fmt.Errorf("fetching Python %s: %w. Install npm on the node, or put the file from `npm pack %s@%s` beside the hearth program",
			r.Python, err, r.Name, r.Version)
	}
	return nil
}

// interpreter is a release, in the form in which it goes into a config.
type interpreter struct {
	// script is an ES module.
	script, wasm, standardLibrary []byte
}

// load reads the tarball that is beside this program, or else the one in the user's cache folder, which it fetches if need be.
func (r Release) load(ctx context.Context) (*interpreter, error) {
	if self, err := os.Executable(); err == nil {
		if found, err := r.read(filepath.Dir(self)); err == nil {
			return found, nil
		}
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, fmt.Errorf("no folder to keep Python in: %w", err)
	}
	cache = filepath.Join(cache, "hearth")
	if found, err := r.read(cache); err == nil {
		return found, nil
	}
	if err := r.Fetch(ctx, cache); err != nil {
		return nil, err
	}
	return r.read(cache)
}

func (r Release) read(dir string) (*interpreter, error) {
	found := new(interpreter)
	wanted := map[string]*[]byte{
		"pyodide.asm.mjs":   &found.script,
		"pyodide.asm.js":    &found.script,
		"pyodide.asm.wasm":  &found.wasm,
		"python_stdlib.zip": &found.standardLibrary,
	}
	err := r.Unpack(filepath.Join(dir, r.fileName()), func(name string, content io.Reader) (err error) {
		if into := wanted[name]; into != nil {
			*into, err = io.ReadAll(content)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	found.script = asModule(found.script)
	return found, nil
}

// asModule wraps Pyodide's script in a function, whose parameter takes the place of some globals. See js/scope.ts.
// The one addition lets js/libraries.ts put a shared library where the snapshot has it.
func asModule(script []byte) []byte {
	const start = "var Module=moduleArg;"
	body := strings.NewReplacer(
		"export default _createPyodideModule;", "",
		start, start+"Module.wrapGetMemory=wrap=>{getMemory=wrap(getMemory)};",
	).Replace(string(script))
	return []byte("export default scope=>{const {globalThis,self,process,importScripts,addEventListener,crypto,WebAssembly}=scope;" +
		body + "\n;return _createPyodideModule}")
}
