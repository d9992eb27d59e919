// Package examples holds the example Workers, for `hearth demo`.
package examples

import "embed"

// Files has a wrangler project in each folder.
//
//go:embed package.json package-lock.json hello hono streams wasm
var Files embed.FS
