package python

import (
	"bytes"
	"compress/flate"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

func file(name, mediaType, content string) catalog.Module {
	return catalog.Module{Name: name, Type: mediaType, Content: catalog.Content{Data: []byte(content)}}
}

const library = "\x00asm\x01\x00\x00\x00"

func upload() []catalog.Module {
	return []catalog.Module{
		file("entry.py", catalog.PythonType, "import workers"),
		file("./page.html", "text/plain", "<p>é"),
		file("python_modules/workers/__init__.py", dataType, strings.Repeat("pass\n", 1000)),
		file("python_modules/workers/sdk.js", "application/javascript+module", "export {}"),
		file("python_modules/a b/py.typed", dataType, ""),
		file("python_modules/fast.so", dataType, library),
	}
}

func mustPack(t *testing.T, files []catalog.Module) []catalog.Module {
	t.Helper()
	modules, err := Pack(files)
	if err != nil {
		t.Fatal(err)
	}
	return modules
}

func TestPackedFilesComeBackAsTheyWere(t *testing.T) {
	contents := func(files []catalog.Module) map[string]string {
		all := map[string]string{}
		for _, f := range files {
			all[strings.TrimPrefix(f.Name, "./")] = string(f.Data)
		}
		return all
	}
	modules := mustPack(t, upload())
	unpacked, err := Unpack(modules)
	if want := contents(upload()); err != nil || len(modules) != 4 || !maps.Equal(contents(unpacked), want) {
		t.Errorf("%d modules gave %q (%v)", len(modules), contents(unpacked), err)
	}

	f, err := folderOf(modules)
	indexed := map[string]string{}
	for name, place := range f.index {
		content := f.content[place[0]:][:place[1]]
		if len(place) == 3 {
			content, _ = io.ReadAll(flate.NewReader(bytes.NewReader(content)))
		}
		indexed[name] = string(content)
	}
	if err != nil || !maps.Equal(indexed, contents(upload())) {
		t.Errorf("the index gave %q (%v)", indexed, err)
	}
	if !slices.Equal(f.libraries, []string{string(blob.Sum([]byte(library)))}) {
		t.Errorf("the libraries are %q", f.libraries)
	}
}

func TestTheSamePackagesGiveTheSameBlob(t *testing.T) {
	reordered := upload()
	slices.Reverse(reordered[1:])
	if !bytes.Equal(mustPack(t, upload())[3].Data, mustPack(t, reordered)[3].Data) {
		t.Error("the order of the upload counts")
	}
}

func TestDateAndFlagsChooseTheRelease(t *testing.T) {
	for _, row := range []struct{ date, flags, want string }{
		{"2025-09-28", "", ""},
		{"2025-09-29", "", "3.13"},
		{"2026-09-07", "", "3.13"},
		{"2026-09-08", "", "3.14"},
		{"2024-01-01", "python_workers_20250116", "3.13"},
		{"2026-06-10", "python_workers_20260610", "3.14"},
		{"2026-01-01", "python_workers_314", "3.14"},
		{"2026-12-01", "no_python_workers_314", "3.13"},
		{"2026-01-01", "no_python_workers_20250116", ""},
	} {
		m := &catalog.Manifest{CompatibilityDate: row.date, CompatibilityFlags: strings.Fields("python_workers " + row.flags)}
		if release, err := ReleaseFor(m); release.Python != row.want || (err != nil) != (row.want == "") {
			t.Errorf("%v gave %q (%v)", row, release.Python, err)
		}
		if left := strings.Join(WorkerdFlags(m), " "); strings.Contains(left, "python") {
			t.Errorf("workerd would get %s", left)
		}
	}
}

func TestASnapshotDependsOnCodeAndVariablesAlone(t *testing.T) {
	inputs := func(edit func(*catalog.Manifest)) blob.ID {
		m := &catalog.Manifest{Worker: "a/app", Modules: mustPack(t, upload()), CompatibilityDate: "2026-12-01", CompatibilityFlags: []string{"python_workers"}}
		m.Bindings = []catalog.Binding{{Name: "VAR", Type: catalog.BindPlainText, Text: "a"}, {Name: "KEY", Type: catalog.BindSecretText, Text: "b"}}
		edit(m)
		sum, err := Inputs(m)
		if err != nil {
			t.Fatal(err)
		}
		return sum
	}
	first := inputs(func(*catalog.Manifest) {})
	for what, row := range map[string]struct {
		edit   func(*catalog.Manifest)
		counts bool
	}{
		"a secret's value": {func(m *catalog.Manifest) { m.Bindings[1].Text = "c" }, false},
		"the version":      {func(m *catalog.Manifest) { m.Version = "next" }, false},
		"being stored": {func(m *catalog.Manifest) {
			m.Modules[0].Content = catalog.Content{Blob: blob.Sum(m.Modules[0].Data), Size: 14}
		}, false},
		"a secret's name": {func(m *catalog.Manifest) { m.Bindings[1].Name = "OTHER" }, true},
		"a variable":      {func(m *catalog.Manifest) { m.Bindings[0].Text = "c" }, true},
		"the code":        {func(m *catalog.Manifest) { m.Modules[0].Data = nil }, true},
		"the date":        {func(m *catalog.Manifest) { m.CompatibilityDate = "2026-12-02" }, true},
		"the Worker":      {func(m *catalog.Manifest) { m.Worker = "b/app" }, true},
	} {
		if counts := inputs(row.edit) != first; counts != row.counts {
			t.Errorf("%s counts: %t", what, counts)
		}
	}
}
