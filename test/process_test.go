package test_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/goid"
	"github.com/evloop/evloop/internal/testos"
)

const allPipes = evloop.PipeStdin | evloop.PipeStdout | evloop.PipeStderr

var errNotClosedYet = errors.New("the close callback has not run")

func spawn(t testing.TB, l *evloop.Loop, cmd *exec.Cmd, pipes evloop.Pipes) *evloop.Process {
	t.Helper()
	needProgram(t, cmd)
	p, err := l.Spawn(cmd, pipes)
	must(t, err)
	return p
}

// closeErrorOf returns where h's close callback will put its error.
func closeErrorOf(h evloop.Handle) *error {
	result := errNotClosedYet
	h.OnClose(func(err error) { result = err })
	return &result
}

// outputOf returns where s's input will go.
func outputOf(s *evloop.Stream) *bytes.Buffer {
	b := new(bytes.Buffer)
	s.OnData(func(p []byte) int {
		b.Write(p)
		return len(p)
	})
	return b
}

func wantReaped(t testing.TB, p *evloop.Process) {
	t.Helper()
	if testos.HasChild(p.Pid()) {
		t.Error("the child has not been reaped")
	}
}

func wantKilledBy(t testing.TB, p *evloop.Process, sig syscall.Signal) {
	t.Helper()
	if s := p.State(); s == nil || s.Success() || testos.Unix && s.Sys().(syscall.WaitStatus).Signal() != sig {
		t.Errorf("the child ended with %v, want %v", s, sig)
	}
	wantReaped(t, p)
}

// heldOpen is a script whose own child keeps the output open until the test ends.
func heldOpen(t *testing.T, script string) *exec.Cmd {
	testos.NeedUnix(t, "a Unix shell")
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(r.Close(), w.Close())) })
	cmd := shell("read x <&3 & " + script)
	cmd.ExtraFiles = []*os.File{r}
	return cmd
}

func TestProcessClosesAfterExitAndAllOutput(t *testing.T) {
	l := newLoop(t, nil)
	const children = 40
	closed := 0
	for i := range children {
		p := spawn(t, l, shell(fmt.Sprintf("echo out%d; (echo late >&2) & exit %d", i, i)), allPipes)
		out, errOut := outputOf(p.Stdout), outputOf(p.Stderr)
		ends := []*error{closeErrorOf(p.Stdin), closeErrorOf(p.Stdout), closeErrorOf(p.Stderr)}
		code := -1
		p.OnExit(func(s *os.ProcessState) { code = s.ExitCode() })
		p.OnClose(func(err error) {
			closed++
			if _, failed := errors.AsType[*exec.ExitError](err); code != i || failed != (i != 0) {
				t.Errorf("child %d: status %d, error %v", i, code, err)
			}
			if out.String() != fmt.Sprintf("out%d\n", i) || errOut.String() != "late\n" {
				t.Errorf("child %d printed %q and %q", i, out, errOut)
			}
			for _, end := range ends {
				wantErr(t, *end, nil)
			}
			wantReaped(t, p)
		})
	}
	if run(t, l); closed != children {
		t.Errorf("%d of %d closed", closed, children)
	}
}

func TestProcessFiltersMoreThanAPipeHolds(t *testing.T) {
	l := newLoop(t, nil)
	p := spawn(t, l, tool("cat"), allPipes)
	sent := bytes.Repeat([]byte("0123456789"), 300_000)
	out, result := outputOf(p.Stdout), closeErrorOf(p)
	_, err := p.Stdin.Write(sent)
	must(t, errors.Join(err, p.Stdin.CloseWrite()))
	run(t, l)
	if must(t, *result); !bytes.Equal(out.Bytes(), sent) {
		t.Errorf("got %d bytes that are not the %d sent", out.Len(), len(sent))
	}
}

func TestProcessThatIgnoresItsInputFailsTheWrite(t *testing.T) {
	l := newLoop(t, nil)
	p := spawn(t, l, tool("true"), evloop.PipeStdin)
	input, result := closeErrorOf(p.Stdin), closeErrorOf(p)
	_, _ = p.Stdin.Write(make([]byte, 2<<20))
	run(t, l)
	wantErr(t, *input, syscall.EPIPE)
	wantErr(t, *result, nil)
}

