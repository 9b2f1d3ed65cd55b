package test_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// eachLine is an OnData callback that parses one line per call.
func eachLine(fn func(line string)) func([]byte) int {
	return func(p []byte) int {
		line, _, found := bytes.Cut(p, []byte("\n"))
		if !found {
			return 0
		}
		fn(string(line))
		return len(line) + 1
	}
}

func TestOnDataParsesOneMessageACallAndKeepsTheRest(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		var tr trace
		s.OnData(eachLine(tr.add))
		s.OnEnd(func(rest []byte) { tr.add("end " + string(rest)) })
		put(t, peer, "one\ntwo\nthr")
		tickUntil(t, l, func() bool { return len(tr) == 2 })
		must(t, sendsAndEnds(peer, []byte("ee\nfo"))())
		run(t, l)
		tr.want(t, "one", "two", "three", "end fo")
	})
}

func TestPeersEndClosesAStreamWithoutOnEnd(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		for input, want := range map[string]error{"whole\n": nil, "whole\npart": io.ErrUnexpectedEOF} {
			s, peer := connect(t, l)
			s.OnData(eachLine(func(line string) { put(t, s, line) }))
			closed := reportClose(s)
			beside(t, l, sendsAndEnds(peer, []byte(input)), receivesAll(peer, "whole"))
			wantErr(t, closed.wait(t, l), want)
		}
	})
}

func TestLateReplyReachesAClientThatHalfClosed(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		got, closed := collectInput(s), reportClose(s)
		s.OnEnd(func([]byte) {
			l.AfterFunc(30*time.Millisecond, func() {
				put(t, s, "re: "+got.String())
				must(t, s.CloseWrite())
			})
		})
		beside(t, l, sendsAndEnds(peer, []byte("hi")), receivesAll(peer, "re: hi"))
		must(t, closed.wait(t, l))
	})
}

func TestPauseHoldsBackDataAndTheEnd(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		var tr trace
		s.OnData(eachLine(func(line string) {
			tr.add(line)
			s.Pause()
		}))
		s.OnEnd(func([]byte) { tr.add("end") })
		must(t, sendsAndEnds(peer, []byte("a\nb\n"))())
		want := []string{"a", "b", "end"}
		for i := range want {
			run(t, l) // a paused stream does not keep the loop alive
			settle(t, l)
			tr.want(t, want[:i+1]...)
			s.Resume()
		}
	})
}

func TestRepliesThatNeedJobsStayInOrder(t *testing.T) {
	// MaxInput is far below one read: input that waits behind a pause is not over the limit.
	l := newLoop(t, &evloop.Options{MaxInput: 16})
	s, peer := overTCP(t, l)
	s.OnData(eachLine(func(line string) {
		s.Pause()
		evloop.Submit(t.Context(), l, func(context.Context) (string, error) { return strings.ToUpper(line), nil },
			func(reply string, _ error) {
				put(t, s, reply+"\n")
				s.Resume()
			})
	}))
	requests := strings.Repeat("first\nsecond\nthird\n", 30)
	beside(t, l, sendsAndEnds(peer, []byte(requests)), receivesAll(peer, strings.ToUpper(requests)))
}

func TestReplacedOnDataGetsWhatTheFirstLeft(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	got := new(bytes.Buffer)
	s.OnData(func([]byte) int {
		got = collectInput(s)
		return 0
	})
	put(t, peer, "body")
	tickUntil(t, l, func() bool { return got.String() == "body" })
}

func TestUnconsumedInputIsLimited(t *testing.T) {
	const limit = 200 << 10
	l := newLoop(t, &evloop.Options{MaxInput: limit})
	s, peer := overTCP(t, l)
	closed, kept := reportClose(s), 0
	s.OnData(func(p []byte) int {
		if kept = len(p); !bytes.Equal(p, noise()[:kept]) {
			t.Error("kept input changed")
		}
		return 0
	})
	beside(t, l, func() error { _, err := peer.Write(noise()[:limit]); return err })
	tickUntil(t, l, func() bool { return kept == limit })
	must(t, s.Control(func(int) error { return nil }))
	put(t, peer, noise()[limit:limit+1])
	wantErr(t, closed.wait(t, l), evloop.ErrBufferFull)
	wantReset(t, peer)
}

