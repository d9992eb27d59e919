package workerd

import (
	"crypto/rand"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/python"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/schema"
)

// What a Python Worker may take beyond a node's limits.
const (
	// pythonStartupCPU is for the interpreter's start and the imports, which compile every file that they read.
	pythonStartupCPU = 30 * time.Second
	// pythonMemory is for the interpreter, its compiled Wasm and the snapshot.
	pythonMemory = 128 << 20
)

const guardModule = "hearth-internal:python"

// pythonExtension has js/guard.ts of package python, and the module by which the rest of that runtime reaches it.
func pythonExtension(program *python.Program) func(schema.Extension) error {
	const exports = `import * as all from "` + guardModule + `"; const { default: _, ...guard } = all; export default guard;`
	return func(out schema.Extension) error {
		return setList(out.NewModules, []func(schema.Extension_Module) error{
			extensionModule(guardModule, program.Guard, true),
			extensionModule("hearth:python", exports, false),
		})
	}
}

// pythonBinding gives the guard what the Worker must not have.
func pythonBinding(program *python.Program) binding {
	seed := make([]byte, 32)
	_, _ = rand.Read(seed)
	return wrappedBinding("python", guardModule, "default",
		namedBinding("compiler", func(out schema.Worker_Binding) error {
			out.SetUnsafeEval()
			return nil
		}),
		jsonBinding("libraries", jsonText(append([]string{}, program.Libraries...))),
		namedBinding("seed", func(out schema.Worker_Binding) error { return out.SetData(seed) }),
	)
}

// pythonModules are the program's, and those of the version that JavaScript can import.
func pythonModules(m *catalog.Manifest, program *python.Program) (all []catalog.Module) {
	for _, file := range m.Modules {
		if RunsModule(file.Type) {
			all = append(all, file)
		}
	}
	return append(all, program.Modules...)
}
