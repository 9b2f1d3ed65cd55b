package evloop

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// Pipes says which of a child's standard streams become a [Stream] in the parent.
type Pipes uint8

// The streams that can be piped. Combine them with |.
const (
	PipeStdin Pipes = 1 << iota
	PipeStdout
	PipeStderr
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
// Output without a reader never holds up the child: it is dropped when it ends or the
// child exits, and past 1 MiB the stream is aborted with [ErrBufferFull].
func (l *Loop) Spawn(cmd *exec.Cmd, pipes Pipes) (*Process, error) {
	require(cmd != nil, "Spawn", "command")
	return l.spawn(cmd, pipes, false)
}

// Fork is [Loop.Spawn] with a channel for messages, the process's IPC, as made by
// Node's child_process.fork. A Go child opens its end with [Loop.ParentIPC], and a
// Node child has it as process.send. Its descriptor comes after cmd.ExtraFiles.
func (l *Loop) Fork(cmd *exec.Cmd, pipes Pipes) (*Process, error) {
	require(cmd != nil, "Fork", "command")
	return l.spawn(cmd, pipes, true)
}

func (l *Loop) spawn(cmd *exec.Cmd, pipes Pipes, withIPC bool) (*Process, error) {
	if !l.isOpen() {
		return nil, ErrClosed
	}
	if err := checkCommand(cmd, pipes); err != nil {
		return nil, err
	}
	var w wiring
	original := *cmd
	err := w.connect(cmd, pipes, withIPC)
	if err == nil {
		err = cmd.Start()
	}
	for _, f := range w.childEnds {
		_ = f.Close() // the child has its own
	}
	if err != nil {
		w.discard()
		*cmd = original
		return nil, err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = original.Stdin, original.Stdout, original.Stderr
	cmd.Env, cmd.ExtraFiles = original.Env, original.ExtraFiles

	p := &Process{handle: l.newHandle(), cmd: cmd, pidfd: -1, copiers: w.copiers}
	if a := cmd.SysProcAttr; a != nil {
		p.group = a.Setsid || (a.Setpgid || a.Foreground) && a.Pgid == 0
	}
	p.attach(w.parentEnds)
	p.setActive(true)
	l.registry.add(p)
	p.watchExit()
	return p, nil
}

func checkCommand(cmd *exec.Cmd, pipes Pipes) error {
	switch {
	case cmd.Process != nil:
		return errors.New("evloop: the command was already started")
	case pipes&^(PipeStdin|PipeStdout|PipeStderr) != 0:
		return fmt.Errorf("evloop: unknown pipes %#x", uint8(pipes))
	case pipes&PipeStdin != 0 && cmd.Stdin != nil:
		return errors.New("evloop: PipeStdin was asked for, but cmd.Stdin is set")
	case pipes&PipeStdout != 0 && cmd.Stdout != nil:
		return errors.New("evloop: PipeStdout was asked for, but cmd.Stdout is set")
	case pipes&PipeStderr != 0 && cmd.Stderr != nil:
		return errors.New("evloop: PipeStderr was asked for, but cmd.Stderr is set")
	case needsLoop(cmd.Stdin) || needsLoop(cmd.Stdout) || needsLoop(cmd.Stderr):
		return errors.New("evloop: a stream cannot be cmd.Stdin, Stdout or Stderr, which are used off the loop; ask for a pipe and use PipeTo")
	}
	return nil
}

// needsLoop reports whether a copier's goroutine would race with the loop for it.
func needsLoop[T any](readerOrWriter T) bool {
	switch any(readerOrWriter).(type) {
	case *Stream, *taskConn:
		return true
	}
	return false
}

// wiring is the descriptors made for a child that has not yet started.
type wiring struct {
	childEnds  []*os.File
	parentEnds []parentEnd
	copiers    []*copier
}

type parentEnd struct {
	fd  int
	use Pipes // 0 for the channel
}

// connect points cmd at the child's ends.
func (w *wiring) connect(cmd *exec.Cmd, pipes Pipes, withIPC bool) (err error) {
	shared := sameWriter(cmd.Stdout, cmd.Stderr)
	if pipes&PipeStdin != 0 {
		cmd.Stdin, err = w.open(PipeStdin)
	} else if needsCopier(cmd.Stdin) {
		cmd.Stdin, err = w.copyFrom(cmd.Stdin)
	}
	if err != nil {
		return err
	}
	if cmd.Stdout, err = w.output(cmd.Stdout, pipes&PipeStdout); err != nil {
		return err
	}
	if shared {
		cmd.Stderr = cmd.Stdout
	} else if cmd.Stderr, err = w.output(cmd.Stderr, pipes&PipeStderr); err != nil {
		return err
	}
	if err := w.silenceRest(cmd); err != nil {
		return err
	}
	hideParentIPC(cmd)
	if !withIPC {
		return nil
	}
	channel, err := w.open(0)
	cmd.Env = append(cmd.Environ(), channelEnv(3+len(cmd.ExtraFiles))...)
	cmd.ExtraFiles = append(slices.Clip(cmd.ExtraFiles), channel)
	return err
}

func (w *wiring) output(to io.Writer, pipe Pipes) (io.Writer, error) {
	switch {
	case pipe != 0:
		return w.open(pipe)
	case needsCopier(to):
		return w.copyTo(to)
	}
	return to, nil
}

// silenceRest gives the null device to the standard streams that have nothing else.
// Package exec would open it for each, and try each time to poll it.
func (w *wiring) silenceRest(cmd *exec.Cmd) error {
	if cmd.Stdin != nil && cmd.Stdout != nil && cmd.Stderr != nil {
		return nil
	}
	fd, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: os.DevNull, Err: err}
	}
	null := os.NewFile(uintptr(fd), os.DevNull)
	w.childEnds = append(w.childEnds, null)
	if cmd.Stdin == nil {
		cmd.Stdin = null
	}
	if cmd.Stdout == nil {
		cmd.Stdout = null
	}
	if cmd.Stderr == nil {
		cmd.Stderr = null
	}
	return nil
}

