package evloop

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"github.com/evloop/evloop/internal/child"
	"github.com/evloop/evloop/internal/transport"
)

// Process is a child process, from [Loop.Spawn] or [Loop.Fork]. It closes by itself
// once the child has exited and its output has ended, and is active until then.
//
// Its close callback is the last, after OnExit's and those of its streams. It gets
// what [exec.Cmd.Wait] would return: nil for status 0, and otherwise usually an
// [*exec.ExitError]. If closing the process or its loop cut the child or its output
// short, it gets [ErrClosed]. If Stdin was aborted, the child took a part of its input
// for the whole, so status 0 gives an error that wraps the stream's.
type Process struct {
	handle

	// The parent's ends of the pipes that were asked for; the others are nil.
	// They start unreferenced, since the process keeps the loop alive for them.
	Stdin, Stdout, Stderr *Stream
	// IPC is the channel to a child that Fork started, and otherwise nil.
	IPC *IPC

	child     *child.Child
	exitFD    int  // what the loop polls for the exit, or -1
	abandoned bool // it could not be killed, and is not waited for
	onExit    func(*os.ProcessState)
	state     *os.ProcessState
	parts     int       // what must still end: the child, and each stream, channel and copier
	aborting  keepAlive // from abort until they have
	delay     *Timer    // cmd.WaitDelay
	cause     error     // why the process was cut short
	err       error     // from waiting, or else from copying
}

// Pipes says which of a child's standard streams become a [Stream] in the parent.
type Pipes uint8

// The streams that can be piped. Combine them with |.
const (
	PipeStdin  = Pipes(child.Stdin)
	PipeStdout = Pipes(child.Stdout)
	PipeStderr = Pipes(child.Stderr)
)

// maxUnread is how much of a child's output is kept while it has no reader.
const maxUnread = 1 << 20

// Spawn starts cmd, and returns once the program is running. The standard streams
// named in pipes become the process's Stdin, Stdout and Stderr; the others, and all
// else in cmd, work as in package exec. The loop reaps the child, so do not call
// cmd.Wait, and ask for pipes here and not by cmd.StdoutPipe, which reaping closes.
// A failure leaves cmd as it was, and nothing to close.
//
// Give Stdout and Stderr a reader, or Pause them, before returning to the loop.
// Output without a reader never holds up the child. It is kept for a reader that comes
// before the rest of the process has ended, and for [Stream.Conn] even later. Past
// 1 MiB the stream is aborted with [ErrBufferFull].
func (l *Loop) Spawn(cmd *exec.Cmd, pipes Pipes) (*Process, error) {
	l.checkOwner("Loop.Spawn")
	require(cmd != nil, "Spawn", "command")
	return l.spawn(cmd, pipes, 0)
}

// Fork is [Loop.Spawn] with a channel for messages, the process's IPC, as made by
// Node's child_process.fork. A Go child opens its end with [Loop.ParentIPC], and a
// Node child has it as process.send. Its descriptor comes after cmd.ExtraFiles. On
// Windows only a Go child can use it.
func (l *Loop) Fork(cmd *exec.Cmd, pipes Pipes) (*Process, error) {
	l.checkOwner("Loop.Fork")
	require(cmd != nil, "Fork", "command")
	return l.spawn(cmd, pipes, child.Channel)
}

func (l *Loop) spawn(cmd *exec.Cmd, pipes Pipes, channel child.Pipes) (*Process, error) {
	switch {
	case !l.isOpen():
		return nil, ErrClosed
	case l.sim != nil:
		return nil, errSimulated("Spawn or Fork")
	case pipes&^(PipeStdin|PipeStdout|PipeStderr) != 0:
		return nil, fmt.Errorf("evloop: unknown pipes %#x", uint8(pipes))
	case needsLoop(cmd.Stdin) || needsLoop(cmd.Stdout) || needsLoop(cmd.Stderr):
		return nil, errors.New("evloop: a stream cannot be cmd.Stdin, Stdout or Stderr, which are used off the loop; ask for a pipe and use PipeTo")
	}
	started, ends, err := child.Start(cmd, child.Pipes(pipes)|channel)
	if err != nil {
		return nil, err
	}
	p := &Process{handle: l.newHandle(), child: started, exitFD: -1}
	for _, end := range ends {
		p.attach(end)
	}
	copiers := started.StartCopying(p.copierEnded)
	p.parts = 1 + len(ends) + copiers
	p.setActive(true)
	l.registry.add(p)
	p.watchExit()
	return p, nil
}

// needsLoop reports whether a copier's goroutine would race with the loop for it.
func needsLoop[T any](readerOrWriter T) bool {
	switch any(readerOrWriter).(type) {
	case *Stream, *taskConn:
		return true
	}
	return false
}

