package evloop

import (
	"cmp"
	"context"
	"errors"
	"syscall"

	"github.com/evloop/evloop/internal/transport"
)

// relayFrom is the size of read from which leaving the bytes in the kernel is cheaper than copying.
const relayFrom = 16 << 10

var errAlreadyPiped = errors.New("evloop: PipeTo: the source is already being piped, or the destination piped to")

// pipe is a PipeTo in progress.
type pipe struct {
	request
	src, dst *Stream
	done     func(int64, error)
	copied   int64
	ended    bool // the source has; what remains is in dst's backlog
	bulk     bool // the last read was large
	relaying bool // it has joined the loop's relay
}

// PipeTo forwards the stream's input to dst, no faster than dst's peer takes it, and
// ends with dst.CloseWrite. It replaces OnData and OnEnd, undoes Pause, and switches
// throttling off on both. Then done gets the number of bytes forwarded, once the
// kernel has taken them all. A dst that has no CloseWrite is closed instead, and if its
// own input was still being read, its OnClose gets an error.
//
// A failure on either side, or the end of ctx, aborts both, so that a cut transfer
// never looks whole. Closing the source early aborts dst; closing dst closes both.
// As in a shell pipeline, a pipe or a terminal whose reader has gone ends that direction
// only: done gets the error, and a source that can also be written discards its input.
func (s *Stream) PipeTo(ctx context.Context, dst *Stream, done func(int64, error)) {
	require(dst != nil, "PipeTo", "destination")
	l := s.loop
	if dst.loop != l {
		panic("evloop: PipeTo: the streams are on different loops")
	}
	err := l.checkStart(ctx, "PipeTo")
	if !l.isOpen() {
		failRequest(l, done, err)
		dst.reset(err)
		return
	}
	if s.extras().source != nil || dst.extras().sink != nil {
		failRequest(l, done, errAlreadyPiped)
		return
	}
	p := &pipe{src: s, dst: dst, done: done}
	l.requests.begin(p, site{"PipeTo", funcPC(done)})
	l.watch(ctx, &p.request)
	s.more.source, dst.more.sink = p, p
	s.retakeEnd()
	switch {
	case err != nil:
		p.cancel(err)
	case s.life != lifeOpen || !dst.isWritable():
		p.cancel(cmp.Or(s.closeError(), dst.closedError()))
	case s.reading == readEnded:
		p.endOfInput()
	default:
		dst.SetThrottle(false)
		s.takeOverInput(p.forward)
	}
}

func (s *Stream) isPipeDestination() bool { return s.more != nil && s.more.sink != nil }

func (p *pipe) forward(data []byte) int {
	p.bulk = len(data) >= relayFrom
	data = data[:min(len(data), p.dst.safeWriteSize())]
	n, err := p.dst.Write(data)
	p.copied += int64(n)
	if err != nil {
		p.failWrite(err)
	}
	return len(data)
}

// failWrite cancels the pipe, unless the destination's closing is about to: its last
// input may still be on its way to the source.
func (p *pipe) failWrite(err error) {
	if p.dst.writing != writeFailed {
		p.cancel(err)
	}
}

// canRelay reports whether the next bytes can bypass both streams' buffers.
func (p *pipe) canRelay() bool {
	src, dst := p.src, p.dst
	if !p.bulk || src.in != nil || dst.out.Len() > 0 || dst.out.HasMarks() || !dst.isWritable() ||
		!src.isBare() || !dst.isBare() || src.fd.Kind() != transport.TCP || dst.fd.Kind() != transport.TCP {
		return false
	}
	if !p.relaying {
		p.relaying = src.loop.streams.relay.Join()
	}
	return p.relaying
}

