package doctest

import (
	"bufio"
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestEachPublicTypeHasARunnableExample(t *testing.T) {
	needCheckout(t)
	names, err := filepath.Glob(inRoot(t, "*.go"))
	must(t, err)
	positions := token.NewFileSet()
	var files []*ast.File
	for _, name := range names {
		file, err := parser.ParseFile(positions, name, nil, parser.ParseComments)
		must(t, err)
		files = append(files, file)
	}
	pkg, err := doc.NewFromFiles(positions, files, module)
	must(t, err)
	if len(pkg.Types) == 0 {
		t.Fatal("found no types")
	}
	for _, typ := range pkg.Types {
		if !slices.ContainsFunc(typ.Examples, func(e *doc.Example) bool { return e.Output != "" }) {
			t.Errorf("there is no Example%s with an Output comment", typ.Name)
		}
	}
}

// An invocation is one way to run an example program, in its own directory.
type invocation struct {
	args    string
	prints  string // on standard output or error
	endless bool   // it runs until it is interrupted
}

const freePort = "-addr 127.0.0.1:0"

var invocations = map[string]invocation{
	"examples/chat":             {freePort, "listening on", true},
	"examples/cluster":          {freePort + " -workers 2", "listening on", true},
	"examples/echo":             {freePort, "listening on", true},
	"examples/embed":            {freePort, "listening on", true},
	"examples/files":            {".", "main.go", false},
	"examples/fork":             {"-n 30", "832040", false},
	"examples/kv":               {freePort, "listening on", true},
	"examples/lab":              {"", "Compute", false},
	"examples/phases":           {"", "timers", false},
	"examples/proxy":            {freePort + " -to 127.0.0.1:7007", "listening on", true},
	"examples/threadpool":       {"", "job 5", false},
	"examples/extra/jsrun":      {"testdata/01-queues.js", "tick", false},
	"examples/extra/prometheus": {freePort, "/metrics", true},
	"examples/extra/raft":       {"-id 1 -peers 127.0.0.1:0", "listening on", true},
	"examples/extra/rerun":      {"-- expr 111 * 111", "12321", true},
}

// exampleDirs returns the directories of the example programs, relative to the checkout.
func exampleDirs(t *testing.T) (dirs []string) {
	for _, main := range filesNamed(t, inRoot(t, "examples"), "main.go") {
		dir, err := filepath.Rel(inRoot(t, "."), filepath.Dir(main))
		must(t, err)
		dirs = append(dirs, dir)
	}
	return dirs
}

func TestEachExampleProgramHasTestsAndAnInvocation(t *testing.T) {
	needCheckout(t)
	for _, dir := range exampleDirs(t) {
		filesNamed(t, inRoot(t, dir), "*_test.go")
		if _, ok := invocations[dir]; !ok {
			t.Errorf("%s is not among the invocations", dir)
		}
	}
}

// An example's own tests check what it does. This checks that the program, as built, starts and ends.
func TestExampleProgramsRun(t *testing.T) {
	needSlow(t)
	for _, dir := range slices.Sorted(maps.Keys(invocations)) {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			how, sh := invocations[dir], shell{t: t, dir: inRoot(t, dir)}
			binary := filepath.Join(t.TempDir(), filepath.Base(dir))
			sh.run("go", "build", "-o", binary)

			cmd := sh.command(binary, strings.Fields(how.args)...)
			output, err := cmd.StdoutPipe()
			must(t, err)
			cmd.Stderr = cmd.Stdout
			must(t, cmd.Start())
			printed, lines := false, bufio.NewScanner(output)
			for lines.Scan() {
				t.Log(lines.Text())
				if !printed && strings.Contains(lines.Text(), how.prints) {
					if printed = true; how.endless {
						must(t, cmd.Process.Signal(os.Interrupt))
					}
				}
			}
			must(t, cmd.Wait())
			must(t, lines.Err())
			if !printed {
				t.Errorf("it did not print %q", how.prints)
			}
		})
	}
}
