package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestPrintsEachCallbackInItsPhase(t *testing.T) {
	file := filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(file, []byte("seven b"), 0o600); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := run(&out, file); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`(?s)timers +dueTimer.*tick 1\n.*idle +idleHook.*prepare +prepareHook.*check +checkHook`,
		`pending +fileRead +the pool has read 7 bytes`,
		`timers +laterTimer`,
		`(?s)poll +socketReadable +received "ping".*poll +nextTick.*poll +microtask.*` +
			`check +immediate.*close +streamClosed.*timers +zeroTimer`,
	} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("no match for %s in\n%s", want, &out)
		}
	}
}

func TestReportsAMissingFile(t *testing.T) {
	if err := run(io.Discard, filepath.Join(t.TempDir(), "missing")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
