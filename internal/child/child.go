// Package child starts a command with pipes to it, signals it and reaps it. Unlike
// package exec it tells of the exit apart from the end of the output, and its copying
// can be stopped.
package child

import (
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/sys"
)

// Child is a command that has started. One goroutine owns it; only Wait may be called
// from another.
type Child struct {
	cmd           *exec.Cmd
	copiers       []*copier
	exit          int // see OpenExitDescriptor
	releaseThread func()
	signalled     atomic.Bool

	mu         sync.Mutex // keeps a signal from overlapping with reaping
	exited     bool
	group      *group // nil if the child made none, and once it is found empty
	groupCheck *time.Timer
	groupEnded func()
}

// Start starts cmd, and returns the parent's end of each pipe asked for, which the
// caller then owns. A failure leaves cmd as it was, and nothing to close.
func Start(cmd *exec.Cmd, pipes Pipes) (*Child, []End, error) {
	if err := check(cmd, pipes); err != nil {
		return nil, nil, err
	}
	var w wiring
	c := &Child{cmd: cmd}
	original := *cmd
	if cmd.Cancel != nil {
		cmd.Cancel = func() error {
			c.signalled.Store(true)
			return original.Cancel()
		}
	}
	err := w.connect(cmd, pipes)
	if err == nil {
		c.releaseThread, err = startCommand(cmd)
	}
	w.closeChildEnds()
	if err != nil {
		w.closeParentEnds()
		*cmd = original
		return nil, nil, err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = original.Stdin, original.Stdout, original.Stderr
	cmd.Env, cmd.ExtraFiles, cmd.SysProcAttr = original.Env, original.ExtraFiles, original.SysProcAttr
	c.group, c.copiers = groupOf(cmd), w.copiers
	return c, w.parentEnds, nil
}

// Pid returns the child's process id.
func (c *Child) Pid() int { return c.cmd.Process.Pid }

// WaitDelay returns how long the command allows its output to outlast it, or 0 for no limit.
func (c *Child) WaitDelay() time.Duration { return c.cmd.WaitDelay }

// Wait blocks until the child has exited, and reaps it.
func (c *Child) Wait() (*os.ProcessState, error) {
	if !sys.AwaitExit(c.Pid()) {
		return c.collect()
	}
	return c.Reap()
}

// ReapMayBlock reports whether Reap has to wait for a cmd.Cancel, if one is running.
func (c *Child) ReapMayBlock() bool { return c.cmd.Cancel != nil }

// Reap collects a child that has exited, with the result of [exec.Cmd.Wait]. Only from
// here on can its pid be reused.
func (c *Child) Reap() (*os.ProcessState, error) {
	c.mu.Lock()
	c.exited = true
	if c.group != nil {
		c.group.pin(c.cmd.Process)
	}
	c.mu.Unlock()
	return c.collect()
}

// collect waits for the child, if need be, and reaps it.
func (c *Child) collect() (*os.ProcessState, error) {
	err := c.cmd.Wait()
	c.releaseThread()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.exited = true
	if c.group != nil {
		c.group.orphaned = true
		c.checkGroup(0)
	}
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

// LimitReads ends the copying from cmd.Stdin as soon as that has nothing to give.
func (c *Child) LimitReads() {
	for _, copier := range c.copiers {
		copier.limitReads()
	}
}

// StopCopying closes the copiers' pipes, and reports whether that cut anything short.
func (c *Child) StopCopying() (cut bool) {
	for _, copier := range c.copiers {
		stopped := copier.stop()
		cut = cut || stopped
	}
	return cut
}

// AbandonCopying makes stopped copiers report soon, even from a Read or Write that is stuck.
func (c *Child) AbandonCopying() {
	for _, copier := range c.copiers {
		copier.abandon()
	}
}