func TestFailedStartLeavesNothing(t *testing.T) {
	testos.NeedUnix(t, "a Unix shell")
	l := newLoop(t, nil)
	cmd := exec.Command("/bin/sh", "-c", "echo hello >&2")
	var out bytes.Buffer
	cmd.Dir, cmd.Stderr = t.TempDir()+"/missing", &out
	before := *cmd
	p, err := l.Fork(cmd, evloop.PipeStdin|evloop.PipeStdout)
	if wantErr(t, err, fs.ErrNotExist); p != nil || l.Alive() || !reflect.DeepEqual(*cmd, before) {
		t.Fatalf("process %v, alive %v, command %#v", p, l.Alive(), cmd)
	}
	_, err = l.Spawn(exec.Command("no-such-program-anywhere"), allPipes)
	wantErr(t, err, exec.ErrNotFound)
	if _, err := l.Spawn(cmd, evloop.PipeStderr); err == nil {
		t.Error("a pipe replaced cmd.Stderr")
	}

	cmd.Dir = ""
	spawn(t, l, cmd, 0)
	if _, err := l.Spawn(cmd, 0); err == nil {
		t.Error("the command started twice")
	}
	if run(t, l); out.String() != "hello\n" {
		t.Errorf("the second try printed %q", &out)
	}
}

func TestKillSignalsOnlyALiveChild(t *testing.T) {
	l := newLoop(t, nil)
	p := spawn(t, l, tool("sleep", "60"), 0)
	must(t, p.Kill(0))
	must(t, p.Kill(testos.SignalNamed(t, "SIGSTOP"))) // which is no exit
	l.AfterFunc(10*time.Millisecond, func() { must(t, errors.Join(p.Kill(syscall.SIGTERM), p.Kill(testos.SignalNamed(t, "SIGCONT")))) })
	run(t, l)
	wantKilledBy(t, p, syscall.SIGTERM)
	wantErr(t, p.Kill(syscall.SIGTERM), os.ErrProcessDone)
	wantErr(t, p.Close(), evloop.ErrClosed)
}

func TestKillReachesTheGroupThatTheChildLeads(t *testing.T) {
	l := newLoop(t, nil)
	cmd := shell("sleep 60 & echo started; wait")
	testos.NewGroup(t, cmd)
	p := spawn(t, l, cmd, evloop.PipeStdout)
	p.Stdout.OnData(func(b []byte) int {
		must(t, p.Kill(syscall.SIGKILL))
		return len(b)
	})
	run(t, l) // sleep would hold the output open
	wantKilledBy(t, p, syscall.SIGKILL)
}

func TestClosingKillsAndReaps(t *testing.T) {
	for _, what := range []string{"process", "loop"} {
		t.Run(what, func(t *testing.T) {
			l := newLoop(t, nil)
			cmd := heldOpen(t, "exec sleep 60")
			cmd.Stderr = new(bytes.Buffer)
			p, err := l.Fork(cmd, evloop.PipeStdin|evloop.PipeStdout)
			must(t, err)
			var tr trace
			p.OnExit(func(*os.ProcessState) { tr.add("exit") })
			out, channel := closeErrorOf(p.Stdout), closeErrorOf(p.IPC)
			p.OnClose(func(err error) {
				tr.add("close")
				for _, err := range []error{err, *out, *channel} {
					wantErr(t, err, evloop.ErrClosed)
				}
			})
			if p.Unref(); l.Alive() {
				t.Error("an unreferenced process keeps the loop alive")
			}
			if what == "loop" {
				must(t, l.Close())
			} else {
				must(t, p.Close())
				wantErr(t, p.Close(), evloop.ErrClosed)
				run(t, l)
			}
			tr.want(t, "exit", "close")
			wantKilledBy(t, p, syscall.SIGKILL)
		})
	}
}

func TestLoopLeavesOtherChildrenAlone(t *testing.T) {
	testos.NeedUnix(t, "a Unix shell")
	l := newLoop(t, nil)
	other := shell("exit 7")
	must(t, other.Start())
	spawn(t, l, shell("sleep 0.02"), 0)
	run(t, l)
	must(t, l.Close())
	if _ = other.Wait(); other.ProcessState.ExitCode() != 7 {
		t.Errorf("the other child ended with %v", other.ProcessState)
	}
}

