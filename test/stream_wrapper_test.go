package test_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// channelConn is like an SSH channel: it hides what is beneath and has no deadlines.
type channelConn struct{ net.Conn }

func (channelConn) SetDeadline(time.Time) error      { return nil }
func (channelConn) SetReadDeadline(time.Time) error  { return nil }
func (channelConn) SetWriteDeadline(time.Time) error { return nil }

func adopt(t *testing.T, l *evloop.Loop, conn net.Conn) *evloop.Stream {
	t.Helper()
	s, err := l.Adopt(conn, nil)
	must(t, err)
	return s
}

// eachMemoryConn runs test with a net.Pipe, bare and as a channelConn.
func eachMemoryConn(t *testing.T, test func(*testing.T, *evloop.Loop, *evloop.Stream, net.Conn)) {
	for name, wrap := range map[string]func(net.Conn) net.Conn{
		"pipe":    func(conn net.Conn) net.Conn { return conn },
		"channel": func(conn net.Conn) net.Conn { return channelConn{conn} },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			near, peer := net.Pipe()
			t.Cleanup(func() { _ = peer.Close() })
			test(t, l, adopt(t, l, wrap(near)), peer)
		})
	}
}

func TestMemoryConnEchoesAndClosesAfterDelivery(t *testing.T) {
	eachMemoryConn(t, func(t *testing.T, l *evloop.Loop, s *evloop.Stream, peer net.Conn) {
		data := noise()[:2<<20]
		s.SetThrottle(true)
		echoStream(s)
		beside(t, l, func() error { _, err := peer.Write(data); return err }, receives(peer, data))
		wantErr(t, s.CloseWrite(), errors.ErrUnsupported)
		put(t, s, data)
		closed := reportClose(s)
		must(t, s.Close())
		beside(t, l, receivesAll(peer, data))
		must(t, closed.wait(t, l))
	})
}

func TestMemoryConnReportsOutputThatItsPeerLeft(t *testing.T) {
	eachMemoryConn(t, func(t *testing.T, l *evloop.Loop, s *evloop.Stream, peer net.Conn) {
		closed := reportClose(s)
		put(t, s, "never read")
		must(t, peer.Close())
		wantErr(t, closed.wait(t, l), io.ErrClosedPipe)
	})
}

func TestAbortedMemoryConnLeavesNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	eachMemoryConn(t, func(t *testing.T, l *evloop.Loop, s *evloop.Stream, _ net.Conn) {
		collectInput(s)
		put(t, s, noise()[:1<<20])
		settle(t, l)
		closed := reportClose(s)
		s.Abort()
		wantErr(t, closed.wait(t, l), evloop.ErrClosed)
		goleak.VerifyNone(t, before, goleak.IgnoreAnyFunction("testing.(*T).Run"))
	})
}

