package test_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func TestReplyUnderWayOutlivesThePeersEnd(t *testing.T) {
	data := noise()[:4<<20]
	replies := map[string]func(*testing.T, *evloop.Loop) func(*evloop.Stream){
		"flushes": func(t *testing.T, _ *evloop.Loop) func(*evloop.Stream) {
			return func(s *evloop.Stream) { writeInChunks(t, s, data) }
		},
		"files": func(t *testing.T, l *evloop.Loop) func(*evloop.Stream) {
			f := openOnLoop(t, l, fileWith(t, data), os.O_RDONLY)
			return func(s *evloop.Stream) {
				s.SendFile(t.Context(), f, 0, 1<<20, func(int64, error) { s.SendFile(t.Context(), f, 1<<20, -1, nil) })
			}
		},
		"pipe": func(t *testing.T, l *evloop.Loop) func(*evloop.Stream) {
			src, feeder := overTCP(t, l)
			return func(s *evloop.Stream) {
				src.PipeTo(t.Context(), s, nil)
				go func() { _ = sendsAndEnds(feeder, data)() }() // a failure shows as a short reply
			}
		},
	}
	for name, prepare := range replies {
		t.Run(name, func(t *testing.T) {
			eachTransport(t, func(t *testing.T, connect transport) {
				l := newLoop(t, nil)
				reply := prepare(t, l)
				s, peer := connect(t, l)
				s.SetThrottle(false) // so that the end is seen at once
				s.OnData(func(p []byte) int { reply(s); return len(p) })
				closed := reportClose(s)
				beside(t, l, sendsAndEnds(peer, []byte("?")), receivesAll(peer, data))
				must(t, closed.wait(t, l))
			})
		})
	}
}

func writeInChunks(t *testing.T, s *evloop.Stream, data []byte) {
	n := min(len(data), 32<<10)
	if n > 0 {
		put(t, s, data[:n])
		s.Flush(func(error) { writeInChunks(t, s, data[n:]) })
	}
}

func TestResetClosesAStreamThatWaitsForItsReply(t *testing.T) {
	l := newLoop(t, nil)
	silent, _ := overTCP(t, l)
	silent.OnClose(func(error) {})
	s, peer := overTCP(t, l)
	collectInput(s)
	silent.PipeTo(t.Context(), s, nil)
	closed := reportClose(s)
	must(t, peer.CloseWrite())
	tickUntil(t, l, func() bool { return !s.Active() })
	resetPeer(t, peer)
	if closed.wait(t, l) == nil {
		t.Error("OnClose got nil")
	}
}

func TestUnixPeerThatHasGoneClosesAStreamThatWaitsForItsReply(t *testing.T) {
	testos.NeedNative(t, "seeing a hang-up")
	l := newLoop(t, nil)
	s, peer := overUnix(t, l)
	silent, _ := overTCP(t, l)
	collectInput(s)
	silent.PipeTo(t.Context(), s, nil)
	closed := reportClose(s)
	must(t, peer.Close())
	wantErr(t, closed.wait(t, l), syscall.EPIPE)
}

func TestEarlyReplyReachesAReaderThatTheFlushStarts(t *testing.T) {
	testos.NeedNative(t, "reading after a reset")
	for name, open := range map[string]transport{"tcp": overTCP, "unix": overUnix, "tls": overTLS} {
		for _, reads := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " reads=", reads), func(t *testing.T) {
				l := newLoop(t, &evloop.Options{CloseTimeout: time.Hour})
				s, peer := open(t, l)
				got, closed := new(bytes.Buffer), reportClose(s)
				put(t, s, noise()[:12<<20])
				s.Flush(func(error) {
					if reads {
						got = collectInput(s)
					}
				})
				put(t, peer, "too large")
				if secure, ok := peer.(*tls.Conn); ok {
					must(t, secure.NetConn().Close())
				} else {
					must(t, peer.Close())
				}
				if err := closed.wait(t, l); err == nil || reads && got.String() != "too large" {
					t.Errorf("read %q, and closed with %v", got, err)
				}
			})
		}
	}
}

