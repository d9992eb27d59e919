package js

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/evanw/esbuild/pkg/api"
)

// The parts of the shim that need nothing of workerd are tested on Node. The rest is in e2e, beside plain workerd.
func TestTheShimsPureParts(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs Node")
	}
	bundle := filepath.Join(t.TempDir(), "shim.test.mjs")
	built := api.Build(api.BuildOptions{
		EntryPoints: []string{"shim.test.js"}, Outfile: bundle, Bundle: true, Write: true,
		Platform: api.PlatformNode, Format: api.FormatESModule,
	})
	if len(built.Errors) > 0 {
		t.Fatal(built.Errors[0].Text)
	}
	out, err := exec.Command("node", "--test", "--test-reporter=tap", bundle).CombinedOutput()
	if err != nil || !regexp.MustCompile(`(?m)^# pass [1-9]`).Match(out) {
		t.Fatalf("%v\n%s", err, out)
	}
}