func TestPausedMemoryConnHoldsItsPeerBack(t *testing.T) {
	eachMemoryConn(t, func(t *testing.T, l *evloop.Loop, s *evloop.Stream, peer net.Conn) {
		s.OnData(func(p []byte) int { s.Pause(); return len(p) })
		must(t, peer.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		taken := 0
		beside(t, l, func() error { taken, _ = peer.Write(noise()); return nil })
		if taken > 512<<10 {
			t.Errorf("a paused stream took %d bytes", taken)
		}
	})
}

func TestDetachedMemoryConnKeepsItsInputAndComesBack(t *testing.T) {
	eachMemoryConn(t, func(t *testing.T, l *evloop.Loop, s *evloop.Stream, peer net.Conn) {
		sends := func(text string) func() error {
			return func() error { _, err := io.WriteString(peer, text); return err }
		}
		for _, readsFirst := range []bool{true, false} {
			collectInput(s)
			settle(t, l) // a read is waiting
			var conn net.Conn
			s.Detach(t.Context(), func(c net.Conn, err error) { must(t, err); conn = c })
			tickUntil(t, l, func() bool { return conn != nil })
			if readsFirst {
				beside(t, l, sends("outside"), receives(conn, "outside"))
			}
			s = adopt(t, l, conn)
			got := collectInput(s)
			beside(t, l, sends("inside"))
			tickUntil(t, l, func() bool { return got.String() == "inside" })
		}
	})
}

func TestLoopCloseDeliversToAPromptPeerAndReportsAStalledOne(t *testing.T) {
	eachMemoryConn(t, func(t *testing.T, l *evloop.Loop, s *evloop.Stream, peer net.Conn) {
		got := make(chan error, 1)
		go func() { got <- receivesAll(peer, noise()[:1<<20])() }()
		put(t, s, noise()[:1<<20])
		must(t, l.Close())
		must(t, await(t, got))
	})
	eachMemoryConn(t, func(t *testing.T, l *evloop.Loop, s *evloop.Stream, _ net.Conn) {
		reportClose(s)
		put(t, s, "never read")
		wantErr(t, l.Close(), evloop.ErrClosed)
	})
}

func TestPipeIntoAConnWithoutCloseWriteReportsWhatItCuts(t *testing.T) {
	eachMemoryConn(t, func(t *testing.T, l *evloop.Loop, backend *evloop.Stream, server net.Conn) {
		front, client := overTCP(t, l)
		reportClose(front)
		closed := reportClose(backend)
		forward, back := errors.New("not done"), error(nil)
		front.PipeTo(t.Context(), backend, func(_ int64, err error) { forward = err })
		backend.PipeTo(t.Context(), front, func(_ int64, err error) { back = err })
		beside(t, l, sendsAndEnds(client, noise()[:1<<20]), receivesAll(server, noise()[:1<<20]))
		wantErr(t, closed.wait(t, l), io.ErrUnexpectedEOF)
		must(t, forward)
		wantErr(t, back, evloop.ErrClosed)
		wantReset(t, client)
	})
}

func TestUnreferencedConnWithInputDoesNotKeepTheLoopAlive(t *testing.T) {
	eachMemoryConn(t, func(t *testing.T, l *evloop.Loop, s *evloop.Stream, peer net.Conn) {
		collectInput(s)
		s.Unref()
		put(t, peer, "one")
		put(t, peer, "two") // so the first has been announced
		if l.Alive() {
			t.Error("the loop is alive")
		}
	})
}

func TestAbortOfAnAdoptedTLSConnIsNoCloseNotify(t *testing.T) {
	type embedded struct{ *tls.Conn }
	for name, wrap := range map[string]func(*tls.Conn) net.Conn{
		"bare":     func(conn *tls.Conn) net.Conn { return conn },
		"embedded": func(conn *tls.Conn) net.Conn { return embedded{conn} },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			socket, err := net.Listen("tcp", anyLoopbackPort)
			must(t, err)
			config := streamIdentity().Client()
			config.ServerName = "localhost"
			peer := tls.Client(dialPeer(t, socket.Addr()), config)
			near, err := socket.Accept()
			must(t, errors.Join(err, socket.Close()))
			s := adopt(t, l, wrap(tls.Server(near, streamIdentity().Server())))
			if state, ok := s.ConnectionState(); !ok || state.HandshakeComplete {
				t.Errorf("before the handshake: %v, %v", state.HandshakeComplete, ok)
			}
			echoStream(s)
			beside(t, l, func() error { _, err := io.WriteString(peer, "hello"); return err }, receives(peer, "hello"))
			if state, _ := s.ConnectionState(); state.ServerName != "localhost" {
				t.Errorf("the server's name is %q", state.ServerName)
			}
			closed := reportClose(s)
			s.Abort()
			wantErr(t, closed.wait(t, l), evloop.ErrClosed)
			wantReset(t, peer)
		})
	}
}

func TestAdoptVoidsDeadlinesAndAWrappersOwnEndTheStream(t *testing.T) {
	l := newLoop(t, nil)
	near, peer := net.Pipe()
	must(t, near.SetDeadline(time.Now().Add(-time.Second)))
	s := adopt(t, l, near)
	got, closed := collectInput(s), reportClose(s)
	beside(t, l, func() error { _, err := io.WriteString(peer, "alive"); return err })
	tickUntil(t, l, func() bool { return got.Len() > 0 })
	must(t, near.SetReadDeadline(time.Now()))
	wantErr(t, closed.wait(t, l), os.ErrDeadlineExceeded)
}

// proxiedConn learns its peer's address from a first line, as the PROXY protocol does.
type proxiedConn struct {
	net.Conn
	input  *bufio.Reader
	header func() string
}

func wrapProxied(conn net.Conn) net.Conn {
	c := &proxiedConn{Conn: conn, input: bufio.NewReader(conn)}
	c.header = sync.OnceValue(func() string {
		line, _ := c.input.ReadString('\n')
		return strings.TrimSpace(line)
	})
	return c
}

func (c *proxiedConn) RemoteAddr() net.Addr { return &net.UnixAddr{Name: c.header()} }

func (c *proxiedConn) Read(p []byte) (int, error) {
	c.header()
	return c.input.Read(p)
}

func greetByAddress(s *evloop.Stream) {
	_, _ = io.WriteString(s, s.RemoteAddr().String())
	_ = s.Close()
}

