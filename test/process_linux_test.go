package test_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

func TestPdeathsigIgnoresTheEndOfTheSpawningThread(t *testing.T) {
	l := newLoop(t, nil)
	cmd := exec.Command("cat")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	var p *evloop.Process
	var err error
	thread := onThreadThatEnds(func() { p, err = l.Spawn(cmd, evloop.PipeStdin) })
	must(t, err)
	l.Every(time.Millisecond, nop).Unref()
	tickUntil(t, l, func() bool { return syscall.Tgkill(os.Getpid(), thread, 0) != nil })
	must(t, p.Stdin.Close())
	must(t, reportClose(p).wait(t, l))
}

// onThreadThatEnds calls fn on a thread that Go then ends, and returns the thread's id.
func onThreadThatEnds(fn func()) int {
	thread := make(chan int)
	go func() {
		runtime.LockOSThread()
		if syscall.Gettid() == os.Getpid() { // the main thread cannot end
			defer runtime.UnlockOSThread()
			thread <- onThreadThatEnds(fn)
			return
		}
		fn()
		thread <- syscall.Gettid()
	}()
	return <-thread
}

const parentRoleVar = "EVLOOP_TEST_PARENT_ROLE"

// With parentRoleVar set, the test binary starts a child that ends with its standard input.
func init() {
	role := os.Getenv(parentRoleVar)
	if role == "" {
		return
	}
	l, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	cmd := exec.Command("cat")
	cmd.Stdin = os.Stdin
	if role == "exits" {
		cmd.Stdout, cmd.SysProcAttr = os.Stdout, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	}
	p, err := l.Spawn(cmd, 0)
	if err != nil {
		log.Fatal(err)
	}
	if role == "loses its rights" {
		const nobody = 65534
		p.OnClose(func(err error) { fmt.Print(errors.Is(err, evloop.ErrClosed), errors.Is(err, syscall.EPERM)) })
		if err := errors.Join(syscall.Setuid(nobody), l.Close()); err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(0)
}

// runParent returns what the parent printed, once nothing holds its output open.
func runParent(t *testing.T, role string) string {
	input, neverWritten, err := os.Pipe()
	must(t, err)
	defer input.Close()
	defer neverWritten.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0])
	cmd.Env = append(os.Environ(), parentRoleVar+"="+role, "GORACE=atexit_sleep_ms=0")
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = input, os.Stderr, patience
	out, err := cmd.Output()
	must(t, err)
	return string(out)
}

func TestPdeathsigComesWhenTheProcessEnds(t *testing.T) {
	if out := runParent(t, "exits"); out != "" {
		t.Errorf("the parent printed %q", out)
	}
}

func TestCloseDoesNotWaitForAChildThatItCannotKill(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can give up the right to kill its child")
	}
	if out := runParent(t, "loses its rights"); out != "true true" {
		t.Errorf("the close error matches ErrClosed and EPERM: %s", out)
	}
}
