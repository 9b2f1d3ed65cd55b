package evloop

import (
	"errors"
	"syscall"

	"github.com/evloop/evloop/internal/sys"
)

// This file is all that processes and message channels know of a stream's insides.

// A streamObserver follows a stream without taking the application's callbacks.
type streamObserver interface {
	// streamChanged runs no callback.
	streamChanged(s *Stream, event streamEvent)
}

type streamEvent uint8

const (
	streamDrained streamEvent = iota // the backlog fell below high water
	streamClosing                    // Close has begun, or the stream was aborted
	streamClosed                     // the close callback has just run
)

// observe tells o of the stream's release and of its close callback.
func (s *Stream) observe(o streamObserver) {
	earlier := s.extras().onRelease
	s.more.onRelease = func(cause error) {
		if earlier != nil {
			earlier(cause)
		}
		o.streamChanged(s, streamClosing)
		afterClose(&s.handle, func() { o.streamChanged(s, streamClosed) })
	}
}

// afterClose calls fn in the close phase in which h, which is closing now, has its
// close callback.
func afterClose(h *handle, fn func()) {
	marker := &handle{loop: h.loop, onClose: func(error) {
		if h.owed > 0 {
			afterClose(h, fn)
		} else {
			fn()
		}
	}}
	marker.finish(nil)
}

// newPipeStream owns fd, a non-blocking end of a pipe that is Readable or Writable.
func (l *Loop) newPipeStream(fd int, direction Events) *Stream {
	if direction == Writable {
		return l.newStream(fd, sawEnd|readEnded)
	}
	return l.newStream(fd, writeShut|writeEnded)
}

// newUnixStream owns fd, a non-blocking, connected Unix socket.
func (l *Loop) newUnixStream(fd int) *Stream {
	s := l.newStream(fd, isSocket)
	s.extras().onRelease = s.deliverLastInput
	return s
}

// deliverLastInput keeps the peer's last bytes when a write was the first to find it gone.
func (s *Stream) deliverLastInput(cause error) {
	if s.onData != nil && (errors.Is(cause, syscall.EPIPE) || errors.Is(cause, syscall.ECONNRESET)) {
		s.closed = true // so that the callback cannot release it again
		s.readArrived(func(p []byte) bool { return s.onData(p) > 0 })
	}
}

func (s *Stream) isReleased() bool        { return s.closed }
func (s *Stream) hasCloseCallback() bool  { return s.onClose != nil }
func (s *Stream) isPipeDestination() bool { return s.more != nil && s.more.sink != nil }
func (s *Stream) closeError() error       { return s.closeCause() }

// readByDefault sets an OnData that stands in until the application shows interest.
func (s *Stream) readByDefault(fn func([]byte) int) { s.OnData(defaultReader(fn).read) }

type defaultReader func([]byte) int

func (r defaultReader) read(p []byte) int { return r(p) }

// isUnread reports whether the application has shown no interest since readByDefault.
func (s *Stream) isUnread() bool {
	return funcPC(s.onData) == funcPC(defaultReader(nil).read) && s.onEnd == nil && !s.is(paused)
}

// drainInput gives fn, now, the input that has already arrived.
func (s *Stream) drainInput(fn func([]byte)) {
	if !s.closed {
		s.readArrived(func(p []byte) bool {
			fn(p)
			return !s.closed
		})
	}
}

func (s *Stream) readArrived(fn func([]byte) (more bool)) {
	// Far more than a socket holds, so it only stops another writer that never ends.
	const mostReads = 256
	var buf [16 << 10]byte // the loop's own may be on loan to a callback
	for range mostReads {
		n, _ := sys.Read(int(s.fd), s.is(isSocket), buf[:]) // an error means no more input
		if n == 0 || !fn(buf[:n]) {
			return
		}
	}
}

// abortAndDiscard aborts a readable pipe, but leaves the pipe open and discards its
// input until it ends, so that the writer gets no SIGPIPE.
func (s *Stream) abortAndDiscard(cause error) {
	if fd, err := sys.DupFD(int(s.fd)); err == nil {
		rest := s.loop.newPipeStream(fd, Readable)
		rest.Unref()
		rest.OnData(func(p []byte) int { return len(p) })
	}
	s.abort(cause)
}
