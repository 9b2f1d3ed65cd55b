//go:build unix

package child

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func shell(script string) *exec.Cmd { return exec.Command("/bin/sh", "-c", script) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start returns the child, the parent's ends as files, and where the copiers report.
func start(t *testing.T, cmd *exec.Cmd, pipes Pipes) (*Child, map[Pipes]*os.File, chan error) {
	t.Helper()
	c, ends, err := Start(cmd, pipes)
	must(t, err)
	files := make(map[Pipes]*os.File)
	for _, end := range ends {
		f := os.NewFile(uintptr(end.FD), "parent's end")
		t.Cleanup(func() { _ = f.Close() })
		files[end.Pipe] = f
	}
	copied := make(chan error, 3)
	c.StartCopying(func(err error) { copied <- err })
	return c, files, copied
}

func TestEachEndLeadsToItsOwnDescriptor(t *testing.T) {
	cmd := shell(`read line; echo "out $line"; echo err >&2; echo channel >&$NODE_CHANNEL_FD; exit 3`)
	c, ends, _ := start(t, cmd, Stdin|Stdout|Stderr|Channel)
	_, err := ends[Stdin].WriteString("in\n")
	must(t, err)
	for pipe, want := range map[Pipes]string{Stdout: "out in\n", Stderr: "err\n", Channel: "channel\n"} {
		if got, err := io.ReadAll(ends[pipe]); string(got) != want || err != nil {
			t.Errorf("read %q, %v; want %q", got, err, want)
		}
	}
	if state, err := c.Wait(); state.ExitCode() != 3 || err == nil {
		t.Errorf("Wait gave %v, %v", state, err)
	}
	if cmd.Stdin != nil || cmd.Stdout != nil || cmd.Env != nil || cmd.ExtraFiles != nil {
		t.Errorf("the command was left changed: %#v", cmd)
	}
	if err := c.Signal(syscall.SIGTERM); !errors.Is(err, os.ErrProcessDone) {
		t.Errorf("Signal after the exit gave %v", err)
	}
}

func TestOneWriterForBothOutputsGetsOneCopier(t *testing.T) {
	var out bytes.Buffer
	cmd := shell("cat; echo two >&2")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("one\n"), &out, &out
	c, _, copied := start(t, cmd, 0)
	_, err := c.Wait()
	must(t, errors.Join(err, <-copied, <-copied))
	if len(c.copiers) != 2 || out.String() != "one\ntwo\n" {
		t.Errorf("%d copiers gave %q", len(c.copiers), &out)
	}
	if c.StopCopying() {
		t.Error("finished copying was reported cut")
	}
}

func TestStopCopyingReportsCutOutput(t *testing.T) {
	cmd := exec.Command("sleep", "60")
	cmd.Stdout = io.Discard
	c, _, copied := start(t, cmd, 0)
	if !c.StopCopying() {
		t.Error("no cut was reported")
	}
	must(t, errors.Join(<-copied, c.Signal(syscall.SIGKILL)))
	if _, err := c.Wait(); err == nil {
		t.Error("a killed child succeeded")
	}
}