func TestWriteAfterThePeersEndIsReported(t *testing.T) {
	logger, log := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	s, peer := overTCP(t, l)
	collectInput(s)
	must(t, peer.CloseWrite())
	must(t, reportClose(s).wait(t, l))
	must(t, flushResult(t, l, s))
	for range 2 {
		_, err := s.Write([]byte("late"))
		wantErr(t, err, evloop.ErrClosed)
	}
	wantErr(t, flushResult(t, l, s), evloop.ErrClosed)
	if strings.Count(log.String(), "OnEnd") != 1 {
		t.Errorf("logged %q", log)
	}
}

func flushResult(t *testing.T, l *evloop.Loop, s *evloop.Stream) error {
	var r closeReport
	s.Flush(func(err error) { r = closeReport{true, err} })
	return r.wait(t, l)
}

func TestFlushAfterCloseReportsNoLoss(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, _ := connect(t, l)
		put(t, s, "all")
		must(t, s.Close())
		must(t, flushResult(t, l, s))
		must(t, reportClose(s).wait(t, l))
		must(t, flushResult(t, l, s))
	})
}

func TestEarlyReplyIsReadBeforeAFailedWriteCloses(t *testing.T) {
	for name, pause := range map[string]bool{"reading": false, "paused": true} {
		t.Run(name, func(t *testing.T) {
			eachTransport(t, func(t *testing.T, connect transport) {
				l := newLoop(t, nil)
				s, peer := connect(t, l)
				narrow(t, s)
				got, closed := collectInput(s), reportClose(s)
				put(t, s, noise()[:4<<20])
				put(t, peer, "too large")
				must(t, closeSocket(peer))
				awaitHangUp(t, s)
				if pause {
					s.Pause()
					if flushResult(t, l, s) == nil {
						t.Error("Flush got nil")
					}
					s.Resume()
				}
				if err := closed.wait(t, l); err == nil || got.String() != "too large" {
					t.Errorf("read %q, and closed with %v", got, err)
				}
			})
		})
	}
}

func TestEarlyReplyPassesThroughAProxy(t *testing.T) {
	e := newPipeEnds(t)
	narrow(t, e.dst)
	put(t, e.dst, noise()[:4<<20])
	startPipe(t.Context(), t, e.src, e.dst)
	startPipe(t.Context(), t, e.dst, e.src)
	put(t, e.dstPeer, "too large")
	resetPeer(t, e.dstPeer)
	awaitHangUp(t, e.dst)
	beside(t, e.loop, receives(e.srcPeer, "too large"))
	wantErr(t, e.srcClosed.wait(t, e.loop), syscall.ECONNRESET)
	wantReset(t, e.srcPeer)
}

func TestPausedStreamWhoseWriteFailedIsNotKeptForEver(t *testing.T) {
	l := newLoop(t, &evloop.Options{CloseTimeout: 10 * time.Millisecond})
	s, peer := overTCP(t, l)
	collectInput(s)
	s.Pause()
	closed := reportClose(s)
	put(t, peer, "never read")
	resetPeer(t, peer)
	awaitHangUp(t, s)
	put(t, s, "x")
	wantErr(t, closed.wait(t, l), syscall.ECONNRESET)
}

func TestLoopCloseReportsOutputThatTheKernelHasNotSent(t *testing.T) {
	logger, _ := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	s, peer := overTCP(t, l)
	sent := 0
	for ; s.Buffered() == 0 && sent < 1<<20; sent += 32 << 10 {
		put(t, s, noise()[sent:][:32<<10])
	}
	if s.Buffered() > 0 {
		t.Skip("the kernel's buffer is too small to hide a megabyte")
	}
	run(t, l)
	if l.Close() == nil {
		t.Error("Close returned nil")
	}
	must(t, receivesAll(peer, noise()[:sent])()) // it was not reset, so it may still arrive
}

