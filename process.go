package evloop

import (
	"cmp"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// Process is a child process, from [Loop.Spawn] or [Loop.Fork]. It closes by itself
// once the child has exited and its output has ended, and is active until then.
//
// Its close callback is the last, after OnExit's and those of its streams. It gets
// what [exec.Cmd.Wait] would return: nil for status 0, and otherwise usually an
// [*exec.ExitError]. If closing the process or its loop cut the child or its output
// short, it gets [ErrClosed].
type Process struct {
	handle

	// The parent's ends of the pipes that were asked for; the others are nil.
	// They start unreferenced, since the process keeps the loop alive for them.
	Stdin, Stdout, Stderr *Stream
	// IPC is the channel to a child that Fork started, and otherwise nil.
	IPC *IPC

	cmd     *exec.Cmd
	group   bool // the child leads a process group
	pidfd   int  // -1 when a goroutine waits instead, or the child has exited
	copiers []*copier
	onExit  func(*os.ProcessState)
	state   *os.ProcessState
	parts   int     // what must still end: the child, and each stream, channel and copier
	ending  request // keeps the loop alive from abort until then
	delay   *Timer  // cmd.WaitDelay
	cause   error   // why the process was cut short
	err     error   // from waiting, or else from copying

	mu     sync.Mutex // keeps a signal from overlapping with reaping
	exited bool
}

// Pid returns the child's process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// State returns how the child ended, or nil if it has not.
func (p *Process) State() *os.ProcessState { return p.state }

// OnExit sets the function to call when the child has exited and been reaped. Output
// may still follow. The state is nil only if other code reaped the child.
func (p *Process) OnExit(fn func(*os.ProcessState)) {
	require(fn != nil, "OnExit", "callback")
	p.onExit = fn
}

// Kill sends sig to the child or, if its SysProcAttr made it the leader of a new
// process group or session, to that whole group. Once the child has exited it returns
// [os.ErrProcessDone], so it never hits another process that has the same id.
func (p *Process) Kill(sig syscall.Signal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.exited {
		return os.ErrProcessDone
	}
	if p.group && unix.Kill(-p.Pid(), sig) == nil {
		if group, err := unix.Getpgid(p.Pid()); err != nil || group == p.Pid() {
			return nil // otherwise the child has left its group
		}
	}
	return p.cmd.Process.Signal(sig)
}

// Close kills the child with SIGKILL if it is still running, and aborts its streams
// and channel. The child is reaped before the close callback runs. [Loop.Close] does
// the same. It returns [ErrClosed] the second time, or if the process has closed.
func (p *Process) Close() error {
	if p.closed || p.ending.group != nil {
		return ErrClosed
	}
	p.abort(ErrClosed)
	return nil
}

func (p *Process) abort(cause error) {
	if p.closed || p.ending.group != nil {
		return
	}
	p.loop.requests.begin((*processEnding)(p), p.site())
	p.setActive(false)
	if p.Kill(syscall.SIGKILL) != os.ErrProcessDone { //nolint:errorlint // never wrapped
		p.cause = cause
	}
	if p.pidfd >= 0 { // a closing loop does not poll
		p.closePidfd()
		go p.wait()
	}
	p.cutOutput(cause)
}

// processEnding is an aborted Process as a request.
type processEnding Process

func (e *processEnding) asRequest() *request { return &e.ending }
func (e *processEnding) cancel(error)        {}

func (p *Process) site() site { return site{"process", cmp.Or(funcPC(p.onExit), funcPC(p.onClose))} }

// unfinished makes a shutdown wait for the child and its output.
func (p *Process) unfinished() bool { return true }

// watchExit arranges for reaped to be called.
func (p *Process) watchExit() {
	p.parts++
	if fd, ok := sys.ExitDescriptor(p.cmd.Process); ok {
		p.pidfd = fd
		p.loop.claim(fd, p)
		if p.loop.setInterest(fd, Readable) == nil {
			return
		}
		p.closePidfd()
	}
	go p.wait()
}

func (p *Process) closePidfd() {
	p.loop.unclaim(p.pidfd)
	_ = unix.Close(p.pidfd) // it has no error to report
	p.pidfd = -1
}

func (p *Process) ready(Events) {
	p.closePidfd()
	if p.cmd.Cancel != nil {
		go p.wait() // cmd.Wait waits for a Cancel that is running
		return
	}
	p.reaped(p.reap())
}

// wait runs off the loop.
func (p *Process) wait() {
	sys.AwaitExit(p.Pid())
	err := p.reap()
	p.loop.enqueue(step(func() { p.reaped(err) }))
}

// reap collects a child that has exited. Only from here on can its pid be reused.
func (p *Process) reap() error {
	p.mu.Lock()
	p.exited = true
	p.mu.Unlock()
	return p.cmd.Wait()
}

func (p *Process) reaped(err error) {
	p.state, p.err = p.cmd.ProcessState, cmp.Or(err, p.err)
	defer p.windUp() // also when the callback's panic leaves the run
	if fn := p.onExit; fn != nil {
		p.loop.invoke(funcPC(fn), func() { fn(p.state) })
	}
}

// windUp ends what has no use without the child, and gives the rest cmd.WaitDelay.
func (p *Process) windUp() {
	// Closing a PipeTo's destination closes its source, where the output may still be going.
	if p.Stdin != nil && !p.Stdin.isPipeDestination() {
		p.closeStdin()
	}
	for _, s := range [...]*Stream{p.Stdout, p.Stderr} {
		if s != nil && s.isUnread() {
			s.closeWith(nil)
		}
	}
	if p.IPC != nil {
		p.IPC.peerExited()
	}
	for _, c := range p.copiers {
		if c.feeds {
			c.stop()
		}
	}
	if d := p.cmd.WaitDelay; d > 0 && p.parts > 1 {
		p.delay = p.loop.newInternalTimer(realTimeTimer, func() { p.cutOutput(exec.ErrWaitDelay) })
		p.delay.Reset(d)
	}
	p.partEnded()
}

func (p *Process) closeStdin() {
	if s := p.Stdin; s != nil {
		s.closeWith(nil)
		s.abort(os.NewSyscallError("write", unix.EPIPE)) // if bytes are left
	}
}

// cutOutput ends whatever still connects the parent to the child.
func (p *Process) cutOutput(cause error) {
	cut := false
	for _, s := range [...]*Stream{p.Stdin, p.Stdout, p.Stderr} {
		if s != nil && !s.isReleased() {
			cut = true
			s.abort(cause)
		}
	}
	if c := p.IPC; c != nil && !c.stream.isReleased() {
		cut = true
		c.abort(cause)
	}
	for _, c := range p.copiers {
		cut = c.stop() || cut
	}
	if cut && p.err == nil {
		p.cause = cmp.Or(p.cause, cause)
	}
}

func (p *Process) partEnded() {
	if p.parts--; p.parts == 1 {
		p.closeStdin() // if it is open, it is all that is left
	}
	if p.parts > 0 {
		return
	}
	if p.delay != nil {
		p.delay.Stop()
	}
	if p.ending.group != nil {
		p.loop.requests.end(&p.ending)
	}
	p.finish(cmp.Or(p.cause, p.err))
}
