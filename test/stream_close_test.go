package test_test

import (
	"errors"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/sys"
	"github.com/evloop/evloop/internal/testos"
)

func TestCloseDeliversToAPeerThatReadsLate(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	closed := reportClose(s)
	put(t, s, noise())
	must(t, s.Close())
	wantErr(t, s.Close(), evloop.ErrClosed)
	if settle(t, l); !l.Alive() {
		t.Error("output to deliver does not keep the loop alive")
	}
	beside(t, l, receivesAll(peer, noise()))
	must(t, closed.wait(t, l)) // though the peer stays open and silent
}

func TestCloseDeliversToAPeerThatIsStillSending(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		narrow(t, s)
		closed := reportClose(s)
		put(t, peer, "unread")
		put(t, s, noise()[:2<<20])
		must(t, s.Close())
		beside(t, l, func() error { _, err := peer.Write(noise()[:5<<20]); return err })
		beside(t, l, receivesAll(peer, noise()[:2<<20]))
		must(t, closeSocket(peer))
		must(t, closed.wait(t, l))
	})
}

func TestCrowdOfClosesDeliversToPeersThatAreStillSending(t *testing.T) {
	l := newLoop(t, nil)
	var streams []*evloop.Stream
	var peers []func() error
	for range 3 {
		s, peer := overTCP(t, l)
		put(t, peer, "unread")
		awaitInput(t, s)
		streams = append(streams, s)
		peers = append(peers, func() error {
			_, err := peer.Write(noise()[:5<<20])
			return errors.Join(err, receivesAll(peer, "bye")(), peer.Close())
		})
	}
	var reports []*closeReport
	for _, s := range streams {
		reports = append(reports, reportClose(s))
		put(t, s, "bye")
		must(t, s.Close())
	}
	beside(t, l, peers...)
	for _, closed := range reports {
		must(t, closed.wait(t, l))
	}
}

// closeSocket closes a peer with no TLS farewell, which a closed stream would refuse.
func closeSocket(peer net.Conn) error {
	if _, ok := peer.(*net.UnixConn); ok {
		return peer.Close()
	}
	return tcpUnder(peer).Close()
}

func TestCloseEndsThoughThePeerNeverStopsSending(t *testing.T) {
	l := newLoop(t, &evloop.Options{CloseTimeout: 50 * time.Millisecond})
	s, peer := overUnix(t, l)
	closed := reportClose(s)
	put(t, peer, "chatter")
	put(t, s, "bye")
	must(t, s.Close())
	defer l.Every(time.Millisecond, func() { _, _ = peer.Write([]byte("chatter")) }).Stop()
	must(t, closed.wait(t, l))
	must(t, receives(peer, "bye")())
}

func TestCloseWithUnreadInputIsNoReset(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	put(t, peer, "unread")
	awaitInput(t, s)
	must(t, s.Close())
	run(t, l)
	must(t, receivesAll(peer, "")())
}

func TestCloseGivesUpOnAPeerThatNeverReads(t *testing.T) {
	for name, sendBuffer := range map[string]int{"in the backlog": 64 << 10, "in the kernel": 4 << 20} {
		t.Run(name, func(t *testing.T) {
			if name == "in the kernel" {
				testos.NeedSendQueue(t)
			}
			// The wait is on real time, also with a virtual clock.
			const timeout = 40 * time.Millisecond
			l := newLoop(t, &evloop.Options{CloseTimeout: timeout, VirtualTime: true})
			s, peer := overTCP(t, l)
			must(t, s.Control(func(fd int) error { return testos.SendBuffer.Set(fd, sendBuffer) }))
			must(t, tcpUnder(peer).SetReadBuffer(32<<10))
			closed, start, ticks := reportClose(s), time.Now(), 0
			size := 384 << 10 // Linux caps the send buffer at little more
			if runtime.GOOS == "darwin" {
				size = 2 << 20 // loopback's first window would take the smaller amount whole
			}
			put(t, s, noise()[:size])
			must(t, s.Close())
			for ; l.Alive(); ticks++ {
				must(t, l.RunOnce())
			}
			wantErr(t, closed.err, os.ErrDeadlineExceeded)
			if waited := time.Since(start); waited < timeout || ticks > 100 {
				t.Errorf("gave up after %v and %d ticks", waited, ticks)
			}
			wantReset(t, peer)
		})
	}
}