// gatedWriter blocks until its gate is closed.
type gatedWriter struct {
	gate chan struct{}
	got  []byte
}

func (w *gatedWriter) Write(p []byte) (int, error) {
	<-w.gate
	w.got = append(w.got, p...)
	return len(p), nil
}

func TestReadersAndWritersOfACommandDoNotBlockTheLoop(t *testing.T) {
	l := newLoop(t, nil)
	w := &gatedWriter{gate: make(chan struct{})}
	cmd := shell("cat; echo two >&2")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("one\n"), w, w
	p := spawn(t, l, cmd, 0)
	p.OnExit(func(*os.ProcessState) { close(w.gate) })
	result := closeErrorOf(p)
	run(t, l)
	if must(t, *result); string(w.got) != "one\ntwo\n" {
		t.Errorf("got %q", w.got)
	}
}

func TestCommandsReaderMayFailOrNeverReturn(t *testing.T) {
	l := newLoop(t, nil)
	failing, stuck := tool("cat"), tool("true")
	r, w := io.Pipe()
	defer w.Close()
	failing.Stdin, stuck.Stdin = iotest.ErrReader(io.ErrNoProgress), r
	first, second := closeErrorOf(spawn(t, l, failing, 0)), closeErrorOf(spawn(t, l, stuck, 0))
	run(t, l)
	wantErr(t, *first, io.ErrNoProgress)
	wantErr(t, *second, nil)
}

func TestCommandsContextKillsAndASlowCancelDoesNotBlockTheLoop(t *testing.T) {
	logger, logged := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	ctx, cancel := context.WithCancel(t.Context())
	cmd := exec.CommandContext(ctx, "sleep", "60")
	gate, kill := make(chan struct{}), cmd.Cancel
	cmd.Cancel = func() error {
		defer func() { <-gate }()
		return kill()
	}
	p := spawn(t, l, cmd, evloop.PipeStdout)
	p.Stdout.OnClose(func(error) { l.AfterFunc(10*time.Millisecond, func() { close(gate) }) })
	cancel()
	run(t, l)
	wantKilledBy(t, p, syscall.SIGKILL)
	if logged.Len() > 0 {
		t.Errorf("a cancellation was logged: %s", logged)
	}
}

func TestUnreadOutputHoldsNothingUp(t *testing.T) {
	l := newLoop(t, nil)
	p := spawn(t, l, heldOpen(t, "head -c 5000000 /dev/zero"), allPipes)
	out, result := closeErrorOf(p.Stdout), closeErrorOf(p)
	run(t, l)
	wantErr(t, *out, evloop.ErrBufferFull)
	wantErr(t, *result, nil)
}

func TestPausedOutputWaitsForItsReader(t *testing.T) {
	l := newLoop(t, nil)
	p := spawn(t, l, shell("echo kept"), evloop.PipeStdout)
	p.Stdout.Pause()
	var out *bytes.Buffer
	p.OnExit(func(*os.ProcessState) {
		l.AfterFunc(time.Millisecond, func() {
			out = outputOf(p.Stdout)
			p.Stdout.Resume()
		})
	})
	if run(t, l); out.String() != "kept\n" {
		t.Errorf("got %q", out)
	}
}

func TestWaitDelayEndsOutputThatAGrandchildHolds(t *testing.T) {
	l := newLoop(t, nil)
	cmd := heldOpen(t, "echo hello")
	cmd.WaitDelay, cmd.Stderr = 20*time.Millisecond, io.Discard
	p := spawn(t, l, cmd, evloop.PipeStdout)
	out, result := outputOf(p.Stdout), closeErrorOf(p)
	run(t, l)
	if wantErr(t, *result, exec.ErrWaitDelay); out.String() != "hello\n" {
		t.Errorf("got %q", out)
	}
}

