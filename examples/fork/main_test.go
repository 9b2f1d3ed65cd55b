package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/evloop/evloop/internal/testos"
)

const asProgram = "FORK_TEST_AS_PROGRAM"

// With asProgram set, the test binary is the example, as parent and as child.
func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func TestFork(t *testing.T) {
	sh := func(script string) []string { return []string{"-n", "7", "--", "sh", "-c", script} }
	for name, c := range map[string]struct {
		args           []string
		stdout, stderr string
		fails          bool
	}{
		"itself":       {args: []string{"-n", "30"}, stdout: `{"n":30,"result":832040}` + "\n"},
		"first reply":  {args: sh(`read -r m <&3; printf '%s\n2\n' "$m" >&3; cat <&3`), stdout: `{"n":7}` + "\n", stderr: "loop is free"},
		"no reply":     {args: sh(`exit 3`), stderr: "without a reply: exit status 3", fails: true},
		"bad reply":    {args: sh(`read -r m <&3; echo oops >&3`), stderr: "malformed", fails: true},
		"out of range": {args: []string{"-n", "-1"}, stderr: "from 0 to 50", fails: true},
		"no command":   {args: []string{"--", "no-such-program"}, stderr: "not found", fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			if slices.Contains(c.args, "sh") {
				testos.NeedUnix(t, "a Unix shell")
			}
			t.Parallel()
			var stderr strings.Builder
			cmd := exec.CommandContext(t.Context(), os.Args[0], c.args...)
			cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1", "GORACE=atexit_sleep_ms=0"), &stderr
			stdout, err := cmd.Output()
			if string(stdout) != c.stdout || !strings.Contains(stderr.String(), c.stderr) || (err != nil) != c.fails {
				t.Errorf("printed %q and %q, error %v", stdout, &stderr, err)
			}
		})
	}
}
