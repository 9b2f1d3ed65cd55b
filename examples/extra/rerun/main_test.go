package main

import (
	"bufio"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestChangeInANewDirectoryRestartsTheCommand(t *testing.T) {
	dir := t.TempDir()
	note := filepath.Join(dir, "new", "note")
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	must(t, r.SetReadDeadline(time.Now().Add(30*time.Second)))
	ended := make(chan error, 1)
	go func() {
		defer w.Close()
		script := `echo "[$(cat "$0" 2>/dev/null)]"; exec sleep 60`
		ended <- rerun(dir, time.Millisecond, []string{"sh", "-c", script, note}, w)
	}()

	lines := bufio.NewScanner(r)
	await := func(want string) {
		t.Helper()
		for lines.Scan() {
			if lines.Text() == want {
				return
			}
		}
		t.Fatalf("no run printed %s: %v", want, lines.Err())
	}
	await("[]")
	must(t, os.Mkdir(filepath.Dir(note), 0o700))
	for _, text := range []string{"one", "two"} {
		must(t, os.WriteFile(note, []byte(text), 0o600))
		await("[" + text + "]")
	}

	must(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
	for lines.Scan() { // the pipe ends only when no run is left
	}
	must(t, lines.Err())
	must(t, <-ended)
}

func TestMissingDirectoryOrCommandIsAnError(t *testing.T) {
	if rerun(filepath.Join(t.TempDir(), "missing"), 0, []string{"true"}, os.Stdout) == nil {
		t.Error("a missing directory was watched")
	}
	if rerun(t.TempDir(), 0, []string{"no-such-command"}, os.Stdout) == nil {
		t.Error("a missing command was run")
	}
}
