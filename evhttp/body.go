package evhttp

import (
	"context"
	"errors"
	"io"
	"net/http"
)

// maxDiscard is how much of an unread body is skipped to keep its connection, as in net/http.
const maxDiscard = 256 << 10

var errTooLarge = errors.New("evhttp: too much of the body is unread")

// body is a request's body. Any goroutine may use it, even after the handler has returned,
// so the session's mutex guards it. Whoever has set busy owns the session's input.
type body struct {
	session *session
	chunks  io.Reader // net/http's parser, or nil if the length is known
	left    int64     // of a known length

	expects   bool // the client waits for 100 Continue
	mayInvite bool // and that can still be sent
	closing   bool // no request follows this one
	busy      bool
	begun     bool // the handler has read from it
	done      bool // the input has no more of it
	givenUp   bool // its last Read was cancelled, so the reply must not wait for it
	sawEOF    bool
	closed    bool
}

func (b *body) Read(p []byte) (int, error) {
	x := b.session
	x.mu.Lock()
	defer x.mu.Unlock()
	if err := b.awaitTurn(); err != nil {
		return 0, err
	}
	if b.closed {
		return 0, http.ErrBodyReadAfterClose
	}
	if b.mayInvite {
		b.mayInvite = false
		x.outbox = append(x.outbox, "HTTP/1.1 100 Continue\r\n\r\n"...)
		x.notify()
	}
	b.begun = true
	n, err := b.read(p)
	b.givenUp = errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	return n, err
}

func (b *body) Close() error {
	x := b.session
	x.mu.Lock()
	defer x.mu.Unlock()
	if err := b.awaitTurn(); err != nil {
		return err
	}
	return b.close()
}

// The private methods need the session's mutex. A request without a body has a nil one.

func (b *body) isDone() bool { return b == nil || b.done }

// withholdInvitation is called once the reply has begun.
func (b *body) withholdInvitation() {
	if b != nil && b.expects {
		b.session.mu.Lock()
		defer b.session.mu.Unlock()
		b.mayInvite = false
	}
}

func (b *body) awaitTurn() error {
	for b.busy {
		if err := b.session.wait(); err != nil {
			return err
		}
	}
	return nil
}

func (b *body) read(p []byte) (n int, err error) {
	if b.done { // as under net/http, a body that was cut short says so once
		b.sawEOF = true
		return 0, io.EOF
	}
	if len(p) == 0 {
		return 0, nil
	}
	x := b.session
	if b.chunks == nil && len(x.input) > 0 {
		n, err = b.readPlain(p)
	} else {
		n, err = b.readUnlocked(p)
	}
	b.sawEOF = err == io.EOF //nolint:errorlint // readers return it bare
	b.done = b.sawEOF || b.chunks == nil && errors.Is(err, io.ErrUnexpectedEOF)
	if b.done && b.chunks != nil {
		x.returnBuffered()
	}
	if b.done && x.ended {
		x.notify() // for checkClient
	}
	return n, err
}

// readUnlocked is for a read that may have to wait.
func (b *body) readUnlocked(p []byte) (int, error) {
	x := b.session
	b.busy = true
	x.mu.Unlock()
	defer func() {
		x.mu.Lock()
		b.busy = false
		x.announce()
	}()
	if b.chunks != nil {
		return b.readChunks(p)
	}
	return b.readPlain(p)
}

func (b *body) readChunks(p []byte) (int, error) {
	gate := b.session.source.gate
	if gate == nil {
		return b.chunks.Read(p)
	}
	most, err := b.session.awaitChunks(gate)
	if err != nil {
		return 0, err
	}
	n, err := b.chunks.Read(p[:min(len(p), most)])
	gate.payload -= n
	gate.lifted = gate.lifted || err != nil
	return n, err
}

func (b *body) readPlain(p []byte) (int, error) {
	n, err := b.session.read(p[:min(int64(len(p)), b.left)])
	b.left -= int64(n)
	switch {
	case b.left == 0:
		return n, io.EOF
	case errors.Is(err, io.EOF):
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

// discard reads the rest, unless that is too much. The handler has not asked for this
// wait, so it gets a limit.
func (b *body) discard() error {
	if b.done {
		return nil
	}
	if b.left > maxDiscard || b.givenUp {
		return errTooLarge
	}
	x := b.session
	if stall := x.srv.stallTimeout(); stall > 0 && x.readDeadline.at.IsZero() && (b.chunks != nil || b.left > int64(len(x.input))) {
		x.readDeadline.at = x.srv.now().Add(stall)
		x.notify()
	}
	scrap := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(scrap)
	for total := 0; ; {
		n, err := b.read(scrap[:])
		total += n
		switch {
		case total > maxDiscard:
			return errTooLarge
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

func (b *body) close() (err error) {
	withheld := b.expects && !b.begun // waiting for it would only delay the reply
	if !b.closed && !withheld && (!b.closing || b.chunks != nil) {
		err = b.discard()
	}
	b.closed = true
	if errors.Is(err, errTooLarge) { // the connection pays for that, and not the handler
		return nil
	}
	return err
}

// skip gets the body out of the way of the reply, since many clients read nothing until
// they have sent it all.
func (b *body) skip() error {
	err := b.awaitTurn()
	switch {
	case err != nil || b.done && (b.closed || b.left < maxDiscard):
		return err
	case b.closed:
		return http.ErrBodyReadAfterClose
	case b.left >= maxDiscard:
		return errTooLarge
	}
	err = b.discard()
	b.closed = true // also after a failure: what is left must not pass for the body
	return err
}

// interrupt ends a Read that another goroutine is waiting in.
func (b *body) interrupt() {
	if b == nil || !b.busy {
		return
	}
	x := b.session
	x.readDeadline.passed = true
	x.announce()
	if b.awaitTurn() == nil {
		x.readDeadline = deadline{}
	}
}

// revoke makes sure that nobody reads the session's input through b again.
func (b *body) revoke() {
	if b != nil {
		b.closed = true
		b.interrupt()
	}
}