func TestCloseReportsBytesWrittenToAPeerThatHadLeft(t *testing.T) {
	testos.NeedSendQueue(t)
	for _, data := range []string{"x", "longer"} {
		l := newLoop(t, nil)
		s, peer := overTCP(t, l)
		must(t, peer.Close())
		awaitInput(t, s)
		put(t, s, data)
		must(t, s.Close())
		if err := reportClose(s).wait(t, l); !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%q was lost, and OnClose got %v", data, err)
		}
	}
}

func TestPeersResetIsAnErrorNotAnEnd(t *testing.T) {
	l := newLoop(t, nil)
	for _, connect := range []transport{overTCP, overTLS} {
		s, peer := connect(t, l)
		collectInput(s)
		s.OnEnd(func([]byte) { t.Error("OnEnd ran") })
		resetPeer(t, peer)
		wantErr(t, reportClose(s).wait(t, l), syscall.ECONNRESET)
	}
}

func TestResetThatSendfileTookIsStillNotAnEnd(t *testing.T) {
	testos.NeedResets(t)
	l := oneSlotLoop(t, 0)
	s, peer := overTCP(t, l)
	f := openOnLoop(t, l, fileWith(t, []byte("file")), os.O_RDONLY)
	defer takeFileSlot(t, l)()
	s.SetThrottle(false)
	collectInput(s)
	s.OnEnd(func([]byte) {
		t.Error("OnEnd ran")
		s.Abort()
	})
	s.SendFile(t.Context(), f, 0, -1, nil)
	resetPeer(t, peer)
	awaitInput(t, s)
	must(t, s.Control(func(fd int) error { // as the job would, had it a slot
		_, err := testos.PendingError.Get(fd)
		return err
	}))
	wantErr(t, reportClose(s).wait(t, l), syscall.ECONNRESET)
}

func TestDroppedBytesAreLoggedWithoutOnClose(t *testing.T) {
	logger, log := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	s, peer := overTCP(t, l)
	put(t, s, "lost")
	s.Abort()
	wantReset(t, peer)
	if strings.Count(log.String(), "bytes=4") != 1 {
		t.Errorf("logged %q", log.String())
	}
}

func TestClosedStreamIsHarmlessAndKeepsItsAddresses(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		remote, closed := s.RemoteAddr().String(), reportClose(s)
		must(t, l.Close())
		wantErr(t, closed.err, net.ErrClosed)
		s.Abort()
		s.Pause()
		s.Resume()
		s.SetIdleTimeout(time.Second)
		s.OnEnd(func([]byte) {})
		collectInput(s)
		_, err := s.Write([]byte("x"))
		for _, err := range []error{err, s.Close(), s.CloseWrite(), s.Control(func(int) error { return nil })} {
			wantErr(t, err, evloop.ErrClosed)
		}
		if s.Active() || s.LocalAddr().String() != peer.RemoteAddr().String() || s.RemoteAddr().String() != remote {
			t.Errorf("active: %v, from %v to %v", s.Active(), s.RemoteAddr(), s.LocalAddr())
		}
	})
}

func TestReusedDescriptorGetsNothingOfItsLastStream(t *testing.T) {
	testos.NeedNative(t, "events by descriptor")
	l := newLoop(t, nil)
	descriptor := func(s *evloop.Stream) (n int) {
		must(t, s.Control(func(fd int) error { n = fd; return nil }))
		return n
	}
	// Two streams are ready in one batch. The first to run closes the other and
	// adopts connections until one has its number.
	var streams [2]*evloop.Stream
	for i := range streams {
		s, peer := overTCP(t, l)
		put(t, peer, "old")
		awaitInput(t, s)
		streams[i] = s
	}
	var spares [16]struct{ near, far net.Conn }
	for i := range spares {
		spares[i].near, spares[i].far = connectedConns(t)
	}
	var heir *evloop.Stream
	var heirPeer net.Conn
	for i, s := range streams {
		s.OnData(func(p []byte) int {
			old := streams[1-i]
			fd := descriptor(old)
			old.Abort()
			for _, spare := range spares {
				next, err := l.Adopt(spare.near, nil)
				if must(t, err); descriptor(next) == fd {
					heir, heirPeer = next, spare.far
					break
				}
			}
			if heir == nil {
				t.Fatal("the descriptor was not reused")
			}
			heir.OnData(func(p []byte) int { t.Errorf("the heir got %q", p); return len(p) })
			_, err := old.Write([]byte("stale"))
			wantErr(t, err, evloop.ErrClosed)
			return len(p)
		})
	}
	tickUntil(t, l, func() bool { return heir != nil })
	put(t, heir, "new")
	must(t, heir.CloseWrite())
	beside(t, l, receivesAll(heirPeer, "new"))
}

