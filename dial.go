package evloop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/dnsquery"
	"github.com/evloop/evloop/internal/oserr"
	"github.com/evloop/evloop/internal/transport"
)

// Dial connects to address and gives done the stream. Networks and addresses are
// those of [net.Dial], for tcp and unix. Neither resolving nor connecting blocks the
// loop or uses a slot of the pool. With a nil done the connection is closed again.
func (l *Loop) Dial(ctx context.Context, network, address string, done func(*Stream, error)) {
	at := site{"Dial", funcPC(done)}
	l.dial(ctx, at, network, address, func(s *Stream, err error) { l.handOver(at, s, err, done) })
}

// dial connects off the loop, and calls connected as a callback.
func (l *Loop) dial(ctx context.Context, at site, network, address string, connected func(*Stream, error)) {
	if err := cmp.Or(l.checkStart(ctx, at.kind), transport.CheckNetwork(network)); err != nil {
		failRequest(l, connected, err)
		return
	}
	cutOffs := l.requests.cutOffs
	finish := func(c transport.Connection, err error) {
		switch {
		case !l.isOpen(), err == nil && l.requests.cutOffs != cutOffs: // the job may have missed its cancellation
			if err == nil {
				c.Discard(false)
			}
			connected(nil, ErrClosed)
		case errors.Is(err, context.Canceled) && ctx.Err() == nil: // a shutdown cut it off
			connected(nil, ErrClosed)
		case err != nil:
			connected(nil, err)
		case c.Connecting:
			m := &connectMark{stream: l.newDialled(c, address), network: network, connected: connected}
			m.start(ctx, at)
		default:
			connected(l.newDialled(c, address), nil)
		}
	}
	if l.sim != nil {
		l.sim.dial(ctx, at, network, address, finish)
		return
	}
	startJob(ctx, l, noLane, at, func(ctx context.Context) (transport.Connection, error) {
		return l.openConnection(ctx, network, address)
	}, finish)
}

// openConnection runs off the loop, where the system calls of many dials overlap.
func (l *Loop) openConnection(ctx context.Context, network, address string) (transport.Connection, error) {
	if l.opts.Dialer == nil && l.bubble == nil {
		c, begun := transport.Connect(network, address)
		if begun {
			return c, nil
		}
	}
	conn, err := l.connect(ctx, network, address)
	if err != nil {
		return transport.Connection{}, err
	}
	c, err := transport.FromConn(conn)
	if err != nil {
		return c, errors.Join(err, conn.Close())
	}
	return c, nil
}

func (l *Loop) newDialled(c transport.Connection, address string) *Stream {
	from := newOrigin(c, nil)
	from.host, _, _ = net.SplitHostPort(address) // empty for a path
	return l.newStream(c, from)
}

// connectMark is the rest of a dial, which the loop itself waits for as the first thing in its stream's output.
type connectMark struct {
	request
	stream    *Stream
	network   string
	connected func(*Stream, error)
}

func (m *connectMark) start(ctx context.Context, at site) {
	s := m.stream
	s.loop.requests.begin(m, at)
	s.loop.watch(ctx, &m.request)
	s.loop.pinClock()
	s.Unref() // a shutdown counts it as the request
	s.suspendInput()
	s.queueBarrier(m)
}

func (m *connectMark) reached() (waits Events, done bool) {
	s := m.stream
	switch err := s.connectError(); {
	case err == nil:
		m.drop(nil)
		s.unsuspendInput(readOpen)
		return 0, true
	case transport.WouldBlock(err):
		return Writable, false
	default:
		m.cancel(os.NewSyscallError("connect", err))
		return 0, false
	}
}

func (m *connectMark) cancel(cause error) {
	if errors.Is(cause, context.DeadlineExceeded) {
		cause = dialTimeoutError{}
	}
	m.stream.reset(&net.OpError{Op: "dial", Net: m.network, Addr: m.stream.RemoteAddr(), Err: cause})
}

func (m *connectMark) drop(cause error) {
	s, l := m.stream, m.stream.loop
	l.requests.end(&m.request)
	s.later(func() {
		l.unpinClock()
		s.Ref()
		l.invoke(m.site.pc, func() {
			if cause == nil && l.isOpen() && !s.isReleased() {
				m.connected(s, nil)
			} else {
				m.connected(nil, cmp.Or(cause, ErrClosed))
			}
		})
	})
}

// dialTimeoutError matches both errors that a dial by package net can time out with.
type dialTimeoutError struct{}

func (dialTimeoutError) Error() string   { return os.ErrDeadlineExceeded.Error() }
func (dialTimeoutError) Timeout() bool   { return true }
func (dialTimeoutError) Temporary() bool { return true }

func (dialTimeoutError) Is(target error) bool {
	return target == os.ErrDeadlineExceeded || target == context.DeadlineExceeded
}

// handOver gives done the outcome of a dial, inside a callback.
func (l *Loop) handOver(at site, s *Stream, err error, done func(*Stream, error)) {
	switch {
	case done == nil && err == nil:
		s.release(nil, false)
	case done == nil:
		l.logUnclaimed(at, err)
	case err != nil:
		done(nil, err)
	default:
		defer s.abortOnPanic()
		done(s, nil)
	}
}

// connect runs off the loop. It leaves no query behind, however it ends.
func (l *Loop) connect(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := *cmp.Or(l.opts.Dialer, new(net.Dialer))
	q := dnsquery.New(ctx, dialer.Resolver)
	defer q.Stop()
	dialer.Resolver = q.Resolver()
	if dialer.Timeout > 0 { // it covers all the tries
		if deadline := time.Now().Add(dialer.Timeout); dialer.Deadline.IsZero() || deadline.Before(dialer.Deadline) {
			dialer.Deadline = deadline
		}
	}
	var delay time.Duration
	for {
		conn, err := dialer.DialContext(ctx, network, address)
		if err == nil {
			return conn, nil
		}
		// Where TCP would wait for room in the listener's queue, a Unix socket fails at once.
		if network != "unix" || !errors.Is(err, syscall.EAGAIN) {
			return nil, withDeadlineCause(ctx, oserr.Match(err))
		}
		delay = backoff.Next(delay, time.Millisecond, 50*time.Millisecond)
		select {
		case <-ctx.Done(): // the next try says so
		case <-time.After(delay):
		}
	}
}

// withDeadlineCause makes err match context.DeadlineExceeded if ctx's deadline has
// passed. Package net also sets it on the socket, which may notice first.
func withDeadlineCause(ctx context.Context, err error) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) && !errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", err, context.DeadlineExceeded)
	}
	return err
}