func TestClosingAnotherStreamLeavesOnDatasBytesAlone(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	other, otherPeer := overTCP(t, l)
	put(t, otherPeer, "XXXXXXXX")
	awaitInput(t, other)
	var tr trace
	s.OnData(eachLine(func(line string) {
		_ = other.Close() // discards its input
		tr.add(line)
	}))
	must(t, sendsAndEnds(peer, []byte("a\nb\nc\n"))())
	run(t, l)
	tr.want(t, "a", "b", "c")
}

func TestNothingIsDeliveredAfterClosingInOnData(t *testing.T) {
	for want, stop := range map[error]func(*evloop.Stream){
		nil:              func(s *evloop.Stream) { _ = s.Close() },
		evloop.ErrClosed: (*evloop.Stream).Abort,
	} {
		l := newLoop(t, nil)
		s, peer := overTCP(t, l)
		var tr trace
		s.OnData(eachLine(func(line string) {
			if tr.add(line); line == "quit" {
				stop(s)
			}
		}))
		s.OnEnd(func([]byte) { tr.add("end") })
		closed := reportClose(s)
		put(t, peer, "a\nqu")
		tickUntil(t, l, func() bool { return len(tr) == 1 })
		must(t, sendsAndEnds(peer, []byte("it\nb\n"))())
		wantErr(t, closed.wait(t, l), want)
		tr.want(t, "a", "quit")
	}
}

func TestPanicInACallbackAbortsItsStream(t *testing.T) {
	for name, arm := range map[string]func(*evloop.Stream){
		"OnData":        func(s *evloop.Stream) { s.OnData(func([]byte) int { panic("boom") }) },
		"consumed more": func(s *evloop.Stream) { s.OnData(func(p []byte) int { return len(p) + 1 }) },
		"consumed less": func(s *evloop.Stream) { s.OnData(func([]byte) int { return -1 }) },
		"Flush":         func(s *evloop.Stream) { s.Flush(func(error) { panic("boom") }) },
		"OnEnd": func(s *evloop.Stream) {
			collectInput(s)
			s.OnEnd(func([]byte) { panic("boom") })
		},
	} {
		t.Run(name, func(t *testing.T) {
			var caught *evloop.PanicError
			l := newLoop(t, &evloop.Options{OnPanic: func(err *evloop.PanicError) { caught = err }})
			s, peer := overTCP(t, l)
			closed := reportClose(s)
			must(t, sendsAndEnds(peer, []byte("x"))())
			arm(s)
			if err := closed.wait(t, l); caught == nil || !errors.Is(err, caught) {
				t.Errorf("OnClose got %v and OnPanic %v", err, caught)
			}
			wantReset(t, peer)
		})
	}
}

func TestInputSurvivesAPanicThatLeavesRun(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	var tr trace
	s.OnData(eachLine(func(line string) {
		if tr.add(line); line == "a" {
			l.NextTick(func() { panic("tick") })
		} else if line == "c" {
			panic("stream")
		}
	}))
	closed := reportClose(s)
	put(t, peer, "a\nb\nc\nd\n")
	for _, want := range []string{"tick", "stream"} {
		if got := panicOf(func() { run(t, l) }); got != want {
			t.Errorf("Run panicked with %v, want %v", got, want)
		}
	}
	if _, ok := errors.AsType[*evloop.PanicError](closed.wait(t, l)); !ok {
		t.Errorf("OnClose got %v", closed.err)
	}
	tr.want(t, "a", "b", "c")
}

