package workerd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/esbundle"
	"github.com/hearth-workers/hearth/internal/runtime/python"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/js"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/schema"
)

// Names that Hearth adds to a Worker.
const (
	// Only the runtime can import an internal module, and only such a one can make bindings.
	internalModule     = "hearth-internal:runtime"
	hyperdriveModule   = "hearth-internal:hyperdrive"
	workflowsModule    = "hearth-internal:workflows"
	runtimeModule      = "hearth:runtime"
	entryModule        = "__hearth_entry.js"
	controlEntrypoint  = "__hearth"
	shimEntrypoint     = "__hearth_shim"
	visitorsEntrypoint = "__hearth_visitors"
)

// extensionSources are the internal modules that Hearth adds to workerd, each with its file in js.
// workerd compiles one only when it is imported.
var extensionSources = map[string]string{
	internalModule:              "modules.ts",
	hyperdriveModule:            "hyperdrive.ts",
	workflowsModule:             "workflows.ts",
	"cloudflare-internal:email": "email.ts",
}

// runtimeExports is the module that the entry module imports first.
const runtimeExports = `import { hideOwnBinding } from "` + internalModule + `";
export { classic, control, observe, park, proxyClass, withRecords, shim, visitors } from "` + internalModule + `";
hideOwnBinding();`

// runtimeCode is Hearth's own JavaScript, which shares an isolate with the Worker.
type runtimeCode struct {
	modules []func(schema.Extension_Module) error
	// storage and instances are the main modules of a storage Worker, and of the service that runs Workflows.
	storage, instances string
}

func compileRuntime() (code runtimeCode, err error) {
	code.modules = append(code.modules, extensionModule(runtimeModule, runtimeExports, false))
	for name, file := range extensionSources {
		compiled, err := esbundle.Embedded(js.Source, file)
		if err != nil {
			return runtimeCode{}, err
		}
		code.modules = append(code.modules, extensionModule(name, string(compiled), true))
	}
	storage, err := esbundle.Embedded(js.Source, "storage.ts")
	instances, instancesErr := esbundle.Embedded(js.Source, "instances.ts")
	code.storage = string(storage)
	code.instances = string(instances)
	return code, errors.Join(err, instancesErr)
}

func extensionModule(name, code string, internal bool) func(schema.Extension_Module) error {
	return func(m schema.Extension_Module) error {
		m.SetInternal(internal)
		return errors.Join(m.SetName(name), m.SetEsModule(code))
	}
}

func (c runtimeCode) extension(out schema.Extension) error { return setList(out.NewModules, c.modules) }

// entryCode is the main module that workerd sees: the Worker's own exports, and Hearth's entrypoints.
func entryCode(m *catalog.Manifest, main string, attached Attachments) string {
	classes := []string{}
	for _, c := range m.Classes {
		classes = append(classes, c.Name)
	}
	for _, w := range m.Workflows {
		classes = append(classes, w.Class)
	}
	code := fmt.Appendf(nil, `import { classic, control, observe, park, proxyClass, withRecords, shim, visitors } from %q;`, runtimeModule)
	if attached.Observed {
		code = fmt.Appendf(code, `observe();`)
	}
	switch {
	case m.ServiceWorker:
		code = fmt.Appendf(code, `import script from %s; const wasm = {};`, jsonText("./"+main))
		for i, b := range m.Bindings {
			if b.Type == catalog.BindWasm {
				code = fmt.Appendf(code, `import w%d from "./%s"; wasm[%s] = w%[1]d;`, i, wasmModule(i), jsonText(b.Name))
			}
		}
		code = fmt.Appendf(code, `const main = classic(script, %s, wasm);`,
			jsonText(strings.Join(strings.Fields(main), "_")))
	case m.IsPython():
		code = append(code, python.Prologue...)
		for i, name := range m.Entrypoints {
			if !slices.Contains(classes[:len(m.Classes)], name) {
				code = fmt.Appendf(code, `const e%d = main[%s]; export { e%[1]d as %[2]s };`, i, jsonText(name))
			}
		}
	default:
		code = fmt.Appendf(code, `import * as main from %s; export * from %[1]s;`, jsonText("./"+main))
	}
	if !slices.Contains(classes[:len(m.Classes)], "default") {
		code = fmt.Appendf(code, `export default main.default ?? {};`)
	}
	for i, class := range m.Classes {
		if m.Worker.IsStorage() || m.ServiceWorker {
			break
		}
		made := fmt.Sprintf(`proxyClass(%s)`, jsonText(catalog.ClassBinding(class.ID)))
		if attached.Cluster != nil {
			made = fmt.Sprintf(`withRecords(main, %s)`, jsonText(class.Name))
		}
		code = fmt.Appendf(code, `const c%d = %s; export { c%[1]d as %[3]s };`, i, made, jsonText(class.Name))
	}
	code = fmt.Appendf(code, `export const %s = control(main, %s, %t);`, controlEntrypoint, jsonText(classes), m.IsPython())
	code = fmt.Appendf(code, `export const %s = visitors(main);`, visitorsEntrypoint)
	code = fmt.Appendf(code, `export const %s = shim(main);`, shimEntrypoint)
	if attached.Cluster != nil {
		code = fmt.Appendf(code, `park(%q, %d);`, parkLine, fillerSize)
	}
	return string(code)
}

func wasmModule(binding int) string { return fmt.Sprintf("__hearth_%d.wasm", binding) }

// compatibilityFlags are those that workerd gets. js/classic.ts needs more than a classic script's own.
func compatibilityFlags(m *catalog.Manifest) []string {
	if m.IsPython() {
		return python.WorkerdFlags(m)
	}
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
