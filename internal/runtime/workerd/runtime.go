package workerd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/esbundle"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/js"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/schema"
)

// Names that Hearth adds to a Worker.
const (
	// Only the runtime can import an internal module, and only such a one can make bindings.
	internalModule    = "hearth-internal:runtime"
	runtimeModule     = "hearth:runtime"
	entryModule       = "__hearth_entry.js"
	controlEntrypoint = "__hearth"
	shimEntrypoint    = "__hearth_shim"
)

// runtimeCode is Hearth's own JavaScript, which shares an isolate with the Worker.
type runtimeCode struct{ modules, storage string }

func compileRuntime() (runtimeCode, error) {
	modules, err := esbundle.Embedded(js.Source, "modules.ts")
	if err != nil {
		return runtimeCode{}, err
	}
	storage, err := esbundle.Embedded(js.Source, "storage.ts")
	return runtimeCode{modules: string(modules), storage: string(storage)}, err
}

func (c runtimeCode) extension(out schema.Extension) error {
	internal := func(m schema.Extension_Module) error {
		m.SetInternal(true)
		return errors.Join(m.SetName(internalModule), m.SetEsModule(c.modules))
	}
	public := func(m schema.Extension_Module) error {
		code := `export { classic, control, shim } from "` + internalModule + `";`
		return errors.Join(m.SetName(runtimeModule), m.SetEsModule(code))
	}
	return setList(out.NewModules, []func(schema.Extension_Module) error{internal, public})
}

// entryCode is the main module that workerd sees: the Worker's own exports, and Hearth's entrypoints.
func entryCode(m *catalog.Manifest, main string) string {
	classes := []string{}
	for _, c := range m.Classes {
		classes = append(classes, c.Name)
	}
	for _, w := range m.Workflows {
		classes = append(classes, w.Class)
	}
	code := fmt.Appendf(nil, `import { classic, control, shim } from %q;`, runtimeModule)
	if m.ServiceWorker {
		code = fmt.Appendf(code, `import script from %s; const wasm = {};`, jsonText("./"+main))
		for i, b := range m.Bindings {
			if b.Type == catalog.BindWasm {
				code = fmt.Appendf(code, `import w%d from "./%s"; wasm[%s] = w%[1]d;`, i, wasmModule(i), jsonText(b.Name))
			}
		}
		code = fmt.Appendf(code, `const main = classic(script, %s, wasm);`,
			jsonText(strings.Join(strings.Fields(main), "_")))
	} else {
		code = fmt.Appendf(code, `import * as main from %s; export * from %[1]s;`, jsonText("./"+main))
	}
	code = fmt.Appendf(code, `export default main.default ?? {};`)
	code = fmt.Appendf(code, `export const %s = control(main, %s);`, controlEntrypoint, jsonText(classes))
	code = fmt.Appendf(code, `export const %s = shim(main);`, shimEntrypoint)
	return string(code)
}

func wasmModule(binding int) string { return fmt.Sprintf("__hearth_%d.wasm", binding) }

// compatibilityFlags adds what js/classic.ts needs to a classic script's own.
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