// open makes a pipe or the channel, and returns the child's end, which is blocking.
func (w *wiring) open(use Pipes) (*os.File, error) {
	open := sys.Pipe
	if use == 0 {
		open = sys.SocketPair
	}
	fds, err := open()
	if err != nil {
		return nil, err
	}
	ours, theirs := fds[0], fds[1]
	if use == PipeStdin {
		ours, theirs = theirs, ours
	}
	f := os.NewFile(uintptr(theirs), "child's end")
	w.childEnds, w.parentEnds = append(w.childEnds, f), append(w.parentEnds, parentEnd{ours, use})
	return f, os.NewSyscallError("fcntl", unix.SetNonblock(ours, true))
}

func (w *wiring) discard() {
	for _, end := range w.parentEnds {
		_ = unix.Close(end.fd) // nothing was written
	}
	for _, c := range w.copiers {
		_ = c.pipe.Close() // likewise
	}
}

// attach puts the parent's ends to work, now that the child has started.
func (p *Process) attach(ends []parentEnd) {
	p.parts += len(ends) + len(p.copiers)
	for _, end := range ends {
		switch end.use {
		case PipeStdin:
			p.Stdin = p.newPipe(end.fd, Writable)
		case PipeStdout:
			p.Stdout = p.newPipe(end.fd, Readable)
			p.Stdout.readByDefault(unreadOutput{p.Stdout}.keep)
		case PipeStderr:
			p.Stderr = p.newPipe(end.fd, Readable)
			p.Stderr.readByDefault(unreadOutput{p.Stderr}.keep)
		default:
			p.IPC = p.loop.newIPC(end.fd)
			p.IPC.ended = p.partEnded
		}
	}
	for _, c := range p.copiers {
		c.start(p)
	}
}

func (p *Process) newPipe(fd int, direction Events) *Stream {
	s := p.loop.newPipeStream(fd, direction)
	s.Unref()
	s.observe(p)
	return s
}

func (p *Process) streamChanged(_ *Stream, event streamEvent) {
	if event == streamClosed {
		p.partEnded()
	}
}

// unreadOutput reads a child's output until the application does.
type unreadOutput struct{ stream *Stream }

func (u unreadOutput) keep(kept []byte) int {
	s := u.stream
	l := s.base().loop
	if len(kept) <= min(maxUnread, l.opts.MaxInput) {
		return 0
	}
	if !s.hasCloseCallback() {
		l.logger().Warn("evloop: dropping a child's output, which has no reader")
	}
	s.abortAndDiscard(ErrBufferFull)
	return 0
}
