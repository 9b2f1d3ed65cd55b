package evloop

import (
	"cmp"
	"context"
	"errors"
)

var errAlreadyPiped = errors.New("evloop: PipeTo: the source is already being piped, or the destination piped to")

// pipe is a PipeTo in progress.
type pipe struct {
	request
	src, dst *Stream
	done     func(int64, error)
	copied   int64
	ended    bool // the source has; what remains is in dst's backlog
	relayUse
}

// PipeTo forwards the stream's input to dst, no faster than dst's peer takes it, and
// ends with dst.CloseWrite. It replaces OnData and OnEnd, undoes Pause, and switches
// throttling off on both. Then done gets the number of bytes forwarded, once the
// kernel has taken them all.
//
// A failure on either side, or the end of ctx, aborts both, so that a cut transfer
// never looks whole. Closing the source early aborts dst; closing dst closes both.
func (s *Stream) PipeTo(ctx context.Context, dst *Stream, done func(int64, error)) {
	require(dst != nil, "PipeTo", "destination")
	l := s.loop
	if dst.loop != l {
		panic("evloop: PipeTo: the streams are on different loops")
	}
	err := l.checkStart(ctx, "PipeTo")
	if !l.isOpen() {
		failRequest(l, done, err)
		dst.cut(err)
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
	switch {
	case err != nil:
		p.cancel(err)
	case s.is(closing) || dst.is(writeShut):
		p.cancel(cmp.Or(s.more.closeCause, dst.more.closeCause, ErrClosed))
	case s.is(readEnded):
		p.endOfInput()
	default:
		dst.SetThrottle(false)
		s.state &^= throttles | paused
		s.onData, s.onEnd = p.forward, nil
		s.resumeInput()
	}
}

func (p *pipe) forward(data []byte) int {
	p.noteSize(len(data))
	data = data[:min(len(data), p.dst.safeWriteSize())]
	n, err := p.dst.Write(data)
	if p.copied += int64(n); err != nil {
		p.cancel(err)
	}
	return n
}

func (p *pipe) endOfInput() {
	if p.ended {
		return
	}
	p.ended = true
	p.src.onData = nil
	p.src.updateInterest()
	if err := p.dst.CloseWrite(); err != nil {
		p.cancel(err)
	}
}

// delivered is called when dst has sent its last byte.
func (p *pipe) delivered() {
	if p.ended && p.complete(nil) {
		p.src.endRead()
	}
}

func (p *pipe) cancel(cause error) {
	if p.complete(cause) {
		p.dst.cut(cause)
		p.src.abort(cause)
	}
}

// complete queues done, ahead of both streams' close callbacks, unless it has already.
func (p *pipe) complete(err error) bool {
	if p.group == nil {
		return false
	}
	src, dst := p.src, p.dst
	src.loop.requests.end(&p.request)
	src.more.source, src.onData, dst.more.sink = nil, nil, nil
	p.leaveRelay()
	if p.done != nil {
		dst.owed++
		src.later(func() {
			dst.owed--
			invokeFor(src, p.done, func() { p.done(p.copied, err) })
		})
	}
	return true
}

// closePipes settles the pipes of a stream that is starting an orderly close.
func (s *Stream) closePipes() {
	if s.more == nil {
		return
	}
	// The pipe into s goes first, or in a proxy the abort below would come back through it.
	in := s.more.sink
	inCut := in != nil && !in.ended && in.complete(ErrClosed)
	if p := s.more.source; p != nil && p.ended {
		p.complete(nil) // all is forwarded, and dst delivers it by itself
	} else if p != nil {
		p.complete(ErrClosed)
		if back := p.dst.more.source; back != nil && back.dst == s {
			back.complete(nil) // it has ended, and s delivers it by itself
		}
		p.dst.cut(ErrClosed)
	}
	// Aborting the source would destroy what it was sent, which may have been reported delivered.
	if inCut {
		in.src.closeWith(ErrClosed)
	}
}
