package child

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"

	"github.com/evloop/evloop/internal/sys"
)

// Pipes is a set of connections to a child.
type Pipes uint8

// The connections.
const (
	Stdin Pipes = 1 << iota
	Stdout
	Stderr
	Channel // a socket for messages, announced as Node announces its own
)

// End is the parent's end of one pipe, or an end of the channel.
type End struct {
	Pipe Pipes
	FD   int // non-blocking
}

func (e End) close() { sys.Close(e.FD) }

// wiring is the pipes made for a child that has not yet started.
type wiring struct {
	childEnds  []*os.File
	parentEnds []End
	copiers    []*copier
}

func check(cmd *exec.Cmd, pipes Pipes) error {
	switch {
	case runtime.GOARCH == "wasm":
		return fmt.Errorf("evloop: %s has no processes: %w", runtime.GOOS, errors.ErrUnsupported)
	case cmd.Process != nil:
		return errors.New("evloop: the command was already started")
	case pipes&Stdin != 0 && cmd.Stdin != nil:
		return errors.New("evloop: PipeStdin was asked for, but cmd.Stdin is set")
	case pipes&Stdout != 0 && cmd.Stdout != nil:
		return errors.New("evloop: PipeStdout was asked for, but cmd.Stdout is set")
	case pipes&Stderr != 0 && cmd.Stderr != nil:
		return errors.New("evloop: PipeStderr was asked for, but cmd.Stderr is set")
	}
	return nil
}

// connect points cmd at the child's ends.
func (w *wiring) connect(cmd *exec.Cmd, pipes Pipes) (err error) {
	shared := sameWriter(cmd.Stdout, cmd.Stderr)
	cmd.Stdin, err = w.input(cmd.Stdin, pipes&Stdin)
	if err != nil {
		return err
	}
	cmd.Stdout, err = w.output(cmd.Stdout, pipes&Stdout)
	if err != nil {
		return err
	}
	if shared {
		cmd.Stderr = cmd.Stdout
	}
	cmd.Stderr, err = w.output(cmd.Stderr, pipes&Stderr)
	if err != nil {
		return err
	}
	if err := w.silenceRest(cmd); err != nil {
		return err
	}
	hideInheritedChannel(cmd)
	if pipes&Channel == 0 {
		return nil
	}
	channel, err := w.open(Channel)
	if err != nil {
		return err
	}
	cmd.Env = append(cmd.Environ(), channelEnv(inherit(cmd, channel))...)
	return nil
}

// input returns what the child reads in place of from.
func (w *wiring) input(from io.Reader, pipe Pipes) (io.Reader, error) {
	if pipe != 0 {
		return w.open(pipe)
	}
	if !needsCopier(from) {
		return from, nil
	}
	ours, theirs, err := openCopierEnds(Stdin)
	if err != nil {
		return nil, err
	}
	w.childEnds = append(w.childEnds, theirs)
	w.copiers = append(w.copiers, &copier{pipe: ours, from: from})
	return theirs, nil
}

// output returns what the child writes in place of to.
func (w *wiring) output(to io.Writer, pipe Pipes) (io.Writer, error) {
	if pipe != 0 {
		return w.open(pipe)
	}
	if !needsCopier(to) {
		return to, nil
	}
	ours, theirs, err := openCopierEnds(Stdout)
	if err != nil {
		return nil, err
	}
	w.childEnds = append(w.childEnds, theirs)
	w.copiers = append(w.copiers, &copier{pipe: ours, to: to})
	return theirs, nil
}

// open makes one pipe, or the channel, and returns the child's end.
func (w *wiring) open(pipe Pipes) (*os.File, error) {
	ours, theirs, err := openEnds(pipe)
	if err != nil {
		return nil, err
	}
	w.childEnds = append(w.childEnds, theirs)
	w.parentEnds = append(w.parentEnds, ours)
	return theirs, nil
}

// silenceRest gives the null device to the standard streams that have nothing else.
// Package exec would open it for each, and try each time to poll it.
func (w *wiring) silenceRest(cmd *exec.Cmd) error {
	if cmd.Stdin != nil && cmd.Stdout != nil && cmd.Stderr != nil {
		return nil
	}
	null, err := openNull()
	if err != nil {
		return err
	}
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

func (w *wiring) closeChildEnds() {
	for _, f := range w.childEnds {
		_ = f.Close() // the parent wrote nothing to it
	}
}

func (w *wiring) closeParentEnds() {
	for _, end := range w.parentEnds {
		end.close()
	}
	for _, c := range w.copiers {
		_ = c.pipe.Close() // nothing was written
	}
}
