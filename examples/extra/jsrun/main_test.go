package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var node = flag.String("node", "", "record the puzzles' answers anew with this Node `program`")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func answer(stdout string, status int) string {
	return fmt.Sprintf("%s[exit status %d]\n", stdout, status)
}

func TestPuzzlesPrintWhatNodePrints(t *testing.T) {
	puzzles, err := filepath.Glob("testdata/*.js")
	if len(puzzles) == 0 {
		t.Fatal("found no puzzles:", err)
	}
	for _, path := range puzzles {
		t.Run(filepath.Base(path), func(t *testing.T) {
			recording := strings.TrimSuffix(path, ".js") + ".out"
			if *node != "" {
				cmd := exec.Command(*node, path)
				out, err := cmd.Output()
				if cmd.ProcessState == nil {
					t.Fatal(err)
				}
				must(t, os.WriteFile(recording, []byte(answer(string(out), cmd.ProcessState.ExitCode())), 0o644))
			}
			want, err := os.ReadFile(recording)
			must(t, err)
			var out strings.Builder
			status, err := run(path, nil, &out, io.Discard)
			must(t, err)
			if got := answer(out.String(), status); got != string(want) {
				t.Errorf("got\n%swant\n%s", got, want)
			}
		})
	}
}

func TestAScriptEndsAtItsFirstFault(t *testing.T) {
	const later = "setInterval(console.log, 1000, 'later'); queueMicrotask(() => queueMicrotask(() => console.log('later')));"
	for _, test := range []struct {
		source, message string
		status          int
	}{
		{"throw new Error('thrown')", "Error: thrown", 1},
		{"process.nextTick(() => { throw 'in a tick' })", "in a tick", 1},
		{"queueMicrotask(() => { throw null })", "Uncaught null", 1},
		{"try { process.exit(3) } finally { console.log('later') }", "", 3},
		{"(function f() { f() })()", "call stack", 1},
		{"let let", "SyntaxError", 0},
		{"setTimeout('code')", "must be a function", 1},
		{"require('net')", "only fs and crypto", 1},
		{"require('fs').readFile(__filename, 'klingon', () => {})", `not "klingon"`, 1},
		{"require('crypto').pbkdf2('', '', 0, 1, 'sha1', () => {})", "iterations must", 1},
		{"require('crypto').pbkdf2('', '', 1, 1, 'crc', () => {})", `not "crc"`, 1},
	} {
		path := filepath.Join(t.TempDir(), "script.js")
		must(t, os.WriteFile(path, []byte("#!/usr/bin/env jsrun\n"+later+test.source), 0o600))
		var stdout, stderr strings.Builder
		status, err := run(path, nil, &stdout, &stderr)
		if message := fmt.Sprint(&stderr, err); status != test.status || stdout.Len() > 0 || !strings.Contains(message, test.message) {
			t.Errorf("%s: status %d, output %q, message %q", test.source, status, &stdout, message)
		}
	}
}
