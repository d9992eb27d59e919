// Package js holds the TypeScript that Hearth runs inside workerd.
package js

import "embed"

// Source is the TypeScript. Package workerd compiles it when a node starts.
//
//go:embed *.ts
var Source embed.FS
