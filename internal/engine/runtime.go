package engine

import (
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"

	"github.com/hearth-workers/hearth/internal/esbundle"
	"github.com/hearth-workers/hearth/workers"
)

// Names that Hearth adds to a Worker.
const (
	runtimeModule     = "hearth:runtime"
	entryModule       = "__hearth_entry.js"
	controlEntrypoint = "__hearth"
)

// runtimeCode is Hearth's own JavaScript, which shares an isolate with the Worker.
type runtimeCode struct{ modules, classic []byte }

func compileRuntime() (code runtimeCode, err error) {
	if code.modules, err = esbundle.Embedded(workers.Source, "modules.ts", esbundle.Module); err == nil {
		code.classic, err = esbundle.Embedded(workers.Source, "classic.ts", esbundle.Script)
	}
	return code, err
}

// entry is the main module that workerd sees: the Worker's own exports, and the control entrypoint.
func entry(main string) []byte {
	specifier, _ := json.Marshal("./" + path.Clean(main))
	return fmt.Appendf(nil, `import { control } from %q; import * as main from %[2]s; export * from %[2]s;
export default main.default ?? {}; export const %[3]s = control(main);`, runtimeModule, specifier, controlEntrypoint)
}

// prologue matches what must stay at the start of a script to keep its meaning.
var prologue = regexp.MustCompile(`^(?s:\x{feff}?(?:#![^\n]*\n)?(?:(?:\s|//[^\n]*\n|/\*(?:[^*]|\*+[^*/])*\*+/)*["']use strict["'];?)?)`)

// classicScript makes the runtime run first without moving any of the script's
// lines: it is a hoisted function at the end.
func (c runtimeCode) classicScript(script []byte) []byte {
	at := len(prologue.Find(script[:min(len(script), 64<<10)]))
	return slices.Concat(script[:at], []byte(";"+controlEntrypoint+"();"), script[at:],
		[]byte("\n;function "+controlEntrypoint+"(){"), c.classic, []byte("}"))
}
