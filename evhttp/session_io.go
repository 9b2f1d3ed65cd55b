package evhttp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"github.com/evloop/evloop"
)

// The methods in this file are the handler's side of a session.

const (
	// sendSize is how much output gathers before it is sent without a flush.
	sendSize = 4 << 10
	// maxUnsent limits the output of callbacks, which cannot wait for a slow client.
	maxUnsent = 16 << 20
)

// notify has the loop call service. It needs mu.
func (x *session) notify() {
	if !x.notified {
		x.notified = true
		x.srv.notify(x)
	}
}

// wait is [monitor.await]. It needs mu.
func (x *session) wait() error { return x.await(x.srv.loop, x.interrupts) }

// interrupts reports whether a task's cancellation ends its wait. The server cancels tasks
// itself when the client has finished sending and when the handler returns, and the reply
// must still go out then.
func (x *session) interrupts(cause error) bool {
	w := x.current
	if w == nil || w.finished.Load() || x.handOver != nil {
		return false
	}
	return !w.hasLeft || !errors.Is(cause, context.Canceled)
}

// announce wakes the others on the handler's side. It needs mu.
func (x *session) announce() {
	x.changed.Broadcast()
	if len(x.waiters) > 0 { // only the loop can wake a task
		x.notify()
	}
}

func (x *session) hasPassed(d *deadline) bool {
	return d.passed || !d.at.IsZero() && !x.srv.now().Before(d.at)
}

// pull moves what the loop has received to the end of input. It needs mu.
func (x *session) pull() {
	if len(x.input) == 0 {
		x.buffer, x.inbox = x.inbox, x.buffer[:0]
	} else {
		x.buffer = append(append(x.buffer[:0], x.input...), x.inbox...)
		x.inbox = x.inbox[:0]
	}
	x.input = x.buffer
	if x.paused {
		x.notify()
	}
}

// read waits for input, and moves some to p.
func (x *session) read(p []byte) (int, error) {
	if len(x.input) == 0 {
		failure, err := x.fill()
		if failure != nil || err != nil {
			return 0, cmp.Or(failure, err)
		}
	}
	n := copy(p, x.input)
	x.input = x.input[n:]
	return n, nil
}

// fill waits for more input. Failure is why the connection has none, and err why the caller
// cannot wait for it.
func (x *session) fill() (failure, err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for {
		switch {
		case x.hasPassed(&x.readDeadline):
			return os.ErrDeadlineExceeded, nil
		case len(x.inbox) > 0:
			x.pull()
			return nil, nil
		case x.ended:
			return io.EOF, nil
		case x.err != nil:
			return x.err, nil
		}
		if len(x.outbox) > 0 { // the client may want that first
			x.notify()
		}
		if err := x.wait(); err != nil {
			return nil, err
		}
	}
}

// A source is what net/http's parsers read: a header and no more, or else the session's input.
type source struct {
	session *session
	head    []byte
	inHead  bool
	gate    *chunkGate // of the body that is being read, if it has one
}

func (s *source) Read(p []byte) (int, error) {
	if g := s.gate; g != nil && !g.lifted {
		n, err := s.session.read(p[:min(len(p), g.passed)])
		g.passed -= n
		return n, err
	}
	if !s.inHead {
		return s.session.read(p)
	}
	if len(s.head) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.head)
	s.head = s.head[n:]
	return n, nil
}

// returnBuffered gives back what the parser of chunks has read beyond them.
func (x *session) returnBuffered() {
	ahead, _ := x.reader.Peek(x.reader.Buffered())
	if used := len(x.buffer) - len(x.input); used >= len(ahead) {
		x.input = x.buffer[used-len(ahead):]
		copy(x.input, ahead)
	} else {
		x.buffer = append(append([]byte(nil), ahead...), x.input...)
		x.input = x.buffer
	}
	x.reader.Reset(&x.source)
}

// output queues prefix, p and suffix, and waits while the client is behind. It needs mu.
func (x *session) output(prefix, p []byte, suffix string) error {
	if err := x.writeError(); err != nil {
		return err
	}
	x.outbox = append(x.outbox, prefix...)
	if len(p) < highWater {
		x.outbox = append(x.outbox, p...)
	} else if err := x.lend(p); err != nil {
		return err
	}
	x.outbox = append(x.outbox, suffix...)
	if len(x.outbox) < sendSize {
		return nil
	}
	x.notify()
	return x.awaitOutput(func() bool { return len(x.outbox) < highWater })
}

// lend has the loop send p from where it is.
func (x *session) lend(p []byte) error {
	x.lent = p
	x.notify()
	err := x.awaitOutput(func() bool { return len(x.lent) == 0 })
	if err == nil { // a callback has not waited
		x.outbox = append(x.outbox, x.lent...)
	}
	x.lent = nil
	return err
}

// awaitOutput waits until the loop has sent enough. A callback goes on at once.
func (x *session) awaitOutput(enough func() bool) error {
	for !enough() {
		if err := x.writeError(); err != nil {
			return err
		}
		x.stalled.Add(1)
		err := x.wait()
		x.stalled.Add(-1)
		if errors.Is(err, errCannotWait) {
			return x.limitUnsent()
		} else if err != nil { // a part may have been sent, so the reply cannot go on
			return x.fail(err)
		}
		if enough() {
			x.announce() // for response.awaitTurn
			break
		}
	}
	return nil
}

func (x *session) limitUnsent() error {
	if x.flushing && len(x.outbox) > maxUnsent {
		return x.fail(evloop.ErrBufferFull)
	}
	return nil
}

// writeError returns why nothing more can be sent. It needs mu.
func (x *session) writeError() error {
	if x.err == nil && x.hasPassed(&x.writeDeadline) {
		return x.fail(os.ErrDeadlineExceeded)
	}
	return x.err
}

// fail has the loop close the connection. It needs mu.
func (x *session) fail(err error) error {
	if x.err == nil {
		x.err = err
	}
	x.notify()
	return x.err
}