func TestShutdownWaitsForAChild(t *testing.T) {
	l := newLoop(t, nil)
	p := spawn(t, l, tool("cat"), evloop.PipeStdin)
	result := closeErrorOf(p)
	l.OnShutdown(func() { l.AfterFunc(10*time.Millisecond, func() { must(t, p.Stdin.Close()) }) })
	l.Shutdown(patience)
	run(t, l)
	must(t, *result)
}

func TestConnectionPipedToAChildAndBackGetsAllItsOutput(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	p := spawn(t, l, shell("echo hello"), evloop.PipeStdin|evloop.PipeStdout)
	s.PipeTo(t.Context(), p.Stdin, nil)
	p.Stdout.PipeTo(t.Context(), s, nil)
	p.Stdout.Pause() // as a slow peer would
	p.OnExit(func(*os.ProcessState) { l.Immediate(p.Stdout.Resume) })
	closed := reportClose(p)
	beside(t, l, receivesAll(peer, "hello\n"))
	must(t, closed.wait(t, l))
}

func TestSpawnRefusesAStreamAsACommandsReaderOrWriter(t *testing.T) {
	l := newLoop(t, nil)
	s, _ := overTCP(t, l)
	in, out, errOut := tool("true"), tool("true"), tool("true")
	in.Stdin, out.Stdout, errOut.Stderr = s.Conn(), s, s
	for _, cmd := range []*exec.Cmd{in, out, errOut} {
		_, err := l.Spawn(cmd, 0)
		wantMention(t, err, "PipeTo")
	}
}

func TestProcessErrorThatNoCallbackGetsIsLogged(t *testing.T) {
	for name, c := range map[string]struct {
		use  func(*evloop.Process)
		want string
	}{
		"status":      {func(p *evloop.Process) { put(t, p.Stdin, "3\n") }, "exit status 3"},
		"cut input":   {func(p *evloop.Process) { p.Stdin.SetIdleTimeout(time.Millisecond) }, "cut short"},
		"success":     {func(p *evloop.Process) { put(t, p.Stdin, "0\n") }, ""},
		"killed":      {func(p *evloop.Process) { must(t, p.Kill(syscall.SIGKILL)) }, ""},
		"closed":      {func(p *evloop.Process) { must(t, p.Close()) }, ""},
		"with OnExit": {func(p *evloop.Process) { p.OnExit(func(*os.ProcessState) {}); put(t, p.Stdin, "3\n") }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			logger, logged := textLogger()
			l := newLoop(t, &evloop.Options{Logger: logger})
			c.use(spawn(t, l, shell("read status; exit ${status:-0}"), evloop.PipeStdin))
			run(t, l)
			if got := logged.String(); !strings.Contains(got, c.want) || c.want == "" && got != "" {
				t.Errorf("logged %q, want %q", got, c.want)
			}
		})
	}
}

func TestProcessAndChannelRefuseAnotherGoroutine(t *testing.T) {
	if !goid.Fast {
		t.Skip("goroutines are slow to tell apart on this architecture")
	}
	l := newLoop(t, nil)
	p := fork(t, l, tool("sleep", "60"))
	defer runInBackground(t, l)()
	must(t, l.Call(t.Context(), nop))
	for name, call := range map[string]func(){
		"Loop.Spawn":     func() { _, _ = l.Spawn(tool("true"), 0) },
		"Loop.Fork":      func() { _, _ = l.Fork(tool("true"), 0) },
		"Loop.ParentIPC": func() { _, _ = l.ParentIPC() },
		"Loop.Notify":    func() { _, _ = l.Notify(func(os.Signal) {}, os.Interrupt) },
		"Process.State":  func() { p.State() },
		"Process.OnExit": func() { p.OnExit(func(*os.ProcessState) {}) },
		"Process.Kill":   func() { _ = p.Kill(0) },
		"Process.Close":  func() { _ = p.Close() },
		"IPC.OnMessage":  func() { messagesOf(p.IPC) },
		"IPC.Send":       func() { _ = p.IPC.Send(1) },
		"IPC.Flush":      func() { p.IPC.Flush(nil) },
		"IPC.Close":      func() { _ = p.IPC.Close() },
	} {
		wantMention(t, panicOf(call), name, "Post")
	}
	if p.Pid() <= 0 {
		t.Errorf("Pid gave %d", p.Pid())
	}
}
