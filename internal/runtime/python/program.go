package python

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"strings"
	"sync"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/esbundle"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

//go:embed js/*.ts py/*/*.py
var source embed.FS

// ownCode is what Hearth runs around and inside the interpreter.
type ownCode struct {
	// Main is an ordinary module, and Guard an internal one. Python has each file by its path.
	Main, Guard []byte
	Python      map[string]string
	sum         blob.ID
}

var compileOwnCode = sync.OnceValues(func() (code ownCode, err error) {
	scripts, _ := fs.Sub(source, "js")
	var mainErr, guardErr error
	code.Main, mainErr = esbundle.Embedded(scripts, "main.ts")
	code.Guard, guardErr = esbundle.Embedded(scripts, "guard.ts")
	code.Python = map[string]string{}
	names, _ := fs.Glob(source, "py/*/*.py")
	for _, name := range names {
		text, _ := source.ReadFile(name)
		code.Python[strings.TrimPrefix(name, "py/")] = string(text)
	}
	code.sum = sumOf(code)
	return code, errors.Join(mainErr, guardErr)
})

func sumOf(value any) blob.ID {
	encoded, _ := json.Marshal(value)
	return blob.Sum(encoded)
}

// isVariable reports whether a snapshot may have a binding's value. Any other binding is a secret,
// differs between processes, or is an object that the top-level code could change.
func isVariable(b catalog.Binding) bool {
	isObject := strings.IndexAny(strings.TrimSpace(b.Text), "{[") == 0
	return b.Type == catalog.BindPlainText || b.Type == catalog.BindJSON && !isObject
}

// ForSnapshot returns all of a version that the process gets which makes its snapshot, and the names of the bindings that it does not get.
func ForSnapshot(m *catalog.Manifest) (_ *catalog.Manifest, withheld []string) {
	bare := &catalog.Manifest{
		Worker:             m.Worker,
		Modules:            m.Modules,
		CompatibilityDate:  m.CompatibilityDate,
		CompatibilityFlags: m.CompatibilityFlags,
	}
	for _, b := range m.Bindings {
		if isVariable(b) {
			bare.Bindings = append(bare.Bindings, b)
		} else {
			withheld = append(withheld, b.Name)
		}
	}
	return bare, withheld
}

// Inputs is a hash of all that a version's snapshot is made from, Hearth's own code too. A snapshot is good only for the same.
func Inputs(m *catalog.Manifest) (blob.ID, error) {
	code, codeErr := compileOwnCode()
	release, err := ReleaseFor(m)
	bare, withheld := ForSnapshot(m)
	bare.Modules = nil
	for _, module := range m.Modules {
		if module.Blob == "" {
			module.Blob = blob.Sum(module.Data)
		}
		bare.Modules = append(bare.Modules, catalog.Module{Name: module.Name, Type: module.Type, Content: catalog.Content{Blob: module.Blob}})
	}
	return sumOf([]any{code.sum, release.Sum, bare, withheld}), cmp.Or(codeErr, err)
}

// Depth says how much of a Worker's top-level code runs before its snapshot is made.
type Depth string

const (
	// Whole is all of it. That fails if the code does what a snapshot cannot hold.
	Whole Depth = "whole"
	// Imports is its leading imports, up to the first that does such a thing.
	Imports Depth = "imports"
)

// Depths lists those to try for a version, in order.
func Depths(m *catalog.Manifest) []Depth {
	if flagsOf(m)["python_dedicated_snapshot"] {
		return []Depth{Whole, Imports}
	}
	return []Depth{Imports}
}

// Task is what a process is to do: run the Worker from a Snapshot, or make one at a Depth.
type Task struct {
	Snapshot []byte `json:"-"`
	Depth    Depth  `json:"depth,omitempty"`
	// Withheld is as ForSnapshot gives it.
	Withheld []string `json:"withheld,omitempty"`
}

// Program is what a config has for a Python Worker.
type Program struct {
	// Modules are added to those of the version that workerd can run.
	Modules []catalog.Module
	// Guard is the code of js/guard.ts, and Libraries has the SHA-256 of each Wasm module that it may compile.
	Guard     string
	Libraries []string
}

// Prologue is the part of the entry module that runs a Program. It leaves the Worker's exports in main.
// Imports are made from here, so that they are relative to the bundle's root.
const Prologue = `import { run } from "./__hearth_python.js";
import script from "./__hearth_pyodide.js";
import wasm from "./__hearth_wasm";
import standardLibrary from "./__hearth_standard-library";
import files from "./__hearth_files";
import snapshot from "./__hearth_snapshot";
import settings from "./__hearth_settings";
const main = await run({ script, wasm, standardLibrary, files, snapshot, settings, importModule: (name) => import(name) });`

// Runtime keeps the interpreters that a node has needed. Its zero value has none.
type Runtime struct {
	// loading is held while one is fetched.
	loading      sync.Mutex
	interpreters sync.Map
}

func (r *Runtime) interpreter(ctx context.Context, release Release) (*interpreter, error) {
	if kept, ok := r.interpreters.Load(release); ok {
		return kept.(*interpreter), nil
	}
	r.loading.Lock()
	defer r.loading.Unlock()
	if kept, ok := r.interpreters.Load(release); ok {
		return kept.(*interpreter), nil
	}
	loaded, err := release.load(ctx)
	if err == nil {
		r.interpreters.Store(release, loaded)
	}
	return loaded, err
}

// Program returns the one for a version, whose content must be in memory.
func (r *Runtime) Program(ctx context.Context, m *catalog.Manifest, task Task) (*Program, error) {
	code, codeErr := compileOwnCode()
	release, releaseErr := ReleaseFor(m)
	files, filesErr := folderOf(m.Modules)
	if err := cmp.Or(codeErr, releaseErr, filesErr); err != nil {
		return nil, err
	}
	pyodide, err := r.interpreter(ctx, release)
	if err != nil {
		return nil, err
	}
	// This is the type Settings of js/parts.ts.
	settings, err := json.Marshal(map[string]any{
		"task":   task,
		"python": release.Python,
		"main":   strings.ReplaceAll(strings.TrimSuffix(path.Clean(m.Modules[0].Name), ".py"), "/", "."),
		"flags":  flagsOf(m),
		"index":  files.index,
		"own":    code.Python,
	})
	module := func(name, mediaType string, data []byte) catalog.Module {
		return catalog.Module{Name: "__hearth_" + name, Type: mediaType, Content: catalog.Content{Data: data}}
	}
	const scriptType = "application/javascript+module"
	return &Program{Guard: string(code.Guard), Libraries: files.libraries, Modules: []catalog.Module{
		module("python.js", scriptType, code.Main),
		module("pyodide.js", scriptType, pyodide.script),
		module("wasm", "application/wasm", pyodide.wasm),
		module("standard-library", dataType, pyodide.standardLibrary),
		module("files", dataType, files.content),
		module("snapshot", dataType, task.Snapshot),
		module("settings", dataType, settings),
	}}, err
}
