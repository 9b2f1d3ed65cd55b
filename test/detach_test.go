package test_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// detachReport is what Detach's done was given.
type detachReport struct {
	closeReport
	conn net.Conn
}

func (r *detachReport) done(conn net.Conn, err error) { r.closed, r.conn, r.err = true, conn, err }

func detach(t *testing.T, l *evloop.Loop, s *evloop.Stream) net.Conn {
	t.Helper()
	var r detachReport
	s.Detach(t.Context(), r.done)
	must(t, r.wait(t, l))
	t.Cleanup(func() { _ = r.conn.Close() })
	return r.conn
}

func TestDetachInOnDataKeepsEveryByteInOrder(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		var r detachReport
		s.OnData(eachLine(func(string) {
			put(t, s, noise()[:8<<20])
			s.Detach(t.Context(), r.done)
			_, err := s.Write([]byte("late"))
			wantErr(t, err, evloop.ErrClosed)
			wantErr(t, s.Close(), evloop.ErrClosed)
		}))
		closed := reportClose(s)
		put(t, peer, "upgrade\nleft ")
		beside(t, l, receives(peer, noise()[:8<<20]))
		must(t, errors.Join(closed.wait(t, l), r.err, l.Close()))
		defer r.conn.Close()
		if r.conn.RemoteAddr().String() != s.RemoteAddr().String() {
			t.Errorf("the peer is %v", r.conn.RemoteAddr())
		}
		go func() { _ = sendsAndEnds(peer, []byte("over"))() }() // a failure shows below
		must(t, receivesAll(r.conn, "left over")())
		go func() { _ = sendsAndEnds(r.conn.(peerConn), []byte("reply"))() }()
		must(t, receivesAll(peer, "reply")())
	})
}

func TestFlushAfterDetachReportsNoLoss(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	var r detachReport
	var flushed closeReport
	s.OnData(eachLine(func(string) {
		put(t, s, "switching")
		s.Detach(t.Context(), r.done)
		s.Flush(func(err error) { flushed.closed, flushed.err = true, err })
	}))
	put(t, peer, "upgrade\n")
	must(t, r.wait(t, l))
	must(t, errors.Join(r.conn.Close(), flushed.wait(t, l), receivesAll(peer, "switching")()))
}

func TestAdoptTakesADetachedConnectionBack(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		_, secure := s.ConnectionState()
		offered := false
		s.OnData(func([]byte) int { offered = true; return 0 })
		beside(t, l, func() error { _, err := io.WriteString(peer, "abc"); return err })
		tickUntil(t, l, func() bool { return offered })
		conn := detach(t, l, s)
		go func() { _, _ = io.WriteString(peer, "defgh") }() // a failure shows below
		must(t, receives(conn, "abcd")())

		s, err := l.Adopt(conn, []byte("d"))
		must(t, err)
		if _, ok := s.ConnectionState(); ok != secure {
			t.Errorf("TLS: %v", ok)
		}
		echoStream(s)
		beside(t, l, receives(peer, "defgh"))
		conn = detach(t, l, s)
		s, err = l.Adopt(conn, nil)
		must(t, err)
		echoStream(s)
		beside(t, l, sendsAndEnds(peer, noise()[:1<<20]), receivesAll(peer, noise()[:1<<20]))
	})
}

func TestDetachedTLSSurvivesAWriteTimeout(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTLS(t, l)
	conn := detach(t, l, s)
	if !conn.(interface{ ConnectionState() tls.ConnectionState }).ConnectionState().HandshakeComplete {
		t.Error("the connection has no TLS state")
	}
	must(t, conn.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
	n, err := conn.Write(noise())
	wantErr(t, err, os.ErrDeadlineExceeded)
	must(t, conn.SetDeadline(time.Time{}))
	must(t, receives(peer, noise()[:n])()) // all that was counted arrives, with no further Write
	put(t, conn, "more")
	must(t, conn.Close())
	wantErr(t, conn.Close(), net.ErrClosed)
	must(t, receivesAll(peer, "more")())
}

func TestDetachThatCannotDeliverAbortsTheStream(t *testing.T) {
	for want, cut := range map[error]func(*evloop.Loop, context.CancelFunc){
		context.Canceled:       func(_ *evloop.Loop, cancel context.CancelFunc) { cancel() },
		os.ErrDeadlineExceeded: func(*evloop.Loop, context.CancelFunc) {},
		evloop.ErrClosed:       func(l *evloop.Loop, _ context.CancelFunc) { _ = l.Close() },
	} {
		l := newLoop(t, &evloop.Options{CloseTimeout: 200 * time.Millisecond})
		s, peer := overTCP(t, l)
		closed := reportClose(s)
		put(t, s, noise())
		ctx, cancel := context.WithCancel(t.Context())
		var r detachReport
		s.Detach(ctx, r.done)
		cut(l, cancel)
		wantErr(t, closed.wait(t, l), want)
		wantErr(t, r.err, want)
		wantReset(t, peer)
		cancel()
	}
}

func TestDetachLeavesAPipeAsItWas(t *testing.T) {
	l := newLoop(t, nil)
	testos.NeedProcesses(t)
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	s, err := l.AdoptFile(w)
	must(t, err)
	var report detachReport
	s.Detach(t.Context(), report.done)
	wantErr(t, report.wait(t, l), errors.ErrUnsupported)
	put(t, s, "still open")
	beside(t, l, receives(r, "still open"))
}

func TestDetachWithoutAFreeDescriptorResetsThePeer(t *testing.T) {
	testos.NeedNative(t, "a Detach that takes a descriptor")
	if !inOwnProcess(t) {
		return
	}
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	hoard := hoardDescriptors(t)
	var r detachReport
	s.Detach(t.Context(), r.done)
	err := r.wait(t, l)
	for _, f := range hoard {
		must(t, f.Close())
	}
	wantErr(t, err, syscall.EMFILE)
	wantReset(t, peer)
}

// The kernel reports a reset once, so the connection would show its new owner an orderly end.
func TestDetachRefusesAStreamThatHasReadAReset(t *testing.T) {
	testos.NeedResets(t)
	for name, connect := range map[string]transport{"tcp": overTCP, "tls": overTLS, "wrapper": overWrapper} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			s, peer := connect(t, l)
			closed, offers := reportClose(s), 0
			var r detachReport
			s.OnData(func([]byte) int {
				if offers++; offers == 2 { // what was declined is offered again ahead of the reset
					s.Detach(t.Context(), r.done)
				}
				return 0
			})
			put(t, peer, "x")
			tickUntil(t, l, func() bool { return offers == 1 })
			resetPeer(t, peer)
			wantErr(t, r.wait(t, l), syscall.ECONNRESET)
			wantErr(t, closed.wait(t, l), syscall.ECONNRESET)
			if r.conn != nil {
				t.Error("done got a connection")
			}
		})
	}
}
