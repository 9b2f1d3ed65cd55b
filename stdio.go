package evloop

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// Stdin opens [os.Stdin] as a stream that can be read, whether it is a terminal, a
// pipe, a socket, a file or /dev/null. Each call opens another stream, so keep the one.
//
// The descriptor's flags, which the shell shares, are never changed, and closing the
// stream leaves it open. For a terminal's raw mode, use golang.org/x/term on os.Stdin.
func (l *Loop) Stdin() (*Stream, error) { return l.openStandard(os.Stdin, unix.O_RDONLY) }

// Stdout is like [Loop.Stdin], for writing to [os.Stdout]. A slow disk or a stalled
// reader never blocks the loop. Flush and Close mean that the descriptor has the
// bytes, and [Loop.Close] writes what it will take without waiting for a reader. A
// reader that has gone gives EPIPE, not a signal.
func (l *Loop) Stdout() (*Stream, error) { return l.openStandard(os.Stdout, unix.O_WRONLY) }

// Stderr is [Loop.Stdout] for [os.Stderr].
func (l *Loop) Stderr() (*Stream, error) { return l.openStandard(os.Stderr, unix.O_WRONLY) }

func (l *Loop) openStandard(f *os.File, access int) (*Stream, error) {
	if !l.isOpen() {
		return nil, ErrClosed
	}
	fd, err := sys.Dup(f)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: f.Name(), Err: err}
	}
	// A description of our own can be non-blocking, and so needs no goroutine.
	if own, ok := sys.Reopen(fd, access); ok {
		if state, err := l.preparePipe(own); err == nil {
			_ = unix.Close(fd) // f keeps it open
			return l.newStream(own, state), nil
		}
		_ = unix.Close(own) // it cannot be polled
	}
	file, err := sys.NewBlocking(fd)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: f.Name(), Err: errors.Join(err, unix.Close(fd))}
	}
	state := offLoop | sawEnd | readEnded
	if access == unix.O_RDONLY {
		state = offLoop | writeShut | writeEnded
	}
	s := l.newStream(fd, state)
	b := &blockingIO{stream: s, file: file}
	s.more = &streamExtras{blocking: b, onRelease: b.release}
	return s, nil
}
