package testbed

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/client"
)

// PythonMain is a main module.
func PythonMain(code string) client.File {
	return client.File{Name: "entry.py", Type: catalog.PythonType, Data: []byte(code)}
}

// PythonMetadata is Metadata for a Python Worker.
func PythonMetadata(pairs ...any) map[string]any {
	return Metadata(append([]any{"compatibility_flags", []string{"python_workers"}}, pairs...)...)
}

// PythonPackages returns the files below a folder, as wrangler uploads those of python_modules. With names, it takes
// only those packages. What was compiled for this machine is left out.
func PythonPackages(t T, folder string, names ...string) (files []client.File) {
	t.Helper()
	roots := []string{folder}
	if len(names) > 0 {
		roots = nil
	}
	for _, name := range names {
		// A package is a folder or one file, and has another folder with its metadata.
		var found []string
		for _, pattern := range []string{name, name + ".py", name + "-*.dist-info"} {
			matches, _ := filepath.Glob(filepath.Join(folder, pattern))
			found = append(found, matches...)
		}
		if len(found) == 0 {
			t.Fatalf("%s has no package %s", folder, name)
		}
		roots = append(roots, found...)
	}
	for _, root := range roots {
		Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			isNative := strings.HasSuffix(path, ".pyc") || strings.HasSuffix(path, ".so") && !strings.Contains(path, "wasm32")
			if err != nil || entry.IsDir() || isNative {
				return err
			}
			data, err := os.ReadFile(path)
			files = append(files, client.File{Name: "python_modules" + strings.TrimPrefix(path, folder), Type: "application/octet-stream", Data: data})
			return err
		}))
	}
	return files
}

// StandInSDK is Python of our own in the place of Cloudflare's SDK, which tests cannot fetch.
func StandInSDK(t T) []client.File {
	return PythonPackages(t, Root("e2e", "testdata", "python", "python_modules"))
}

// FolderFrom returns the folder that a variable names, and fails if there is none.
func FolderFrom(t T, variable, what string) string {
	t.Helper()
	folder, err := filepath.Abs(os.Getenv(variable))
	if _, missing := os.Stat(folder); err != nil || missing != nil || os.Getenv(variable) == "" {
		t.Fatalf("set %s to %s", variable, what)
	}
	return folder
}

// WorkersPy is a path within a checkout of Cloudflare's SDK.
func WorkersPy(t T, parts ...string) string {
	t.Helper()
	checkout := FolderFrom(t, "HEARTH_TEST_WORKERS_PY", "a checkout of cloudflare/workers-py")
	return filepath.Join(append([]string{checkout, "packages"}, parts...)...)
}

// RealSDK is Cloudflare's SDK, and some packages that are pure Python.
func RealSDK(t T, packages ...string) []client.File {
	t.Helper()
	files := PythonPackages(t, WorkersPy(t, "runtime-sdk", "src"))
	if len(packages) > 0 {
		installed := FolderFrom(t, "HEARTH_TEST_SITE_PACKAGES", "a site-packages folder that has "+strings.Join(packages, ", "))
		files = append(files, PythonPackages(t, installed, packages...)...)
	}
	return files
}
