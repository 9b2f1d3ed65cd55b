package evloop

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/transport"
)

// ListenTLS is [Loop.Listen] for TLS: onAccept gets each stream after its handshake.
// Handshakes compute off the loop, and so do config's callbacks. They are bounded by
// [Options.MaxHandshakes] and [Options.HandshakeTimeout], and failures are logged.
func (l *Loop) ListenTLS(network, address string, config *tls.Config, onAccept func(*Stream)) (*Listener, error) {
	l.checkOwner("Loop.ListenTLS")
	require(onAccept != nil, "ListenTLS", "callback")
	return l.listenTLS(portKey{network: network, address: address}, config, onAccept)
}

// ServeTLS is [Loop.ListenTLS] for a listener that exists already, as in [Loop.Serve].
func (l *Loop) ServeTLS(socket net.Listener, config *tls.Config, onAccept func(*Stream)) (*Listener, error) {
	l.checkOwner("Loop.ServeTLS")
	require(socket != nil, "ServeTLS", "listener")
	require(onAccept != nil, "ServeTLS", "callback")
	return l.listenTLS(portKey{socket: socket}, config, onAccept)
}

// DialTLS is [Loop.Dial] for TLS: done gets the stream after the handshake. A nil
// config means the defaults, and the server's name defaults to address's host.
func (l *Loop) DialTLS(ctx context.Context, network, address string, config *tls.Config, done func(*Stream, error)) {
	at := site{"DialTLS", funcPC(done)}
	l.dial(ctx, at, network, address, func(s *Stream, err error) {
		if err != nil {
			l.handOver(at, nil, err, done)
			return
		}
		h := &handshake{stream: s, config: s.clientConfig(config), client: true}
		h.start(ctx, at, func(err error) {
			l.invoke(at.pc, func() { l.handOver(at, s, err, done) })
		})
	})
}

// StartTLS begins TLS on a stream that is in use, as the server. Then done gets the result.
//
// What was written leaves first, in the clear; later writes wait, and are encrypted. What
// OnData has left goes to the handshake, also if it is called from there, so no byte that
// arrived in the clear is delivered afterwards. The stream keeps its callbacks, and has
// no input before done. A failure, [Options.HandshakeTimeout] or the end of ctx aborts it.
func (s *Stream) StartTLS(ctx context.Context, config *tls.Config, done func(error)) {
	s.startTLS(ctx, site{"StartTLS", funcPC(done)}, &handshake{config: config}, checkCertificate(config), done)
}

// StartTLSClient is [Stream.StartTLS] as the client. A nil config means the defaults, and
// the server's name defaults to the host that was dialled, or else the peer's IP address.
func (s *Stream) StartTLSClient(ctx context.Context, config *tls.Config, done func(error)) {
	h := &handshake{config: s.clientConfig(config), client: true}
	s.startTLS(ctx, site{"StartTLSClient", funcPC(done)}, h, nil, done)
}

// ConnectionState returns the details of a TLS stream's handshake, also after
// closing. For any other stream ok is false.
func (s *Stream) ConnectionState() (state tls.ConnectionState, ok bool) {
	if t, ok := s.carrier().(*transport.TLS); ok {
		return t.State(), true
	}
	if c, ok := s.carrier().(*transport.Conn); ok {
		return c.State()
	}
	return state, false
}

func (s *Stream) clientConfig(config *tls.Config) *tls.Config {
	config = cmp.Or(config, new(tls.Config))
	if config.ServerName == "" {
		config = config.Clone()
		config.ServerName = s.serverName()
	}
	return config
}

func (s *Stream) startTLS(ctx context.Context, at site, h *handshake, configErr error, done func(error)) {
	report := func(err error) {
		if done == nil {
			s.logIfUnheard(at.kind, err)
			return
		}
		s.complete(at.pc, func() { done(err) })
	}
	err := cmp.Or(s.loop.checkStart(ctx, at.kind), configErr)
	if stateErr := s.checkHandOver(); stateErr != nil {
		err = fmt.Errorf("evloop: %s: %w", at.kind, stateErr)
	}
	if err == nil {
		h.stream, h.midStream = s, true
		h.start(ctx, at, report)
		return
	}
	if s.loop.allowWork() {
		s.later(func() { report(err) })
	}
	if s.isWritable() { // what is written next must not leave in the clear
		s.reset(err)
	}
}

func (l *Loop) listenTLS(key portKey, config *tls.Config, onAccept func(*Stream)) (*Listener, error) {
	if err := checkCertificate(config); err != nil {
		return nil, err
	}
	ln, err := l.listen(key, onAccept)
	if err == nil {
		ln.tls = config
	}
	return ln, err
}

func checkCertificate(config *tls.Config) error {
	if config == nil || len(config.Certificates) == 0 && config.GetCertificate == nil && config.GetConfigForClient == nil {
		return errors.New("evloop: the TLS configuration has no certificate")
	}
	return nil
}

