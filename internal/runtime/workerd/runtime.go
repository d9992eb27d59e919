package workerd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/esbundle"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/js"
)

// Names that Hearth adds to a Worker.
const (
	// Only the runtime can import an internal module, and only such a one can make bindings.
	internalModule    = "hearth-internal:runtime"
	runtimeModule     = "hearth:runtime"
	entryModule       = "__hearth_entry.js"
	controlEntrypoint = "__hearth"
	doorEntrypoint    = "__hearth_door"
)

// runtimeCode is Hearth's own JavaScript, which shares an isolate with the Worker.
type runtimeCode struct{ modules, storage []byte }

func compileRuntime() (code runtimeCode, err error) {
	if code.modules, err = esbundle.Embedded(js.Source, "modules.ts"); err == nil {
		code.storage, err = esbundle.Embedded(js.Source, "storage.ts")
	}
	return code, err
}

func (c runtimeCode) extension() []record {
	const internal = 1
	return []record{
		variant(internal, internalModule, text(c.modules)),
		fields(runtimeModule, `export { classic, control, door } from "`+internalModule+`";`),
	}
}

// entry is the main module that workerd sees: the Worker's own exports, and Hearth's entrypoints.
func entry(m *catalog.Manifest, main string) text {
	classes := []string{}
	for _, c := range m.Classes {
		classes = append(classes, c.Name)
	}
	for _, w := range m.Workflows {
		classes = append(classes, w.Class)
	}
	code := fmt.Appendf(nil, `import { classic, control, door } from %q;`, runtimeModule)
	if m.ServiceWorker {
		code = fmt.Appendf(code, `import script from %s; const wasm = {};`, jsonText("./"+main))
		for i, b := range m.Bindings {
			if b.Type == catalog.BindWasm {
				code = fmt.Appendf(code, `import w%d from "./%s"; wasm[%s] = w%[1]d;`, i, wasmModule(i), jsonText(b.Name))
			}
		}
		code = fmt.Appendf(code, `const main = classic(script, %s, wasm);`, jsonText(strings.Join(strings.Fields(main), "_")))
	} else {
		code = fmt.Appendf(code, `import * as main from %s; export * from %[1]s;`, jsonText("./"+main))
	}
	return fmt.Appendf(code, `export default main.default ?? {}; export const %s = control(main, %s), %s = door(main);`, controlEntrypoint, jsonText(classes), doorEntrypoint)
}

func wasmModule(binding int) string { return fmt.Sprintf("__hearth_%d.wasm", binding) }

// compatibilityFlags adds what workers/classic.ts needs to a classic script's own.
func compatibilityFlags(m *catalog.Manifest) []string {
	if !m.ServiceWorker {
		return m.CompatibilityFlags
	}
	const evalSince = "2025-06-01"
	flags := slices.DeleteFunc(slices.Clone(m.CompatibilityFlags), func(flag string) bool {
		return strings.HasSuffix(flag, "allow_eval_during_startup") || flag == "disallow_importable_env"
	})
	if m.CompatibilityDate < evalSince {
		flags = append(flags, "allow_eval_during_startup")
	}
	return flags
}
