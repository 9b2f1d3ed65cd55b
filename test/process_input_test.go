package test_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func TestChildWhoseInputWasCutDoesNotSucceed(t *testing.T) {
	for name, c := range map[string]struct {
		cut  func(*testing.T, *evloop.Loop, *evloop.Stream)
		want error
	}{
		"Abort": {func(_ *testing.T, _ *evloop.Loop, in *evloop.Stream) { in.Abort() }, evloop.ErrClosed},
		"idle timeout": {func(_ *testing.T, _ *evloop.Loop, in *evloop.Stream) {
			in.SetIdleTimeout(time.Millisecond)
		}, os.ErrDeadlineExceeded},
		"backlog limit": {func(_ *testing.T, _ *evloop.Loop, in *evloop.Stream) {
			for err := error(nil); err == nil; {
				_, err = in.Write(make([]byte, 2<<20))
			}
		}, evloop.ErrBufferFull},
		"source reset": {func(t *testing.T, l *evloop.Loop, in *evloop.Stream) {
			s, peer := overTCP(t, l)
			s.PipeTo(t.Context(), in, func(int64, error) {})
			resetPeer(t, peer)
		}, syscall.ECONNRESET},
		"pipe cancelled": {func(t *testing.T, l *evloop.Loop, in *evloop.Stream) {
			s, _ := overTCP(t, l)
			ctx, cancel := context.WithCancel(t.Context())
			s.PipeTo(ctx, in, nil)
			cancel()
		}, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, &evloop.Options{MaxBacklog: 1 << 20, MaxLoopBacklog: 4 << 20})
			p := spawn(t, l, tool("cat"), evloop.PipeStdin)
			closeErrorOf(p.Stdin)
			result := closeErrorOf(p)
			c.cut(t, l, p.Stdin)
			run(t, l)
			if wantErr(t, *result, c.want); !p.State().Success() {
				t.Errorf("the child ended with %v", p.State())
			}
		})
	}
}

func TestChildsOwnFailureOutranksItsCutInput(t *testing.T) {
	l := newLoop(t, nil)
	p := spawn(t, l, shell("cat; exit 3"), evloop.PipeStdin)
	p.Stdin.Abort()
	if _, ok := errors.AsType[*exec.ExitError](reportClose(p).wait(t, l)); !ok {
		t.Error("the exit status was hidden")
	}
}

func TestCloseTimeoutSparesABusyChild(t *testing.T) {
	testos.NeedUnix(t, "a Unix shell")
	const size = 1 << 20
	for _, via := range []string{"0", "3"} {
		t.Run("descriptor "+via, func(t *testing.T) {
			l := newLoop(t, &evloop.Options{CloseTimeout: time.Millisecond})
			p, err := l.Fork(shell("sleep 0.1; wc -c <&"+via), evloop.PipeStdin|evloop.PipeStdout)
			must(t, err)
			out, result := outputOf(p.Stdout), closeErrorOf(p)
			if via == "0" {
				put(t, p.Stdin, make([]byte, size))
				must(t, p.Stdin.Close())
			} else {
				must(t, errors.Join(p.IPC.Send(strings.Repeat("x", size-len("''\n"))), p.IPC.Close()))
			}
			run(t, l)
			if must(t, *result); strings.TrimSpace(out.String()) != "1048576" {
				t.Errorf("the child counted %q", out)
			}
		})
	}
}

func TestInputReachesAGrandchildAfterTheChildHasExited(t *testing.T) {
	input := make([]byte, 1<<20)
	for name, pipes := range map[string]evloop.Pipes{"stream": evloop.PipeStdin, "reader": 0} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			testos.NeedProcesses(t)
			gate, open, err := os.Pipe()
			must(t, err)
			defer gate.Close()
			cmd := shell("exec 4<&0; (read x <&3; wc -c <&4) &")
			cmd.ExtraFiles = []*os.File{gate}
			if pipes == 0 {
				cmd.Stdin = bytes.NewReader(input)
			}
			p := spawn(t, l, cmd, pipes|evloop.PipeStdout)
			if pipes != 0 {
				put(t, p.Stdin, input)
			}
			p.OnExit(func(*os.ProcessState) { l.Immediate(func() { must(t, open.Close()) }) })
			out, result := outputOf(p.Stdout), closeErrorOf(p)
			run(t, l)
			if must(t, *result); strings.TrimSpace(out.String()) != "1048576" {
				t.Errorf("the grandchild counted %q", out)
			}
		})
	}
}

func TestWaitDelayEndsInputThatAGrandchildHolds(t *testing.T) {
	l := newLoop(t, nil)
	cmd := heldOpen(t, "exit 0")
	cmd.Args[2] = "exec 4<&0; " + cmd.Args[2]
	cmd.WaitDelay = 10 * time.Millisecond
	p := spawn(t, l, cmd, evloop.PipeStdin)
	put(t, p.Stdin, make([]byte, 1<<20))
	input := closeErrorOf(p.Stdin)
	wantErr(t, reportClose(p).wait(t, l), exec.ErrWaitDelay)
	wantErr(t, *input, exec.ErrWaitDelay)
}

func TestReadersOwnBrokenPipeIsAnError(t *testing.T) {
	l := newLoop(t, nil)
	cmd := tool("cat")
	cmd.Stdin = iotest.ErrReader(syscall.EPIPE)
	wantErr(t, reportClose(spawn(t, l, cmd, 0)).wait(t, l), syscall.EPIPE)
}

func TestChildThatClosesItsInputStillAnswers(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		testos.NeedProcesses(t)
		gate, open, err := os.Pipe()
		must(t, err)
		defer gate.Close()
		cmd := shell("read first; exec <&-; echo enough; read x <&3; echo got $first")
		cmd.ExtraFiles = []*os.File{gate}
		p := spawn(t, l, cmd, evloop.PipeStdin|evloop.PipeStdout)
		s.PipeTo(t.Context(), p.Stdin, func(_ int64, err error) {
			wantErr(t, err, syscall.EPIPE)
			must(t, open.Close())
		})
		p.Stdout.PipeTo(t.Context(), s, func(_ int64, err error) { must(t, err) })
		closed := reportClose(p)
		beside(t, l, func() error {
			replies := bufio.NewReader(peer)
			_, first := io.WriteString(peer, "one\n")
			_, second := replies.ReadString('\n')
			_, third := io.WriteString(peer, "two\n")
			return errors.Join(first, second, third, receivesAll(replies, "got one\n")())
		})
		must(t, closed.wait(t, l))
	})
}

func TestPipelineEndsWhenItsLastCommandStopsReading(t *testing.T) {
	l := newLoop(t, nil)
	first := spawn(t, l, exec.Command("yes"), evloop.PipeStdout)
	last := spawn(t, l, exec.Command("head", "-n", "2"), evloop.PipeStdin|evloop.PipeStdout)
	first.Stdout.PipeTo(t.Context(), last.Stdin, func(int64, error) {})
	closeErrorOf(first)
	closeErrorOf(last.Stdin)
	out, result := outputOf(last.Stdout), closeErrorOf(last)
	run(t, l)
	if must(t, *result); out.String() != "y\ny\n" {
		t.Errorf("got %q", out)
	}
	wantKilledBy(t, first, testos.SignalNamed(t, "SIGPIPE"))
}