func TestBusyPeerDoesNotStarveAnother(t *testing.T) {
	l := newLoop(t, nil)
	busy, busyPeer := overTCP(t, l)
	quiet, quietPeer := overTCP(t, l)
	// The busy stream is refilled as it is read, so it never runs dry.
	must(t, busy.Control(func(fd int) error { return testos.ReceiveBuffer.Set(fd, 1<<20) }))
	put(t, busyPeer, noise()[:192<<10])
	got, taken := collectInput(quiet), 0
	busy.OnData(func(p []byte) int {
		if taken == 0 {
			put(t, quietPeer, "me")
			awaitInput(t, quiet)
		}
		if taken += len(p); taken > 2<<20 {
			t.Fatal("the quiet stream gets no turn")
		}
		put(t, busyPeer, p)
		return len(p)
	})
	tickUntil(t, l, func() bool { return got.Len() > 0 })
}

func TestIdleTimeoutIsPushedBackByProgress(t *testing.T) {
	l := newLoop(t, &evloop.Options{VirtualTime: true})
	s, peer := overUnix(t, l)
	collectInput(s)
	start := l.Now()
	s.SetIdleTimeout(time.Second)
	s.SetIdleTimeout(time.Minute)
	l.AfterFunc(50*time.Second, func() { put(t, peer, "in") })
	l.AfterFunc(100*time.Second, func() { put(t, s, "out") })
	closed := reportClose(s)
	run(t, l)
	wantErr(t, closed.err, os.ErrDeadlineExceeded)
	if lived := l.Now().Sub(start); lived != 160*time.Second {
		t.Errorf("the stream lived for %v", lived)
	}
}

func TestIdleTimeoutCanBeSwitchedOff(t *testing.T) {
	l := newLoop(t, nil)
	s, _ := overTCP(t, l)
	closed := reportClose(s)
	if s.SetIdleTimeout(time.Nanosecond); !s.Active() {
		t.Error("a stream with a timeout is not active")
	}
	s.SetIdleTimeout(0)
	if settle(t, l); closed.closed || s.Active() {
		t.Errorf("closed: %v, active: %v", closed.closed, s.Active())
	}
}

func TestIdleTimeoutEndsAPeerThatStopsReading(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	narrow(t, s)
	put(t, s, noise()[:2<<20])
	s.SetIdleTimeout(10 * time.Millisecond)
	wantErr(t, reportClose(s).wait(t, l), os.ErrDeadlineExceeded)
	wantReset(t, peer)
}

func TestOnDataMayGiveAPartialMessageBackWithUnread(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	var tr trace
	s.OnData(func(p []byte) int {
		lines := strings.Split(string(p), "\n")
		tr = append(tr, lines[:len(lines)-1]...)
		must(t, s.Unread([]byte(lines[len(lines)-1])))
		return len(p)
	})
	put(t, peer, "one\ntw")
	tickUntil(t, l, func() bool { return len(tr) == 1 })
	settle(t, l)
	put(t, peer, "o\n")
	tickUntil(t, l, func() bool { return len(tr) == 2 })
	tr.want(t, "one", "two")
}

func TestInputThatOnDataKeepsGivingBackIsLimited(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxInput: 1 << 10})
	s, peer := overTCP(t, l)
	s.OnData(func(p []byte) int {
		must(t, s.Unread(p))
		return len(p)
	})
	put(t, peer, noise()[:2<<10])
	wantErr(t, reportClose(s).wait(t, l), evloop.ErrBufferFull)
}

