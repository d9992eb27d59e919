package internal

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/hearth-workers/hearth/"

// layers lists the top folders, from the top down. A package may import from its own folder and from those below it.
var layers = []string{
	"cmd", "bench", "e2e", "packaging",
	"lab",
	"node",
	"control",
	"migrate",
	"edge",
	"bindings",
	"cron",
	"dispatch",
	"state",
	"cache",
	"runtime",
	"upkeep",
	"tails",
	"objectlog",
	"invocation",
	"homes",
	"layout",
	"telemetry",
	"catalog",
	"cluster",
	"store",
	"httpx",
	"backoff", "parallel",
	"ring", "examples",
}

// pure lists the packages that make decisions for both a node and the
// simulators. They are told the time, and reach no network, disk or process.
var pure = []string{
	"cron/ticks",
	"dispatch/placement",
	"edge/room/tickets",
	"runtime/pool/admission",
	"runtime/pool/core",
	"runtime/pool/eviction",
	"state/group/protocol",
	"state/lease/protocol",
}

// forTestsOnly lists the packages that the hearth command must not be built from.
var forTestsOnly = []string{"catalog/catalogtest", "runtime/pool/pooltest", "store/memory", "lab/testbed"}

// source is a Go file of the repository.
type source struct {
	// folder is the package's path, without "internal/".
	folder    string
	isTest    bool
	syntax    *ast.File
	positions *token.FileSet
}

// sources parses every Go file that was written by hand.
func sources(t *testing.T) []source {
	var found []source
	positions := token.NewFileSet()
	err := filepath.WalkDir("..", func(file string, entry fs.DirEntry, err error) error {
		if err != nil || file == ".." {
			return err
		}
		if entry.IsDir() && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules") {
			return filepath.SkipDir
		}
		if filepath.Ext(file) != ".go" {
			return nil
		}
		syntax, err := parser.ParseFile(positions, file, nil, parser.ParseComments)
		if err != nil || ast.IsGenerated(syntax) {
			return err
		}
		folder := strings.TrimPrefix(path.Dir(filepath.ToSlash(file)), "../")
		found = append(found, source{
			folder:    strings.TrimPrefix(folder, "internal/"),
			isTest:    strings.HasSuffix(file, "_test.go"),
			syntax:    syntax,
			positions: positions,
		})
		return nil
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d files: %v", len(found), err)
	}
	return found
}

// imports returns the paths that a file imports: the module's own, shortened like folder, and the others.
func (s source) imports() (own, others []string) {
	for _, spec := range s.syntax.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		if rest, isOwn := strings.CutPrefix(imported, module); isOwn {
			own = append(own, strings.TrimPrefix(rest, "internal/"))
		} else {
			others = append(others, imported)
		}
	}
	return own, others
}

// depthOf returns the place of a package's top folder in layers, or -1.
func depthOf(folder string) int {
	top, _, _ := strings.Cut(folder, "/")
	return slices.Index(layers, top)
}

func TestImportsPointDown(t *testing.T) {
	for _, file := range sources(t) {
		if file.isTest || file.folder == "internal" {
			continue
		}
		depth := depthOf(file.folder)
		if depth < 0 {
			t.Errorf("%s is in no layer. Add it to layers, and to docs/contributing/architecture.md", file.folder)
			continue
		}
		own, _ := file.imports()
		for _, imported := range own {
			if depthOf(imported) < depth {
				t.Errorf("%s imports %s, which is not below it. Declare an interface in %[1]s, and let node pass the part in",
					file.folder, imported)
			}
		}
	}
}

func TestTheProductImportsNoTestHelper(t *testing.T) {
	for _, file := range sources(t) {
		if file.isTest || file.folder == "bench" || slices.Contains(forTestsOnly, file.folder) {
			continue
		}
		own, _ := file.imports()
		for _, imported := range own {
			if slices.Contains(forTestsOnly, imported) {
				t.Errorf("%s imports %s, which is for tests", file.folder, imported)
			}
		}
	}
}

func TestPurePackagesHaveNoClockAndNoIO(t *testing.T) {
	clock := []string{"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "NewTimer", "NewTicker", "Tick"}
	for _, file := range sources(t) {
		if file.isTest || !slices.Contains(pure, file.folder) {
			continue
		}
		_, others := file.imports()
		for _, imported := range others {
			top, _, _ := strings.Cut(imported, "/")
			if slices.Contains([]string{"net", "os", "syscall"}, top) {
				t.Errorf("%s imports %s", file.folder, imported)
			}
		}
		for node := range ast.Preorder(file.syntax) {
			selector, ok := node.(*ast.SelectorExpr)
			if !ok {
				continue
			}
			name, ok := selector.X.(*ast.Ident)
			if ok && name.Name == "time" && slices.Contains(clock, selector.Sel.Name) {
				t.Errorf("%s: time.%s. Take the time as an argument", file.positions.Position(node.Pos()), selector.Sel.Name)
			}
		}
	}
}
