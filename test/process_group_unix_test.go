//go:build unix

package test_test

import (
	"bufio"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// member is a process in a child's group, seen through two pipes that it alone holds.
type member struct {
	says    *bufio.Reader
	release *os.File
}

// orphanedGroup returns a child that has exited, and left in its group a member that runs
// setup and then waits to be released.
func orphanedGroup(t *testing.T, l *evloop.Loop, pipes evloop.Pipes, setup string) (*evloop.Process, member) {
	says, saysEnd, err := os.Pipe()
	must(t, err)
	waitEnd, release, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { _, _ = says.Close(), release.Close() })
	must(t, says.SetReadDeadline(time.Now().Add(patience)))
	cmd := shell("(" + setup + "; echo ready >&3; read x <&4) &")
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{saysEnd, waitEnd}, &syscall.SysProcAttr{Setpgid: true}
	p := spawn(t, l, cmd, pipes)
	must(t, saysEnd.Close())
	must(t, waitEnd.Close())
	if p.Stdout != nil {
		outputOf(p.Stdout)
	} else {
		must(t, reportClose(p).wait(t, l))
	}
	tickUntil(t, l, func() bool { return p.State() != nil })
	m := member{bufio.NewReader(says), release}
	_, err = m.says.ReadString('\n')
	must(t, err)
	return p, m
}

// wantEnd waits until the member has gone.
func (m member) wantEnd(t *testing.T, lastWords string) {
	t.Helper()
	if got, err := io.ReadAll(m.says); string(got) != lastWords || err != nil {
		t.Errorf("the group's member ended with %q, %v; want %q", got, err, lastWords)
	}
}

func TestStoppingReachesAGroupWhoseLeaderHasExited(t *testing.T) {
	for state, pipes := range map[string]evloop.Pipes{"open": evloop.PipeStdout, "closed": 0} {
		for how, stop := range map[string]func(*evloop.Loop, *evloop.Process) error{
			"Kill":       func(_ *evloop.Loop, p *evloop.Process) error { return p.Kill(syscall.SIGKILL) },
			"Close":      func(_ *evloop.Loop, p *evloop.Process) error { return p.Close() },
			"Loop.Close": func(l *evloop.Loop, _ *evloop.Process) error { return l.Close() },
		} {
			t.Run(state+"/"+how, func(t *testing.T) {
				l := newLoop(t, nil)
				p, m := orphanedGroup(t, l, pipes, "trap '' TERM")
				must(t, p.Kill(syscall.SIGTERM))
				if err := stop(l, p); how == "Close" && state == "closed" {
					wantErr(t, err, evloop.ErrClosed)
				} else {
					must(t, err)
				}
				m.wantEnd(t, "")
			})
		}
	}
}

func TestOrphanedGroupDoesNotKeepTheLoopAlive(t *testing.T) {
	l := newLoop(t, nil)
	p, _ := orphanedGroup(t, l, 0, "true")
	run(t, l)
	must(t, p.Kill(0))
	must(t, l.Close())
	wantErr(t, p.Kill(0), os.ErrProcessDone)
}

func TestShutdownWaitsForAGroupThatWasAskedToStop(t *testing.T) {
	l := newLoop(t, nil)
	p, m := orphanedGroup(t, l, 0, "trap 'sleep 0.05; echo cleaned up >&3; exit' TERM")
	l.OnShutdown(func() { must(t, p.Kill(syscall.SIGTERM)) })
	l.Shutdown(patience)
	run(t, l)
	m.wantEnd(t, "cleaned up\n")
	wantErr(t, p.Kill(0), os.ErrProcessDone)
}

func TestGroupThatEndsWithItsLeaderLeavesNothing(t *testing.T) {
	l := newLoop(t, nil)
	cmd := tool("true")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	before := testos.OpenDescriptors(t)
	p := spawn(t, l, cmd, 0)
	run(t, l)
	if n, handles := testos.OpenDescriptors(t)-before, l.Stats().Handles; n > 0 || len(handles) > 0 {
		t.Errorf("%d descriptors and the handles %v are left", n, handles)
	}
	wantErr(t, p.Kill(syscall.SIGTERM), os.ErrProcessDone)
}
