package ordertest

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// A driver is a command that reads one program and prints a peer's trace of it.
type driver struct {
	argv []string
	env  []string // all of it: the caller's NODE_OPTIONS or LD_LIBRARY_PATH must not change the peer
}

func buildLibuv(t *testing.T, prefix string) driver {
	lib := filepath.Join(prefix, "lib")
	exe := compile(t, "libuv", "testdata/libuv.c", "-I", filepath.Join(prefix, "include"), "-L", lib, "-luv")
	return driver{[]string{exe}, []string{"LD_LIBRARY_PATH=" + lib}}
}

func buildNode(t *testing.T, prefix string) driver {
	// Difference: Node wakes its own loop for housekeeping, once at start-up at least, which would give unreferenced
	// immediates an early turn. The programs do no I/O, so every event is of that kind and can be ignored.
	clock := compile(t, "clock.so", "-shared", "-fPIC", "-DIGNORE_EVENTS")
	return driver{[]string{filepath.Join(prefix, "bin", "node"), "testdata/node.js"}, []string{"LD_PRELOAD=" + clock}}
}

// compile builds the virtual clock, with whatever args add to it, and returns the path of the result.
func compile(t *testing.T, name string, args ...string) string {
	if runtime.GOOS != "linux" {
		t.Fatal("-peers needs Linux, where the peers' clock can be made virtual")
	}
	path := filepath.Join(t.TempDir(), name)
	cc := exec.CommandContext(t.Context(), "cc", append([]string{"-O1", "-Wall", "-o", path, "testdata/clock.c"}, args...)...)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cc, err, out)
	}
	return path
}

// run gives each program a process of its own, so that none inherits anything from the one before.
func (d driver) run(ctx context.Context, p program) (trace string, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, d.argv[0], d.argv[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stderr = d.env, strings.NewReader(p.String()), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s", cmd, err, &stderr)
	}
	return string(out), nil
}
