// Package workers keeps an import path of an earlier release working.
//
// Deprecated: the TypeScript that Hearth runs inside workerd is not an API, and changes with each release.
package workers

import "github.com/hearth-workers/hearth/internal/runtime/workerd/js"

// Source is that TypeScript.
var Source = js.Source