func TestLoopSleepsWhenAClosedStreamsDuplicateGetsInput(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	other, _ := overTCP(t, l)
	collectInput(s)
	collectInput(other) // so that the loop still polls
	must(t, s.Control(func(fd int) error {
		duplicate, err := sys.DupFD(fd)
		t.Cleanup(func() { sys.Close(duplicate) })
		return err
	}))
	must(t, s.Close())
	put(t, peer, "anyone?")
	settle(t, l)
}

func TestLoopCloseDeliversWhatTheKernelCanTake(t *testing.T) {
	l := newLoop(t, nil)
	open, openPeer := overTCP(t, l)
	closing, closingPeer := overTLS(t, l)
	closed := reportClose(closing)
	put(t, open, "gathered")
	put(t, closing, "lingering")
	must(t, closing.Close())
	must(t, l.Close())
	must(t, receivesAll(openPeer, "gathered")())
	must(t, receivesAll(closingPeer, "lingering")())
	if !closed.closed || closed.err != nil {
		t.Errorf("OnClose: %+v", closed)
	}
}

func TestLoopCloseReportsADroppedBacklog(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	narrow(t, s)
	put(t, s, noise()[:2<<20])
	var tr trace
	s.Flush(func(err error) {
		wantErr(t, err, evloop.ErrClosed)
		tr.add("flush")
		s.Flush(func(err error) { wantErr(t, err, evloop.ErrClosed); tr.add("refused") })
	})
	s.OnClose(func(err error) { wantErr(t, err, evloop.ErrClosed) })
	if err := l.Close(); err == nil {
		t.Error("Close hid the loss")
	}
	tr.want(t, "flush", "refused")
	wantReset(t, peer)
}

func TestAbortResetsAlsoInsideLoopClose(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	must(t, l.Post(s.Abort))
	must(t, l.Close())
	wantReset(t, peer)
}

func TestCloseNoticesAResetWhoseErrorWasAlreadyTaken(t *testing.T) {
	testos.NeedResets(t)
	l := newLoop(t, &evloop.Options{CloseTimeout: 5 * time.Second})
	s, peer := overTCP(t, l)
	ended := false
	var cause error
	collectInput(s)
	s.OnEnd(func([]byte) { ended = true })
	s.OnClose(func(err error) { cause = err })
	must(t, peer.Close())
	tickUntil(t, l, func() bool { return ended })

	put(t, s, "for nobody")
	must(t, l.RunNoWait())
	awaitHangUp(t, s)
	must(t, s.Control(func(fd int) error {
		_, err := testos.PendingError.Get(fd)
		return err
	}))
	must(t, s.Close())
	run(t, l)
	wantErr(t, cause, syscall.ECONNRESET)
}

func TestVirtualTimeSeesThePeersEndsInACrowdOfCloses(t *testing.T) {
	testos.NeedSockets(t)
	l := newLoop(t, &evloop.Options{VirtualTime: true})
	var streams []*evloop.Stream
	var peers []peerConn
	ln, err := l.Listen("tcp", anyLoopbackPort, func(s *evloop.Stream) { streams = append(streams, s) })
	must(t, err)
	for range 8 {
		peers = append(peers, dialPeer(t, ln.Addr()))
	}
	tickUntil(t, l, func() bool { return len(streams) == len(peers) })
	must(t, ln.Close())

	open := len(streams)
	for i, s := range streams {
		put(t, s, "bye")
		must(t, l.RunNoWait())
		must(t, receives(peers[i], "bye")())
		must(t, peers[i].Close())
		awaitInput(t, s)
		s.OnClose(func(error) { open-- })
	}
	for _, s := range streams {
		must(t, s.Close())
	}
	l.AfterFunc(time.Hour, func() {
		if open > 0 {
			t.Errorf("the clock jumped past the ends of %d peers", open)
		}
	})
	run(t, l)
}
