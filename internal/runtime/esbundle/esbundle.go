// Package esbundle compiles TypeScript with esbuild, so that building Hearth needs Go alone.
package esbundle

import (
	"errors"
	"io/fs"
	"path"
	"strings"

	"github.com/evanw/esbuild/pkg/api"
)

func build(options api.BuildOptions) ([]byte, error) {
	options.Bundle = true
	options.Target = api.ES2022
	options.Format = api.FormatESModule
	result := api.Build(options)
	if len(result.Errors) > 0 {
		return nil, errors.New(strings.Join(api.FormatMessages(result.Errors, api.FormatMessagesOptions{}), ""))
	}
	return result.OutputFiles[0].Contents, nil
}

// Embedded bundles an entry file of a flat folder. Imports that are not relative are kept.
func Embedded(source fs.FS, entry string) ([]byte, error) { return Page(source, entry, "") }

// Page is Embedded for a browser. Its JSX is Preact's, and it takes all packages from the module at one URL.
func Page(source fs.FS, entry, libraries string) ([]byte, error) {
	plugin := api.Plugin{Name: "embedded", Setup: func(b api.PluginBuild) {
		b.OnResolve(api.OnResolveOptions{Filter: "."}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
			if args.Kind != api.ResolveEntryPoint && !strings.HasPrefix(args.Path, "./") {
				return api.OnResolveResult{Path: libraries, External: true}, nil
			}
			name := strings.TrimSuffix(path.Base(args.Path), path.Ext(args.Path)) + ".ts"
			if _, err := fs.Stat(source, name); err != nil {
				name += "x"
			}
			return api.OnResolveResult{Path: name, Namespace: "embedded"}, nil
		})
		b.OnLoad(api.OnLoadOptions{Filter: "."}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
			code, err := fs.ReadFile(source, args.Path)
			loader := api.LoaderTS
			if path.Ext(args.Path) == ".tsx" {
				loader = api.LoaderTSX
			}
			return api.OnLoadResult{Contents: new(string(code)), Loader: loader}, err
		})
	}}
	return build(api.BuildOptions{
		EntryPoints:      []string{entry},
		MinifyWhitespace: true,
		JSX:              api.JSXAutomatic,
		JSXImportSource:  "preact",
		Plugins:          []api.Plugin{plugin},
	})
}

// File bundles a Worker on disk with its npm packages. Imports of Wasm and of
// the runtime's own modules are kept.
func File(entry string) ([]byte, error) {
	return build(api.BuildOptions{
		EntryPoints: []string{entry},
		Conditions:  []string{"workerd", "worker"},
		External:    []string{"*.wasm", "cloudflare:*", "node:*"},
	})
}