// Pid returns the child's process id.
func (p *Process) Pid() int { return p.child.Pid() }

// State returns how the child ended, or nil if it has not.
func (p *Process) State() *os.ProcessState {
	p.loop.checkOwner("Process.State")
	return p.state
}

// OnExit sets the function to call when the child has exited and been reaped. Output
// may still follow. The state is nil only if other code reaped the child.
func (p *Process) OnExit(fn func(*os.ProcessState)) {
	p.loop.checkOwner("Process.OnExit")
	require(fn != nil, "OnExit", "callback")
	p.onExit = fn
}

// Kill sends sig to the child or, if its SysProcAttr made it the leader of a new
// process group or session, to that whole group, also after the child has exited and
// the process has closed. With nobody left it returns [os.ErrProcessDone]. Windows can
// send only SIGKILL.
func (p *Process) Kill(sig syscall.Signal) error {
	p.loop.checkOwner("Process.Kill")
	return p.child.Signal(sig)
}

// Close kills the child and its group with SIGKILL, and aborts its streams and channel.
// The child is reaped before the close callback runs, unless it cannot be killed, which
// that callback then reports. [Loop.Close] does the same.
//
// It returns [ErrClosed] the second time, or if the process has closed; it still kills
// what is left of the group.
func (p *Process) Close() error {
	p.loop.checkOwner("Process.Close")
	if p.closed || p.aborting.inFlight() {
		_ = p.child.Kill() // the result is the child's, which has been dealt with
		return ErrClosed
	}
	p.abort(ErrClosed)
	return nil
}

func (p *Process) abort(cause error) {
	if p.closed || p.aborting.inFlight() {
		return
	}
	p.aborting.start(p, p.site())
	p.setActive(false)
	err := p.child.Kill()
	if p.exitFD >= 0 { // a closing loop does not poll
		p.stopPollingExit()
		go p.wait()
	}
	switch {
	case err == nil:
		p.cause = cause
	case !errors.Is(err, os.ErrProcessDone):
		p.cause = fmt.Errorf("%w, but the child could not be killed: %w", cause, err)
		p.abandoned = true
		defer p.partEnded()
	}
	p.abortPipes(cause)
	p.child.AbandonCopying()
}

func (p *Process) site() site { return site{"process", cmp.Or(funcPC(p.onExit), funcPC(p.onClose))} }

// unfinished makes a shutdown wait for the child and its output.
func (p *Process) unfinished() bool { return true }

// attach puts the parent's end of a pipe to work.
func (p *Process) attach(end child.End) {
	switch end.Pipe {
	case child.Stdin:
		p.Stdin = p.newPipe(end, transport.Writable)
	case child.Stdout:
		p.Stdout = p.newOutput(end)
	case child.Stderr:
		p.Stderr = p.newOutput(end)
	case child.Channel:
		p.IPC = p.loop.newIPC(end)
		p.IPC.ended = p.partEnded
	}
}

func (p *Process) newPipe(end child.End, direction transport.Events) *Stream {
	s := p.loop.newStream(transport.FromPipe(end.FD, direction), nil).bePatient(false)
	s.Unref()
	s.observe(p)
	return s
}

// newOutput returns a stream that keeps its input until the application reads it.
func (p *Process) newOutput(end child.End) *Stream {
	s := p.newPipe(end, transport.Readable)
	s.readByDefault(func(kept []byte) int {
		if len(kept) > min(maxUnread, p.loop.opts.MaxInput) {
			p.dropUnread(s)
		}
		return 0
	})
	return s
}

func (p *Process) dropUnread(s *Stream) {
	if !s.hasCloseCallback() {
		p.loop.logger().Warn("evloop: dropping a child's output, which has no reader")
	}
	s.abortAndDiscard(ErrBufferFull)
}

func (p *Process) streamChanged(_ *Stream, event streamEvent) {
	switch event {
	case streamClosed:
		p.partEnded()
	case streamEndHeld:
		p.closeIdlePipes()
	}
}

// copierEnded runs off the loop.
func (p *Process) copierEnded(err error) {
	p.loop.enqueue(step(func() {
		p.err = cmp.Or(p.err, err)
		p.partEnded()
	}))
}

// watchExit arranges for reaped to be called.
func (p *Process) watchExit() {
	fd, ok := p.child.OpenExitDescriptor()
	if !ok {
		go p.wait()
		return
	}
	p.exitFD = fd
	p.loop.claim(fd, p)
	if err := p.loop.setInterest(fd, Readable); err != nil {
		p.stopPollingExit()
		go p.wait()
	}
}

func (p *Process) stopPollingExit() {
	p.loop.unclaim(p.exitFD)
	p.child.CloseExitDescriptor()
	p.exitFD = -1
}

