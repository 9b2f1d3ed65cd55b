package evloop

import (
	"github.com/evloop/evloop/internal/sys"
)

// On Linux a pipe that carries bulk data splices it, so the bytes stay in the kernel.

const (
	relaySize = 1 << 20
	relayFrom = 16 << 10 // for smaller reads, copying is the cheaper way
)

// sharedRelay serves all of a loop's pipes, since each leaves it empty.
type sharedRelay struct {
	*sys.Relay
	users int
}

// relayUse is a pipe's share in it.
type relayUse struct {
	bulk   bool // the last read was large
	joined bool
}

func (p *pipe) noteSize(n int) { p.bulk = n >= relayFrom }

// canRelay reports whether the next bytes can bypass both streams' buffers.
func (p *pipe) canRelay() bool {
	src, dst := p.src, p.dst
	if !p.bulk || src.in != nil || dst.Buffered() > 0 || dst.is(writeShut|sendingFile) ||
		!src.is(isTCP) || !dst.is(isTCP) || src.more.tls != nil || dst.more.tls != nil {
		return false
	}
	shared := &src.loop.streams.relay
	if shared.Relay == nil {
		var err error
		if shared.Relay, err = sys.NewRelay(relaySize); err != nil {
			return false // out of descriptors, and copying needs none
		}
	}
	if !p.joined {
		p.joined = true
		shared.users++
	}
	return true
}

// relay is readOnce by way of the kernel.
func (p *pipe) relay() (more bool) {
	src, dst := p.src, p.dst
	shared := &src.loop.streams.relay
	n, err := shared.Fill(int(src.fd), min(relaySize, dst.safeWriteSize()))
	if n == 0 && (err == nil || wouldBlock(err)) {
		// Splicing also stops for good at TCP urgent data. A read tells that from the end.
		p.bulk = false
		return true
	}
	if !src.noteRead(n, err) {
		return false
	}
	shared.users++ // a failure below completes the pipe, with bytes still to take out
	defer shared.leave()

	dst.state |= hasWritten
	left := n
	if sent, err := shared.Drain(int(dst.fd), n); err == nil || wouldBlock(err) {
		p.copied += int64(sent)
		left -= sent
		dst.noteSent(sent)
	} else {
		dst.fail("write", err) // a reset is reported once: after this, reading dst would show an end
	}
	for buf := src.loop.streams.readBuffer(); left > 0; {
		got, err := shared.Read(buf)
		if err != nil && !wouldBlock(err) {
			src.fail("read", err)
			break
		}
		if left -= got; !dst.closed {
			p.forward(buf[:got])
		}
	}
	p.noteSize(n)
	return n == relaySize
}

func (p *pipe) leaveRelay() {
	if p.joined {
		p.src.loop.streams.relay.leave()
	}
}

func (r *sharedRelay) leave() {
	if r.users--; r.users == 0 {
		r.Close()
		r.Relay = nil
	}
}
