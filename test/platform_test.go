package test_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// These tests need no shell, and so also run on Windows.

func TestWhatASystemLacksIsUnsupported(t *testing.T) {
	notify := func(sig os.Signal) func(*evloop.Loop) error {
		return func(l *evloop.Loop) error {
			_, err := l.Notify(func(os.Signal) {}, sig)
			return err
		}
	}
	for name, c := range map[string]struct {
		lacks bool
		try   func(*evloop.Loop) error
	}{
		"Watch": {testos.Portable, func(l *evloop.Loop) error {
			_, err := l.Watch(-1, evloop.Readable, func(evloop.Events) {})
			return err
		}},
		"catching SIGINT":  {testos.Wasm, notify(os.Interrupt)},
		"catching SIGQUIT": {!testos.Unix, notify(syscall.SIGQUIT)},
		"Spawn": {testos.Wasm, func(l *evloop.Loop) error {
			_, err := l.Spawn(tool("true"), 0)
			return err
		}},
		"sending SIGTERM": {!testos.Unix, func(l *evloop.Loop) error {
			p, err := l.Spawn(tool("sleep", "60"), 0)
			if err != nil {
				return err
			}
			return p.Kill(syscall.SIGTERM)
		}},
		"Listener.File": {!testos.Unix, func(l *evloop.Loop) error {
			ln, err := l.Listen("tcp", anyLoopbackPort, echoStream)
			if err != nil {
				return err
			}
			f, err := ln.File()
			if err != nil {
				return err
			}
			return f.Close()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			if err := c.try(newLoop(t, nil)); errors.Is(err, errors.ErrUnsupported) != c.lacks {
				t.Errorf("got error %v", err)
			}
		})
	}
}

func TestNetworkErrorsMatchTheSameTargetsEverywhere(t *testing.T) {
	testos.NeedSockets(t)
	l := newLoop(t, nil)
	ln, err := l.Listen("tcp", anyLoopbackPort, echoStream)
	must(t, err)
	_, err = l.Listen("tcp", ln.Addr().String(), echoStream)
	wantErr(t, err, syscall.EADDRINUSE)
	_, err = l.ListenUDP("udp", listenUDP(t, l).LocalAddr().String())
	wantErr(t, err, syscall.EADDRINUSE)

	closed := reportClose(ln)
	must(t, errors.Join(ln.Close(), closed.wait(t, l)))
	var r dialReport
	l.Dial(t.Context(), "tcp", ln.Addr().String(), r.done)
	wantErr(t, r.wait(t, l), syscall.ECONNREFUSED)
}

func TestKilledChildIsReapedAndThenDone(t *testing.T) {
	l := newLoop(t, nil)
	p := spawn(t, l, tool("sleep", "60"), allPipes)
	result := closeErrorOf(p)
	must(t, errors.Join(p.Kill(0), p.Kill(syscall.SIGKILL)))
	run(t, l)
	if _, ok := errors.AsType[*exec.ExitError](*result); !ok {
		t.Errorf("OnClose got %v", *result)
	}
	wantKilledBy(t, p, syscall.SIGKILL)
	wantErr(t, p.Kill(syscall.SIGKILL), os.ErrProcessDone)
}

func TestLoopCloseEndsAChildWithEveryKindOfPipe(t *testing.T) {
	l := newLoop(t, nil)
	cmd := tool("sleep", "60")
	cmd.Stderr = new(bytes.Buffer)
	needProgram(t, cmd)
	p, err := l.Fork(cmd, evloop.PipeStdin|evloop.PipeStdout)
	must(t, err)
	ends := []*error{closeErrorOf(p), closeErrorOf(p.Stdin), closeErrorOf(p.Stdout), closeErrorOf(p.IPC)}
	put(t, p.Stdin, noise()[:1<<20])
	must(t, l.RunNoWait())
	wantMention(t, l.Close(), "dropped")
	for _, err := range ends {
		wantErr(t, *err, evloop.ErrClosed)
	}
	wantKilledBy(t, p, syscall.SIGKILL)
}

func TestChildsOutputThatNobodyReadIsWholeAfterItsExit(t *testing.T) {
	l := newLoop(t, nil)
	for _, size := range []int{0, 1, 60_000} {
		cmd := tool("cat")
		cmd.Stdin = bytes.NewReader(noise()[:size])
		p := spawn(t, l, cmd, evloop.PipeStdout)
		closeErrorOf(p.Stdout)
		must(t, reportClose(p).wait(t, l))
		l.Async(t.Context(), func(*evloop.Task) error {
			return receivesAll(p.Stdout.Conn(), noise()[:size])()
		}, func(err error) { must(t, err) })
		run(t, l)
	}
}

func TestChildsOwnLoopServesItsStandardStreams(t *testing.T) {
	l := newLoop(t, nil)
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), toolVar+"=loop", "GORACE=atexit_sleep_ms=0")
	p := spawn(t, l, cmd, evloop.PipeStdin|evloop.PipeStdout)
	out, result := outputOf(p.Stdout), closeErrorOf(p)
	put(t, p.Stdin, noise()[:1<<20])
	must(t, p.Stdin.Close())
	run(t, l)
	must(t, errors.Join(*result, receivesAll(out, noise()[:1<<20])()))
}
