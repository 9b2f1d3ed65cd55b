package test_test

import (
	"bytes"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// coreFiles must build without the features. They meet them only in options.go.
var coreFiles = []string{
	"callback.go", "errors.go", "handle.go", "hooks.go", "loop.go", "loop_close.go", "phases.go",
	"post.go", "request.go", "timers.go", "timers_heap.go", "tracer.go",
}

func isCore(file string) bool {
	return slices.Contains(coreFiles, file) || strings.HasPrefix(file, "poll")
}

// rootSource is the root package, with its own names resolved. Imports are left
// unresolved, which is quick and hides none of those.
type rootSource struct {
	positions *token.FileSet
	files     []*ast.File
	pkg       *types.Package
	uses      map[*ast.Ident]types.Object
}

func loadRoot(t *testing.T) rootSource {
	t.Helper()
	dir, err := build.ImportDir("..", 0)
	must(t, err)
	root := rootSource{positions: token.NewFileSet(), uses: make(map[*ast.Ident]types.Object)}
	for _, name := range dir.GoFiles {
		file, err := parser.ParseFile(root.positions, filepath.Join("..", name), nil, parser.SkipObjectResolution)
		must(t, err)
		root.files = append(root.files, file)
	}
	config := types.Config{Error: func(error) {}}
	root.pkg, _ = config.Check("evloop", root.positions, root.files, &types.Info{Uses: root.uses})
	return root
}

func (r rootSource) fileOf(pos token.Pos) string {
	return filepath.Base(r.positions.Position(pos).Filename)
}

func TestCoreNamesNoFeature(t *testing.T) {
	root := loadRoot(t)
	features := fieldsOf(root, "features")
	checked := 0
	for name, object := range root.uses {
		if !isCore(root.fileOf(name.Pos())) || object.Pkg() != root.pkg {
			continue
		}
		checked++
		home := root.fileOf(object.Pos())
		if !isCore(home) && home != "options.go" || features[object] {
			t.Errorf("%v: the core names %s, of %s", root.positions.Position(name.Pos()), name, home)
		}
	}
	if checked == 0 {
		t.Error("no name was resolved")
	}
}

func TestOnlyTheStreamsOwnFilesSelectItsFields(t *testing.T) {
	root := loadRoot(t)
	fields := fieldsOf(root, "Stream")
	for name, object := range root.uses {
		if fields[object] && !strings.HasPrefix(root.fileOf(name.Pos()), "stream") {
			t.Errorf("%v selects the field %s of a Stream", root.positions.Position(name.Pos()), name)
		}
	}
}

func TestOnlyThePollersImportUnix(t *testing.T) {
	root := loadRoot(t)
	for _, file := range root.files {
		for _, imported := range file.Imports {
			if name := root.fileOf(file.Pos()); imported.Path.Value == `"golang.org/x/sys/unix"` && !strings.HasPrefix(name, "poll_") {
				t.Errorf("%s imports x/sys/unix", name)
			}
		}
	}
}

// fieldsOf returns the fields that the root's struct called name declares.
func fieldsOf(root rootSource, name string) map[types.Object]bool {
	fields := make(map[types.Object]bool)
	for field := range root.pkg.Scope().Lookup(name).Type().Underlying().(*types.Struct).Fields() {
		fields[field] = true
	}
	return fields
}

func TestModelRunsTheSamePollerAsMacOS(t *testing.T) {
	darwin, err := os.ReadFile("../poll_darwin.go")
	must(t, err)
	model, err := os.ReadFile("../poll_other.go")
	must(t, err)
	_, code, _ := bytes.Cut(darwin, []byte("\n")) // after the build constraint
	if !bytes.HasSuffix(model, bytes.ReplaceAll(code, []byte("kqueue"), []byte("standin"))) {
		t.Error("poll_other.go is out of date: run go generate")
	}
}
