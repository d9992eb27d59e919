// Package demo deploys the examples without wrangler, and says what to try.
package demo

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"text/template"

	"github.com/hearth-workers/hearth/examples"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/runtime/esbundle"
)

// project is the part of a wrangler.json that the examples use.
type project struct {
	Name               string
	Main               string
	CompatibilityDate  string   `json:"compatibility_date"`
	CompatibilityFlags []string `json:"compatibility_flags"`
	Vars               map[string]string
}

// Deploy writes the examples to dir, installs their npm packages and deploys them.
func Deploy(ctx context.Context, remote client.Client, dir string, progress io.Writer) error {
	if err := os.CopyFS(dir, examples.Files); err != nil {
		return err
	}
	fmt.Fprintln(progress, "Installing the examples' npm packages")
	npm := exec.CommandContext(ctx, "npm", "ci", "--ignore-scripts", "--omit=dev", "--prefer-offline", "--no-audit",
		"--loglevel=error")
	npm.Dir = dir
	if said, err := npm.CombinedOutput(); err != nil {
		fmt.Fprintf(progress, "npm failed (%v), so examples that need a package are left out\n%s", err, said)
	}
	configs, _ := filepath.Glob(filepath.Join(dir, "*", "wrangler.json"))
	for _, config := range configs {
		name, metadata, files, err := Build(config)
		if err != nil {
			fmt.Fprintf(progress, "Leaving out %s: %v\n", filepath.Base(filepath.Dir(config)), err)
		} else if err := remote.Deploy(ctx, name, metadata, files...); err != nil {
			return fmt.Errorf("deploying %s: %w", name, err)
		}
	}
	return nil
}

// Build makes an example's upload from its wrangler.json.
func Build(config string) (name string, metadata map[string]any, files []client.File, err error) {
	var p project
	text, err := os.ReadFile(config)
	if err == nil {
		err = json.Unmarshal(text, &p)
	}
	if err != nil {
		return "", nil, nil, err
	}
	code, err := esbundle.File(filepath.Join(filepath.Dir(config), p.Main))
	if err != nil {
		return "", nil, nil, err
	}
	files = []client.File{{Name: "index.js", Type: client.ESModule, Data: code}}
	modules, _ := filepath.Glob(filepath.Join(filepath.Dir(config), "*.wasm"))
	for _, module := range modules {
		data, err := os.ReadFile(module)
		if err != nil {
			return "", nil, nil, err
		}
		files = append(files, client.File{Name: filepath.Base(module), Type: "application/wasm", Data: data})
	}
	var bindings []map[string]string
	for name, text := range p.Vars {
		bindings = append(bindings, map[string]string{"type": "plain_text", "name": name, "text": text})
	}
	return p.Name, map[string]any{
		"compatibility_date":  p.CompatibilityDate,
		"compatibility_flags": p.CompatibilityFlags,
		"bindings":            bindings,
	}, files, nil
}

//go:embed guide.txt
var guide string

// Guide prints what to try on nodes that listen at the addresses.
func Guide(out io.Writer, envLine string, addresses ...string) error {
	ports := make([]string, len(addresses))
	for i, address := range addresses {
		_, ports[i], _ = net.SplitHostPort(address)
	}
	return template.Must(template.New("guide").Parse(guide)).Execute(out, map[string]any{
		"Ports": ports,
		"First": ports[0],
		"Env":   envLine,
	})
}