func TestEndThatOnEndKeepsGivingBackWaitsForAnotherReader(t *testing.T) {
	for name, goOn := range map[string]func(*testing.T, *evloop.Stream){
		"PipeTo": func(t *testing.T, s *evloop.Stream) { s.PipeTo(t.Context(), s, nil) },
		"OnData": func(_ *testing.T, s *evloop.Stream) { echoStream(s) },
		"OnEnd": func(t *testing.T, s *evloop.Stream) {
			s.OnEnd(func(rest []byte) {
				put(t, s, rest)
				s.Close()
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			s, peer := overTCP(t, l)
			ends := 0
			var wait func()
			wait = func() {
				s.OnData(func([]byte) int { return 0 })
				s.OnEnd(func(rest []byte) {
					if ends++; len(rest) == 0 || ends > 100 {
						s.Close()
						return
					}
					must(t, s.Unread(rest))
					wait()
				})
			}
			wait()
			must(t, sendsAndEnds(peer, []byte("kept"))())
			if run(t, l); ends < 2 || ends > 100 {
				t.Fatalf("OnEnd was called %d times", ends)
			}
			goOn(t, s)
			beside(t, l, receivesAll(peer, "kept"))
		})
	}
}

func TestOnEndThatAlwaysFinishesTheLastLineComesToAnEnd(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	var lines trace
	s.OnData(eachLine(lines.add))
	s.OnEnd(func(rest []byte) {
		if len(lines) > 100 {
			t.Fatal("the end keeps coming")
		}
		must(t, s.Unread([]byte(string(rest)+"\n")))
		_ = s.CloseWrite() // only the first counts
	})
	closed := reportClose(s)
	must(t, sendsAndEnds(peer, []byte("last"))())
	must(t, closed.wait(t, l))
	wantMention(t, lines[0], "last")
}

func TestEndThatWasPutOffWithNoInputReachesALaterOnEnd(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	collectInput(s)
	s.OnEnd(func(rest []byte) { must(t, s.Unread(rest)) })
	must(t, peer.CloseWrite())
	run(t, l)
	s.OnEnd(func(rest []byte) {
		must(t, s.Unread(rest))
		s.OnEnd(func([]byte) { s.Close() })
	})
	beside(t, l, receivesAll(peer, ""))
}

func TestEndFollowsAgainForAsLongAsTheRestShrinks(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	s.OnData(func([]byte) int { return 0 })
	s.OnEnd(func(rest []byte) {
		if len(rest) == 0 {
			s.Close()
			return
		}
		put(t, s, rest[:1])
		must(t, s.Unread(rest[1:]))
	})
	beside(t, l, sendsAndEnds(peer, noise()[:50]), receivesAll(peer, noise()[:50]))
}

func TestReaderThatComesDuringAReplyGetsTheRestAndTheEnd(t *testing.T) {
	for name, read := range map[string]func(*testing.T, *evloop.Loop, *evloop.Stream){
		"PipeTo": func(t *testing.T, _ *evloop.Loop, s *evloop.Stream) { s.PipeTo(t.Context(), s, nil) },
		"OnData": func(_ *testing.T, _ *evloop.Loop, s *evloop.Stream) { echoStream(s) },
		"OnEnd": func(t *testing.T, _ *evloop.Loop, s *evloop.Stream) {
			s.OnEnd(func(rest []byte) {
				put(t, s, rest)
				s.Close()
			})
		},
		"Pause": func(_ *testing.T, l *evloop.Loop, s *evloop.Stream) {
			s.Pause()
			l.AfterFunc(time.Millisecond, func() {
				echoStream(s)
				s.Resume()
			})
		},
		"Conn": func(t *testing.T, l *evloop.Loop, s *evloop.Stream) {
			conn := s.Conn()
			l.Async(t.Context(), func(*evloop.Task) error {
				_, err := io.Copy(conn, conn)
				return errors.Join(err, conn.Close())
			}, func(err error) { must(t, err) })
		},
		"Detach": func(t *testing.T, _ *evloop.Loop, s *evloop.Stream) {
			s.Detach(t.Context(), func(conn net.Conn, err error) {
				must(t, err)
				_, err = io.CopyN(conn, conn, int64(len("rest")))
				must(t, errors.Join(err, conn.Close()))
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			s, peer := overTCP(t, l)
			closed, offers := reportClose(s), 0
			var reply func(error)
			reply = func(error) { // a chain of Flush, which lasts until the end has come
				if offers < 2 {
					s.Flush(reply)
				} else {
					read(t, l, s)
				}
			}
			s.OnData(func([]byte) int {
				offers++
				return 0
			})
			put(t, peer, "rest")
			tickUntil(t, l, func() bool { return offers == 1 })
			s.Flush(reply)
			must(t, peer.CloseWrite())
			beside(t, l, receivesAll(peer, "rest"))
			must(t, closed.wait(t, l))
		})
	}
}