func TestClientThatSendsNoHeaderHoldsNobodyUpAndTimesOut(t *testing.T) {
	l := newLoop(t, &evloop.Options{HandshakeTimeout: 300 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
	ln, err := l.Serve(listenWrapped(t, wrapProxied), greetByAddress)
	must(t, err)
	silent, talker := dialPeer(t, ln.Addr()), dialPeer(t, ln.Addr())
	put(t, talker, "talker\n")
	beside(t, l, receivesAll(talker, "talker"), receivesAll(silent, ""))
}

func TestAdoptDoesNotWaitForAHeader(t *testing.T) {
	l := newLoop(t, nil)
	near, peer := net.Pipe()
	s := adopt(t, l, wrapProxied(near))
	if addr := s.RemoteAddr(); addr.String() != "unknown" {
		t.Errorf("before the header the address is %v", addr)
	}
	s.OnData(func(p []byte) int { greetByAddress(s); return len(p) })
	beside(t, l, func() error { _, err := io.WriteString(peer, "late\nx"); return err }, receivesAll(peer, "late"))
}

func TestShutdownServesTheClientsThatAWrapperHasAccepted(t *testing.T) {
	const clients = 5
	for _, grouped := range []bool{false, true} {
		l := newLoop(t, nil)
		var accepted atomic.Int32
		socket := listenWrapped(t, func(conn net.Conn) net.Conn { accepted.Add(1); return wrapProxied(conn) })
		serve := func(l *evloop.Loop, _ int) error { _, err := l.Serve(socket, greetByAddress); return err }
		shutdown, wait := l.Shutdown, func() error { return l.Run(context.Background()) }
		if grouped {
			g, err := evloop.NewGroup(&evloop.GroupOptions{Loops: 2})
			must(t, err)
			must(t, g.Start(serve))
			shutdown, wait = g.Shutdown, g.Wait
		} else {
			must(t, serve(l, 0))
		}
		var peers []peerConn
		for range clients {
			peers = append(peers, dialPeer(t, socket.Addr()))
		}
		for accepted.Load() < clients {
			runtime.Gosched()
		}
		shutdown(patience)
		ended := make(chan error, 1)
		go func() { ended <- wait() }()
		for _, peer := range peers {
			put(t, peer, "served\n")
			must(t, errors.Join(receivesAll(peer, "served")(), peer.Close()))
		}
		must(t, await(t, ended))
	}
}

func TestWrapperThatReturnsPlainSocketsIsAskedForEach(t *testing.T) {
	l := newLoop(t, nil)
	socket := listenWrapped(t, func(conn net.Conn) net.Conn { _, _ = io.WriteString(conn, "wrapper "); return conn })
	ln, err := l.Serve(socket, echoStream)
	must(t, err)
	peer := dialPeer(t, ln.Addr())
	beside(t, l, sendsAndEnds(peer, []byte("echo")), receivesAll(peer, "wrapper echo"))
	closed := reportClose(ln)
	must(t, socket.Close())
	wantErr(t, closed.wait(t, l), net.ErrClosed)
}

func TestServeTLSOverAWrapper(t *testing.T) {
	l := newLoop(t, nil)
	ln, err := l.ServeTLS(listenWrapped(t, wrapProxied), streamIdentity().Server(), greetByAddress)
	must(t, err)
	raw := dialPeer(t, ln.Addr())
	put(t, raw, "secured\n")
	config := streamIdentity().Client()
	config.ServerName = "localhost"
	beside(t, l, receivesAll(tls.Client(raw, config), "secured"))
}

func TestGroupEndsWithItsListener(t *testing.T) {
	checkLeaks(t)
	socket := listenWrapped(t, wrapOpenly)
	g, err := evloop.NewGroup(&evloop.GroupOptions{Loops: 2})
	must(t, err)
	causes := make(chan error, g.Len())
	must(t, g.Start(func(l *evloop.Loop, _ int) error {
		ln, err := l.Serve(socket, echoStream)
		if err == nil {
			ln.OnClose(func(err error) { causes <- err })
		}
		return err
	}))
	must(t, socket.Close())
	for range g.Len() {
		wantErr(t, await(t, causes), net.ErrClosed)
	}
	must(t, g.Wait())
}

func TestCloseOverAHiddenSocketOutlastsAPeerThatSpeaksLate(t *testing.T) {
	l := newLoop(t, nil)
	data := noise()[:512<<10]
	hide := func(conn net.Conn) net.Conn { return struct{ peerConn }{conn.(peerConn)} }
	var closed *closeReport
	ln, err := l.Serve(listenWrapped(t, hide), func(s *evloop.Stream) {
		closed = reportClose(s)
		put(t, s, data)
		must(t, s.Close())
	})
	must(t, err)
	peer := dialPeer(t, ln.Addr())
	beside(t, l, func() error {
		time.Sleep(150 * time.Millisecond) // a stream that took silence for delivery has closed by now
		_, err := io.WriteString(peer, "still here")
		return errors.Join(err, receivesAll(peer, data)(), peer.Close())
	})
	must(t, closed.wait(t, l))
}

func TestAdoptedSocketSurvivesItsFirstOwnersClose(t *testing.T) {
	testos.NeedUnix(t, "a duplicate of a socket")
	l := newLoop(t, nil)
	socket := plainListener(t)
	conn := dialPeer(t, socket.Addr())
	peer := acceptPeer(t, socket)
	echoStream(adopt(t, l, conn))
	wantErr(t, conn.Close(), net.ErrClosed)
	beside(t, l, sendsAndEnds(peer, []byte("echo")), receivesAll(peer, "echo"))
}