// shakeHands takes an accepted stream through its handshake and on to onAccept.
func (ln *Listener) shakeHands(s *Stream) {
	h := &handshake{stream: s, config: ln.tls, listener: ln}
	h.place.Value = h
	ln.handshakes.PushBack(&h.place)
	h.start(context.Background(), site{"TLS handshake", funcPC(ln.onAccept)}, func(err error) {
		ln.handshakes.Remove(&h.place)
		if h.admitted {
			ln.begun--
			ln.admitWaiting()
		}
		ln.updateInterest()
		ln.finishIfIdle()
		if err == nil {
			ln.announce(s)
		} else if !errors.Is(err, ErrClosed) {
			ln.handshakeFaults.log(ln.loop, "evloop: TLS handshake failed", "listener", ln.Addr(), err)
		}
	})
}

// admitWaiting gives the free places to the handshakes that have waited longest.
func (ln *Listener) admitWaiting() {
	for ln.waiting.Len() > 0 && ln.begun < ln.loop.opts.MaxHandshakes {
		h := ln.waiting.Pop()
		if !h.over {
			ln.begun++
			h.admitted = true
			h.startStep()
		}
	}
}

// A handshake is a barrier in a stream's output. Once it is reached it has the transport
// to itself, and it ends by putting TLS around that.
type handshake struct {
	request
	stream    *Stream
	config    *tls.Config
	client    bool
	midStream bool // the application has the stream already

	listener *Listener // nil unless it limits this handshake
	place    queue.Node[*handshake]
	queued   bool // it has asked the listener for a place
	admitted bool

	ctx       context.Context
	timeout   *Timer
	session   *transport.Handshake // nil until the barrier is reached
	computing bool
	over      bool
	err       error
	done      func(error) // runs from the pending queue, and not as a callback
}

func (h *handshake) start(ctx context.Context, at site, done func(error)) {
	l := h.stream.loop
	h.ctx, h.done = ctx, done
	l.requests.begin(h, at)
	l.watch(ctx, &h.request)
	l.pinClock()
	h.timeout = l.newInternalTimer(realTimeTimer, func() { h.fail(os.ErrDeadlineExceeded) })
	h.timeout.Reset(l.opts.HandshakeTimeout)
	h.stream.owed++
	h.stream.suspendInput()
	h.stream.queueBarrier(h)
}

func (h *handshake) reached() (waits Events, done bool) {
	s := h.stream
	l := s.loop
	if h.computing || s.isDelivering() || h.queued && !h.admitted {
		return 0, false
	}
	if h.session == nil {
		h.session = transport.NewHandshake(h.ctx, s.carrier(), s.takeInput(), transport.HandshakeConfig{
			TLS: h.config, Client: h.client, Local: s.LocalAddr(), Remote: s.RemoteAddr(),
			Buffers: &l.streams.tls, Slots: &l.opts.Pool.handshakes, Catch: catchAsError, FixedRecords: l.sim != nil,
		})
	}
	wait, err := h.session.Advance(l.streams.spareBuffer())
	switch {
	case wait != 0:
		s.postpone(Events(wait), err)
		return Events(wait), false
	case err != nil:
		h.fail(s.describe("read", err))
	case h.session.Done():
		secured, input, err := h.session.Result(l.newNotifier(s))
		h.drop(nil)
		s.restoreInput(secured, input, err)
		return 0, true
	case h.listener != nil && !h.queued:
		h.queued = true
		h.listener.waiting.Push(h)
		h.listener.admitWaiting()
	default:
		h.startStep()
	}
	return 0, false
}

// startStep has the session compute, off the loop.
func (h *handshake) startStep() {
	work := func(context.Context) error {
		h.session.Compute()
		return nil
	}
	_, err := h.stream.loop.startStep(noLane, h.site, work, func(error) {
		h.computing = false
		if h.over {
			h.finish()
		} else {
			h.stream.send(nil)
		}
	})
	h.computing = err == nil
	if err != nil {
		h.fail(err)
	}
}

func (h *handshake) cancel(cause error) { h.fail(cause) }

// fail spares a new connection the reset, which could overtake the alert.
func (h *handshake) fail(err error) {
	err = fmt.Errorf("TLS handshake with %v: %w", h.stream.RemoteAddr(), err)
	switch {
	case h.over:
	case h.midStream:
		h.stream.reset(err)
	default:
		h.stream.release(err, false)
	}
}

func (h *handshake) drop(cause error) {
	h.over, h.err = true, cause
	h.timeout.Stop()
	if h.computing {
		h.session.Interrupt()
	} else {
		h.finish()
	}
}

func (h *handshake) finish() {
	s := h.stream
	l := s.loop
	if h.session != nil {
		h.session.Abandon()
	}
	l.requests.end(&h.request)
	l.enqueue(step(func() {
		l.unpinClock()
		s.owed--
		if h.err == nil && !l.isOpen() {
			s.abort(ErrClosed)
		}
		if h.err == nil && s.isReleased() && !h.midStream {
			h.err = s.closedError()
		}
		h.done(h.err)
	}))
}

func catchAsError(fn func(), after func(error)) {
	catch(fn, func(panicked *PanicError) {
		if panicked != nil {
			after(panicked)
		} else {
			after(nil)
		}
	})
}