func TestStreamFailureWithNoCallbackIsLogged(t *testing.T) {
	logger, log := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	s, _ := overTCP(t, l)
	s.SetIdleTimeout(time.Nanosecond)
	run(t, l)
	wantMention(t, log, "timeout")
}

func TestClosedStdoutWaitsForItsReader(t *testing.T) {
	l := newLoop(t, &evloop.Options{CloseTimeout: time.Millisecond})
	ours, far := standardKinds["pipe"].open(t, false)
	defer far.Close()
	s := openStandard(t, &os.Stdout, ours, l.Stdout)
	closed := reportClose(s)
	put(t, s, noise()[:1<<20])
	must(t, s.Close())
	settle(t, l)
	settle(t, l)
	beside(t, l, receives(far, noise()[:1<<20]))
	must(t, closed.wait(t, l))
}

func TestStdoutWaitsAtItsLimit(t *testing.T) {
	const limit, total = 256 << 10, 4 << 20
	for name, kind := range standardKinds {
		if !kind.waits || kind.inputOnly {
			continue
		}
		t.Run(name, func(t *testing.T) {
			logger, _ := textLogger()
			l := newLoop(t, &evloop.Options{MaxBacklog: limit, Logger: logger})
			ours, far := kind.open(t, false)
			defer far.Close()
			s := openStandard(t, &os.Stdout, ours, l.Stdout)
			go func() {
				if err := receives(far, noise()[:total])(); err != nil {
					t.Error(err)
				}
				l.Stop()
			}()
			var result error
			must(t, l.Post(func() {
				for sent := 0; result == nil; sent += 1000 {
					_, result = s.Write(noise()[sent:][:1000])
					if s.Buffered() > limit || result != nil && sent < total {
						t.Fatalf("after %d bytes the backlog is %d, and Write returned %v", sent, s.Buffered(), result)
					}
				}
			}))
			run(t, l)
			wantErr(t, result, evloop.ErrBufferFull)
			if l.Close() == nil {
				t.Error("Close hid the loss")
			}
		})
	}
}

func TestPipeWhoseReaderLeftEndsOneDirection(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	testos.NeedProcesses(t)
	r, w, err := os.Pipe()
	must(t, err)
	dst, err := l.AdoptFile(w)
	must(t, errors.Join(err, r.Close()))
	dst.OnClose(func(error) {})
	piped := startPipe(t.Context(), t, s, dst)
	put(t, peer, "unwanted")
	wantErr(t, piped.wait(t, l), syscall.EPIPE)
	put(t, s, "answer")
	beside(t, l, sendsAndEnds(peer, []byte("more")), receivesAll(peer, "answer"))
}

type wrappedConn struct{ *net.TCPConn }

func (wrappedConn) Read([]byte) (int, error) { return 0, io.EOF }

func TestWrapperIsNotBypassed(t *testing.T) {
	l := newLoop(t, nil)
	near, far := connectedConns(t)
	put(t, far, "hidden")
	if s, err := l.Adopt(wrappedConn{tcpUnder(near)}, nil); err == nil {
		got := collectInput(s)
		must(t, reportClose(s).wait(t, l))
		must(t, receivesAll(got, "")())
	}
}

func TestListenerRemovesOnlyItsOwnPath(t *testing.T) {
	l, path := newLoop(t, nil), unixSocketPath(t)
	old, err := l.Listen("unix", path, echoStream)
	must(t, errors.Join(err, os.Remove(path)))
	next, err := l.Listen("unix", path, echoStream)
	must(t, errors.Join(err, old.Close()))
	dialPeer(t, next.Addr())
}

func TestUnnamedUnixPeerIsNamedAsByPackageNet(t *testing.T) {
	s, peer := overUnix(t, newLoop(t, nil))
	if got, want := s.RemoteAddr().String(), peer.LocalAddr().String(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