// relay is readOnce by way of the kernel.
func (p *pipe) relay() (more bool) {
	src, dst := p.src, p.dst
	relay := &src.loop.streams.relay
	n, err := relay.Fill(&src.fd, min(transport.RelaySize, dst.safeWriteSize()))
	if n == 0 && !transport.Failed(err) {
		p.bulk = false // a read tells why
		return true
	}
	src.noteRead(n, err)
	if err != nil {
		src.deliver(nil)
		return false
	}
	relay.Join() // a failure below completes the pipe, with bytes still to take out
	defer relay.Leave()

	sent, err := relay.Drain(&dst.fd, n)
	p.copied += int64(sent)
	dst.noteWrite(sent, err)
	for left, buf := n-sent, src.loop.streams.readBuffer(); left > 0; {
		got, err := relay.Read(buf)
		if transport.Failed(err) {
			src.reset(src.describe("read", err))
			break
		}
		left -= got
		if !dst.closed {
			p.forward(buf[:got])
		}
	}
	p.bulk = n >= relayFrom
	return n == transport.RelaySize
}

func (p *pipe) endOfInput() {
	if p.ended {
		return
	}
	p.ended = true
	p.src.onData = nil
	p.src.updateInterest()
	if p.dst.isWritable() {
		p.dst.queueEnd()
	} else {
		p.failWrite(ErrClosed)
	}
}

// delivered is called when dst has sent its last byte.
func (p *pipe) delivered() {
	if p.ended {
		p.complete(nil)
		p.src.endRead()
	}
}

func (p *pipe) cancel(cause error) {
	if p.inFlight() {
		p.complete(cause)
		p.dst.flushNow() // what the source sent before it failed may say why
		p.dst.reset(cause)
		p.src.abort(cause)
	}
}

// complete queues done, ahead of both streams' close callbacks, unless it has already.
func (p *pipe) complete(err error) {
	if !p.inFlight() {
		return
	}
	src, dst := p.src, p.dst
	src.loop.requests.end(&p.request)
	src.more.source, src.onData, dst.more.sink = nil, nil, nil
	if p.relaying {
		src.loop.streams.relay.Leave()
	}
	if p.done == nil && !dst.hasCloseCallback() {
		src.logIfUnheard("PipeTo", err)
	}
	if p.done != nil {
		dst.owed++
		src.later(func() {
			dst.owed--
			defer dst.closeIfIdle()
			src.complete(funcPC(p.done), func() { p.done(p.copied, err) })
		})
	}
}

// detachFromPipe ends the pipe into s, and spares its source, if s is no connection and
// has lost its reader.
func (s *Stream) detachFromPipe(cause error) {
	p := s.extras().sink
	if p == nil || s.transport.Kind() != transport.Pipe || !errors.Is(cause, syscall.EPIPE) {
		return
	}
	p.complete(cause)
	switch src := p.src; {
	case src == s:
	case p.ended:
		src.endRead()
	case src.writing == writeEnded: // so that whoever writes to it learns in turn
		src.closeWith(cause)
	default:
		src.takeOverInput(func(p []byte) int { return len(p) })
	}
}

// cancelPipes ends the pipes of a stream that has been released.
func (s *Stream) cancelPipes(cause error) {
	for _, p := range [...]*pipe{s.more.source, s.more.sink} {
		if p != nil {
			p.cancel(cause)
		}
	}
}

// closePipes settles the pipes of a stream that is starting an orderly close.
func (s *Stream) closePipes() {
	if s.more == nil {
		return
	}
	// The pipe into s goes first, or in a proxy the abort below would come back through it.
	in := s.more.sink
	inCut := in != nil && !in.ended
	if inCut {
		in.complete(ErrClosed)
	}
	if p := s.more.source; p != nil && p.ended {
		p.complete(nil) // all is forwarded, and dst delivers it by itself
	} else if p != nil {
		p.complete(ErrClosed)
		if back := p.dst.more.source; back != nil && back.dst == s {
			back.complete(nil) // it has ended, and s delivers it by itself
		}
		p.dst.reset(ErrClosed)
	}
	// Aborting the source would destroy what it was sent, which may have been reported delivered.
	if inCut {
		in.src.closeWith(ErrClosed)
	}
}
