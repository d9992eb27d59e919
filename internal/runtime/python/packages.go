package python

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// A Worker's packages are often thousands of files. A version has them as one module, a zip archive,
// which is one blob in the store and stays compressed in a process.

const (
	packagesFolder = "python_modules/"
	// ArchiveType is that module's type. No upload can have it.
	ArchiveType = "application/vnd.hearth.python-packages+zip"
	dataType    = "application/octet-stream"
)

// isWasm reports whether a file could be a shared library.
func isWasm(content []byte) bool { return bytes.HasPrefix(content, []byte("\x00asm")) }

// Pack returns the modules that a version has for an upload's files. Its errors are for whoever deploys.
func Pack(files []catalog.Module) ([]catalog.Module, error) {
	var kept, packed []catalog.Module
	for i, file := range files {
		// A package's JavaScript is imported as a module.
		if i > 0 && strings.HasPrefix(path.Clean(file.Name), packagesFolder) && (file.Type == dataType || file.Type == catalog.PythonType) {
			packed = append(packed, file)
			continue
		}
		// workerd would take such a module for one of its own, or of Hearth's.
		if name := path.Clean(file.Name); file.Type != catalog.PythonType && (strings.Contains(name, ":") || strings.HasPrefix(name, "__hearth")) {
			return nil, fmt.Errorf("module %.200q: in a Python Worker, such a name may have no colon, and may not begin with __hearth. Rename it", file.Name)
		}
		kept = append(kept, file)
	}
	if !slices.ContainsFunc(packed, func(file catalog.Module) bool { return path.Clean(file.Name) == packagesFolder+"workers/__init__.py" }) {
		return nil, errors.New("the upload has no python_modules/workers, which is Cloudflare's SDK for Python. " +
			"Add workers-runtime-sdk to the dependencies in pyproject.toml, and deploy with: uv run pywrangler deploy")
	}
	// The same packages give the same blob.
	slices.SortFunc(packed, func(a, b catalog.Module) int { return strings.Compare(a.Name, b.Name) })
	var content bytes.Buffer
	archive := zip.NewWriter(&content)
	for _, file := range packed {
		header := &zip.FileHeader{Name: path.Clean(file.Name), Method: zip.Deflate}
		if isWasm(file.Data) {
			// A start would otherwise have to unpack every library, to learn which Wasm it may compile.
			header.Comment = string(blob.Sum(file.Data))
		}
		entry, err := archive.CreateHeader(header)
		if err != nil {
			return nil, fmt.Errorf("module %.200q: %w", file.Name, err)
		}
		_, _ = entry.Write(file.Data)
	}
	err := archive.Close()
	return append(kept, catalog.Module{Name: packagesFolder, Type: ArchiveType, Content: catalog.Content{Data: content.Bytes()}}), err
}

// Unpack returns the files that were uploaded, given a version's modules with their content. The version may be any Worker's.
func Unpack(modules []catalog.Module) (files []catalog.Module, _ error) {
	for _, module := range modules {
		if module.Type != ArchiveType {
			files = append(files, module)
			continue
		}
		entries, err := entriesOf(module)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			file := catalog.Module{Name: entry.Name, Type: dataType}
			content, err := entry.Open()
			if err == nil {
				file.Data, err = io.ReadAll(content)
			}
			if err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

func entriesOf(archive catalog.Module) ([]*zip.File, error) {
	opened, err := zip.NewReader(bytes.NewReader(archive.Data), int64(len(archive.Data)))
	if err != nil {
		return nil, fmt.Errorf("reading the Worker's packages: %w", err)
	}
	return opened.File, nil
}

// folder is all of a Worker's files, as js/files.ts reads them.
type folder struct {
	content []byte
	// index gives a file's offset in content, its length there, and its size if it is compressed.
	index map[string][]int64
	// libraries has the SHA-256 of each file that is Wasm.
	libraries []string
}

func folderOf(modules []catalog.Module) (folder, error) {
	f := folder{index: map[string][]int64{}}
	for _, module := range modules {
		start := int64(len(f.content))
		f.content = append(f.content, module.Data...)
		if module.Type != ArchiveType {
			f.index[path.Clean(module.Name)] = []int64{start, int64(len(module.Data))}
			if isWasm(module.Data) {
				f.libraries = append(f.libraries, string(blob.Sum(module.Data)))
			}
			continue
		}
		entries, err := entriesOf(module)
		if err != nil {
			return f, err
		}
		for _, entry := range entries {
			offset, err := entry.DataOffset()
			if err != nil {
				return f, err
			}
			f.index[entry.Name] = []int64{start + offset, int64(entry.CompressedSize64), int64(entry.UncompressedSize64)}
			if entry.Comment != "" {
				f.libraries = append(f.libraries, entry.Comment)
			}
		}
	}
	return f, nil
}
