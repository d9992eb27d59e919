package python

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// flag is a compatibility flag that concerns only Python. It is on from a date, unless it is turned off.
type flag struct{ on, off, since string }

const never = "9999"

// flags are as workerd has them. workerd must not see any, or it would look for a Python of its own.
var flags = []flag{
	{"python_workers", "", never},
	{"python_workers_20250116", "no_python_workers_20250116", "2025-09-29"},
	{"python_workers_20260610", "no_python_workers_20260610", never},
	{"python_workers_314", "no_python_workers_314", "2026-09-08"},
	{"python_workers_force_new_vendor_path", "", "2025-08-11"},
	{"python_no_global_handlers", "disable_python_no_global_handlers", "2025-08-14"},
	{"python_workflows", "disable_python_workflows", "2025-09-20"},
	{"python_request_headers_preserve_commas", "disable_python_request_headers_preserve_commas", "2026-02-17"},
	{"python_workflows_implicit_dependencies", "no_python_workflows_implicit_dependencies", "2026-02-25"},
	// At Cloudflare this has a date. Here code cannot tell whether it ran before the snapshot, so only turning it off counts.
	{"python_dedicated_snapshot", "disable_python_dedicated_snapshot", ""},
	// These say how Cloudflare's own runtime is put together. Here the SDK always comes with the upload, and its patches with it.
	{"enable_python_external_sdk", "disable_python_external_sdk", "2026-04-21"},
	{"python_process_pth_files", "disable_python_process_pth_files", "2026-05-26"},
	{"python_check_rng_state", "disable_python_check_rng_state", "2025-12-16"},
	{"python_shared_standard_library", "", "2026-11-19"},
	{"python_dedicated_snapshot_keep_import_caches", "no_python_dedicated_snapshot_keep_import_caches", "2026-12-10"},
	{"python_zstd_snapshot", "", never},
}

// needed are workerd's flags that Pyodide cannot do without. It compiles some Wasm of its own as it starts,
// and learns from a FinalizationRegistry when JavaScript has let go of a Python object.
var needed = []flag{
	{"allow_eval_during_startup", "disallow_eval_during_startup", "2025-06-01"},
	{"enable_weak_ref", "disable_weak_ref", "2025-05-05"},
}

// flagsOf says of each flag whether it is on for a version.
func flagsOf(m *catalog.Manifest) map[string]bool {
	all := map[string]bool{}
	for _, f := range flags {
		all[f.on] = m.HasFlag(f.on, f.off, f.since)
	}
	return all
}

// WorkerdFlags returns the compatibility flags that workerd gets for a Python Worker.
func WorkerdFlags(m *catalog.Manifest) []string {
	passed := slices.DeleteFunc(slices.Clone(m.CompatibilityFlags), func(name string) bool {
		return name != "" && slices.ContainsFunc(flags, func(f flag) bool { return name == f.on || name == f.off })
	})
	for _, f := range needed {
		if !m.HasFlag(f.on, f.off, f.since) {
			passed = append(passed, f.on)
		}
	}
	return passed
}

// ReleaseFor chooses by date and flags, as Cloudflare does. Its errors are for whoever deploys.
func ReleaseFor(m *catalog.Manifest) (Release, error) {
	for _, f := range needed {
		if slices.Contains(m.CompatibilityFlags, f.off) {
			return Release{}, fmt.Errorf("a Python Worker cannot have the compatibility flag %q. Remove it", f.off)
		}
	}
	switch on := flagsOf(m); {
	case !on["python_workers"]:
		return Release{}, errors.New(`a Python Worker needs "python_workers" among its compatibility_flags`)
	case on["python_workers_314"], on["python_workers_20260610"]:
		return python314, nil
	case on["python_workers_20250116"]:
		return python313, nil
	}
	return Release{}, errors.New("this compatibility_date and these flags choose Python 3.12, and Hearth has 3.13 and 3.14. " +
		"Set compatibility_date to 2025-09-29 or later, and deploy with pywrangler, which then installs the packages for that version")
}
