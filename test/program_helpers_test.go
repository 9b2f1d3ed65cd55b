package test_test

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

const toolVar = "EVLOOP_TEST_TOOL"

// With toolVar set, the test binary stands in for one of Unix's programs.
func init() {
	var err error
	switch os.Getenv(toolVar) {
	case "":
		return
	case "cat":
		_, err = io.Copy(os.Stdout, os.Stdin)
	case "loop":
		err = copyOnALoop()
	case "sleep":
		var d time.Duration
		d, err = time.ParseDuration(os.Args[1] + "s")
		time.Sleep(d)
	}
	if err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// copyOnALoop is cat.
func copyOnALoop() error {
	l, err := evloop.New(nil)
	if err != nil {
		return err
	}
	in, inErr := l.Stdin()
	out, outErr := l.Stdout()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	in.PipeTo(context.Background(), out, func(_ int64, piped error) { err = piped })
	ran := l.Run(context.Background())
	return errors.Join(ran, err, l.Close())
}

// tool returns the command cat, sleep or true, also where the system has none.
func tool(name string, args ...string) *exec.Cmd {
	if testos.Unix {
		return exec.Command(name, args...)
	}
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), toolVar+"="+name)
	return cmd
}

func shell(script string) *exec.Cmd { return exec.Command("/bin/sh", "-c", script) }

// needProgram skips the test if the system cannot run cmd.
func needProgram(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	testos.NeedProcesses(t)
	if cmd.Args[0] != os.Args[0] {
		testos.NeedUnix(t, "the program "+cmd.Args[0])
	}
}
