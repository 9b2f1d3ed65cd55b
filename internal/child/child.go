// Package child starts a command with pipes to it, signals it and reaps it. Unlike
// package exec it tells of the exit apart from the end of the output, and its copying
// can be stopped.
package child

import (
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// Child is a command that has started. One goroutine owns it; only Wait may be called
// from another.
type Child struct {
	cmd        *exec.Cmd
	leadsGroup bool
	copiers    []*copier
	exit       exitDescriptor

	mu     sync.Mutex // keeps a signal from overlapping with reaping
	exited bool
}

// Start starts cmd, and returns the parent's end of each pipe asked for, which the
// caller then owns. A failure leaves cmd as it was, and nothing to close.
func Start(cmd *exec.Cmd, pipes Pipes) (*Child, []End, error) {
	if err := check(cmd, pipes); err != nil {
		return nil, nil, err
	}
	var w wiring
	original := *cmd
	err := w.connect(cmd, pipes)
	if err == nil {
		err = cmd.Start()
	}
	w.closeChildEnds()
	if err != nil {
		w.closeParentEnds()
		*cmd = original
		return nil, nil, err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = original.Stdin, original.Stdout, original.Stderr
	cmd.Env, cmd.ExtraFiles = original.Env, original.ExtraFiles
	return &Child{cmd: cmd, leadsGroup: leadsGroup(cmd), copiers: w.copiers}, w.parentEnds, nil
}

// Pid returns the child's process id.
func (c *Child) Pid() int { return c.cmd.Process.Pid }

// WaitDelay returns how long the command allows its output to outlast it, or 0 for no limit.
func (c *Child) WaitDelay() time.Duration { return c.cmd.WaitDelay }

// Signal sends sig to the child, or to the group that it leads. Once the child has
// exited it returns [os.ErrProcessDone].
func (c *Child) Signal(sig syscall.Signal) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.exited {
		return os.ErrProcessDone
	}
	if c.leadsGroup {
		reached := signalWithGroup(c.Pid(), sig)
		if reached {
			return nil
		}
	}
	return c.cmd.Process.Signal(sig)
}

// Wait blocks until the child has exited, and reaps it.
func (c *Child) Wait() (*os.ProcessState, error) {
	awaitExit(c.Pid())
	return c.Reap()
}

// ReapMayBlock reports whether Reap has to wait for a cmd.Cancel, if one is running.
func (c *Child) ReapMayBlock() bool { return c.cmd.Cancel != nil }

// Reap collects a child that has exited, with the result of [exec.Cmd.Wait]. Only from
// here on can its pid be reused.
func (c *Child) Reap() (*os.ProcessState, error) {
	c.mu.Lock()
	c.exited = true
	c.mu.Unlock()
	err := c.cmd.Wait()
	return c.cmd.ProcessState, err
}

// StartCopying serves the command's readers and writers that are not files. It returns
// how many times done will be called, each time from another goroutine.
func (c *Child) StartCopying(done func(error)) int {
	for _, copier := range c.copiers {
		copier.start(done)
	}
	return len(c.copiers)
}

// StopInput makes the copying from cmd.Stdin end soon.
func (c *Child) StopInput() {
	for _, copier := range c.copiers {
		if copier.isInput {
			copier.stop()
		}
	}
}

// StopCopying makes all copying end soon, and reports whether that cut output short.
func (c *Child) StopCopying() (cut bool) {
	for _, copier := range c.copiers {
		stopped := copier.stop()
		cut = cut || stopped && !copier.isInput
	}
	return cut
}
