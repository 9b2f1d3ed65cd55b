package doctest

import (
	"context"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop/internal/testos"
)

const module = "github.com/evloop/evloop"

var slow = flag.Bool("slow", false, "also compile the snippets, run every example program, and install the module")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needSlow(t *testing.T) {
	t.Helper()
	if !*slow {
		t.Skip("needs -slow")
	}
}

// inRoot returns the absolute path of a name in the checkout.
func inRoot(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("..", "..", name))
	must(t, err)
	return path
}

// filesNamed returns the files under dir whose names match pattern, outside hidden directories.
func filesNamed(t *testing.T, dir, pattern string) (paths []string) {
	t.Helper()
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != dir && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		match, err := filepath.Match(pattern, entry.Name())
		if match {
			paths = append(paths, path)
		}
		return err
	}))
	if len(paths) == 0 {
		t.Fatalf("there is no %s under %s", pattern, dir)
	}
	return paths
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

// A shell runs commands in a directory, with additions to the environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

// command returns a command that cannot outlive the test. It has time for a build with a cold cache.
func (sh shell) command(name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(sh.t.Context(), 5*time.Minute)
	sh.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = sh.dir
	cmd.Env = append(cmd.Environ(), sh.env...)
	return cmd
}

// run returns the standard output of a command that must succeed.
func (sh shell) run(name string, args ...string) string {
	sh.t.Helper()
	var stderr strings.Builder
	cmd := sh.command(name, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		sh.t.Fatalf("%v: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

// needCheckout skips a check of the repository's files, which is the same on every system.
func needCheckout(t *testing.T) {
	t.Helper()
	testos.SkipIf(t, !testos.Unix, "the manual is checked on Unix, with its paths and its go command")
}
