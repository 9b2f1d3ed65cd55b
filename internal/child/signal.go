package child

import (
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/backoff"
)

// The times between two looks at a group that has outlived its leader. Where no pidfd
// names it, its number can go to another group once it is empty.
const firstCheckGap, longestCheckGap = 2 * time.Millisecond, 100 * time.Millisecond

// Signal sends sig to the child, and to the group that it made, even after its exit.
// With neither left it returns [os.ErrProcessDone].
func (c *Child) Signal(sig syscall.Signal) error {
	if sig != 0 {
		c.signalled.Store(true)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.signalGroup(sig)
	if c.exited || err == nil && c.group.hasLeader() {
		return err
	}
	return signalProcess(c.cmd.Process, sig)
}

// WasSignalled reports whether Signal was used, or the command's context has ended.
func (c *Child) WasSignalled() bool { return c.signalled.Load() }

// Kill kills the child and its group, and forgets the group. The result is the child's
// alone: nil, [os.ErrProcessDone], or why it cannot be killed.
func (c *Child) Kill() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.signalGroup(syscall.SIGKILL) // nothing waits for the other members
	c.forgetGroup()
	if c.exited {
		return os.ErrProcessDone
	}
	return signalProcess(c.cmd.Process, syscall.SIGKILL)
}

// WatchGroup reports whether the reaped child's group still has members. If so it calls
// ended once, from any goroutine, when they have gone or after Kill. That function must
// not call the child's methods.
func (c *Child) WatchGroup(ended func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.group == nil {
		return false
	}
	c.groupEnded = ended
	return true
}

// checkGroup looks for members now, and again until there are none. No event tells of that.
func (c *Child) checkGroup(lastGap time.Duration) {
	_ = c.signalGroup(0) // it forgets an empty group
	if c.group == nil {
		return
	}
	gap := backoff.Next(lastGap, firstCheckGap, longestCheckGap)
	c.groupCheck = time.AfterFunc(gap, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.checkGroup(gap)
	})
}

func (c *Child) signalGroup(sig syscall.Signal) error {
	if c.group == nil {
		return os.ErrProcessDone
	}
	err := c.group.signal(sig)
	if c.exited && errors.Is(err, os.ErrProcessDone) {
		c.forgetGroup()
	}
	return err
}

func (c *Child) forgetGroup() {
	if c.group == nil {
		return
	}
	c.group.close()
	c.group = nil
	if c.groupCheck != nil {
		c.groupCheck.Stop()
	}
	if c.groupEnded != nil {
		c.groupEnded()
	}
}