func (p *Process) ready(Events) {
	p.stopPollingExit()
	if p.child.ReapMayBlock() {
		go p.wait()
		return
	}
	p.reaped(p.child.Reap())
}

// wait runs off the loop.
func (p *Process) wait() {
	state, err := p.child.Wait()
	p.loop.enqueue(step(func() { p.reaped(state, err) }))
}

func (p *Process) reaped(state *os.ProcessState, err error) {
	if p.abandoned {
		return
	}
	p.state, p.err = state, cmp.Or(err, p.err, p.inputError())
	p.watchGroup()
	defer p.afterExit() // also when the callback's panic leaves the run
	if fn := p.onExit; fn != nil {
		p.loop.invoke(funcPC(fn), func() { fn(state) })
	}
}

// inputError returns why Stdin was cut, unless that was the child's own doing.
func (p *Process) inputError() error {
	if p.Stdin == nil || !p.Stdin.isReleased() {
		return nil
	}
	err := p.Stdin.closeError()
	_, fromSocket := errors.AsType[*net.OpError](err) // the source of a PipeTo
	if err == nil || errors.Is(err, syscall.EPIPE) && !fromSocket {
		return nil
	}
	return fmt.Errorf("evloop: the child's input was cut short: %w", err)
}

// afterExit ends what has no use without the child, and gives the rest cmd.WaitDelay.
func (p *Process) afterExit() {
	// Closing a PipeTo's destination closes its source, where the output may still be going.
	if p.Stdin != nil && !p.Stdin.isPipeDestination() {
		p.Stdin.closeWith(nil) // what is left goes to a grandchild, or fails with EPIPE
	}
	if p.IPC != nil {
		p.IPC.peerExited()
	}
	p.child.LimitReads()
	if d := p.child.WaitDelay(); d > 0 && p.parts > 1 {
		p.delay = p.loop.newInternalTimer(realTimeTimer, func() { p.abortPipes(exec.ErrWaitDelay) })
		p.delay.Reset(d)
	}
	p.partEnded()
}

// closeIdlePipes closes Stdin and the outputs that have no reader, once they are all that
// is left. Until then a reader may come, as when a task reads one output after the other.
func (p *Process) closeIdlePipes() {
	idle := make([]*Stream, 0, 3)
	for _, s := range [...]*Stream{p.Stdin, p.Stdout, p.Stderr} {
		if s != nil && !s.isReleased() && (s == p.Stdin || s.isUnread()) {
			idle = append(idle, s)
		}
	}
	if len(idle) < p.parts {
		return
	}
	for _, s := range idle {
		if s == p.Stdin {
			s.closeWith(nil)
		} else {
			s.closeUnread()
		}
	}
}

// abortPipes ends whatever still connects the parent to the child.
func (p *Process) abortPipes(cause error) {
	cut := p.child.StopCopying()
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
	if cut && p.err == nil {
		p.cause = cmp.Or(p.cause, cause)
	}
}

func (p *Process) partEnded() {
	p.parts--
	if p.parts > 0 {
		p.closeIdlePipes()
		return
	}
	if p.delay != nil {
		p.delay.Stop()
	}
	p.aborting.stop()
	err := cmp.Or(p.cause, p.err)
	p.logUnclaimed(err)
	p.finish(err)
}

// logUnclaimed logs the process's error, unless the application hears of it or asked for it.
func (p *Process) logUnclaimed(err error) {
	_, isStatus := errors.AsType[*exec.ExitError](err)
	switch {
	case p.onClose != nil:
	case p.abandoned:
		p.loop.logFailure(p.site(), err)
	case isStatus && (p.onExit != nil || p.child.WasSignalled()):
	default:
		p.loop.logUnclaimed(p.site(), err)
	}
}

// processGroup stands for the group of a child that has exited, for as long as it has
// members, so that closing the loop reaches them. It does not keep the loop alive.
type processGroup struct {
	handle
	leader *Process
}

func (p *Process) watchGroup() {
	l := p.loop
	g := &processGroup{handle: handle{loop: l}, leader: p}
	remains := p.child.WatchGroup(func() { l.postUnlessClosing(step(func() { g.abort(nil) })) })
	if remains {
		l.registry.add(g)
	}
}

func (g *processGroup) abort(cause error) {
	if !g.closed {
		_ = g.leader.child.Kill() // the result is the child's, which has exited
		g.finish(cause)
	}
}

func (g *processGroup) site() site { return site{kind: "process group"} }

// unfinished makes a shutdown wait for a group that has been asked to stop.
func (g *processGroup) unfinished() bool { return g.leader.child.WasSignalled() && !g.leader.unref }
