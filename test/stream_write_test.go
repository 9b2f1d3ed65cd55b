package test_test

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func TestSmallWritesAreGatheredUntilTheLoopRuns(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		reused := []byte("a")
		for ; reused[0] <= 'c'; reused[0]++ {
			put(t, s, reused)
			put(t, s, "")
		}
		if s.Buffered() != 3 {
			t.Errorf("%d bytes are gathered", s.Buffered())
		}
		run(t, l)
		must(t, receives(peer, "abc")())
	})
}

func TestWritesOfEverySizeKeepTheirOrder(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		sent := 0
		for _, size := range []int{1, 16<<10 - 1, 16 << 10, 3, 64<<10 + 1, 500, 5 << 20, 1, 64 << 10} {
			put(t, s, noise()[sent:sent+size])
			sent += size
		}
		must(t, s.CloseWrite())
		beside(t, l, receivesAll(peer, noise()[:sent]))
	})
}

func TestCloseWriteEndsOneDirection(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		got, closed := collectInput(s), reportClose(s)
		s.OnEnd(func([]byte) { got.WriteString(" end") })
		put(t, s, "question")
		must(t, s.CloseWrite())
		wantErr(t, s.CloseWrite(), evloop.ErrClosed)
		_, err := s.Write([]byte("more"))
		wantErr(t, err, net.ErrClosed)
		beside(t, l, receivesAll(peer, "question"))
		must(t, sendsAndEnds(peer, []byte("answer"))())
		if must(t, closed.wait(t, l)); got.String() != "answer end" {
			t.Errorf("got %q", got)
		}
	})
}

func TestProducerGoesOnFromFlush(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, &evloop.Options{MaxBacklog: 256 << 10})
		s, peer := connect(t, l)
		narrow(t, s)
		const total, chunk = 2 << 20, 128 << 10
		sent := 0
		var produce func(error)
		produce = func(err error) {
			if must(t, err); s.Buffered() != 0 {
				t.Errorf("Flush left %d bytes", s.Buffered())
			}
			if sent == total {
				must(t, s.CloseWrite())
				return
			}
			put(t, s, noise()[sent:sent+chunk])
			sent += chunk
			s.Flush(produce)
		}
		s.Flush(nil)
		if s.Flush(produce); sent != 0 {
			t.Error("done ran inside Flush")
		}
		beside(t, l, receivesAll(peer, noise()[:total]))
	})
}

func TestFlushesReportAResetInOrderBeforeTheCloseCallback(t *testing.T) {
	testos.NeedResets(t)
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	narrow(t, s)
	put(t, s, noise()[:2<<20])
	var tr, want trace
	for i := range 100 {
		want.add(fmt.Sprint(i))
		s.Flush(func(err error) {
			wantErr(t, err, syscall.ECONNRESET)
			tr.add(fmt.Sprint(i))
		})
	}
	s.OnClose(func(err error) {
		if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "write" {
			t.Errorf("OnClose got %v", err)
		}
		s.Flush(func(err error) {
			wantErr(t, err, syscall.ECONNRESET)
			tr.add("late")
		})
		tr.add("close")
	})
	resetPeer(t, peer)
	run(t, l)
	tr.want(t, append(want, "close", "late")...)
}

func TestThrottleProtectsFromAClientThatDoesNotRead(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		const highWater, reply, requests = 8 << 10, 4 << 10, 500
		l := newLoop(t, &evloop.Options{HighWater: highWater})
		s, peer := connect(t, l)
		narrow(t, s)
		served := 0
		s.OnData(func([]byte) int {
			if s.Buffered() > highWater {
				t.Fatalf("OnData with a backlog of %d", s.Buffered())
			}
			put(t, s, noise()[served*reply:][:reply])
			served++
			return 1
		})
		must(t, sendsAndEnds(peer, make([]byte, requests))())
		tickUntil(t, l, func() bool { return s.Buffered() > highWater })
		if settle(t, l); served == requests {
			t.Error("every request was served")
		}
		beside(t, l, receivesAll(peer, noise()[:requests*reply]))
	})
}

func TestThrottleCanBeSwitched(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := dialStream(t, l)
	narrow(t, s)
	got := collectInput(s)
	s.OnClose(func(error) {})
	defer s.Abort()
	put(t, s, noise()[:2<<20])
	put(t, peer, "1") // a dialled stream reads whatever its backlog
	tickUntil(t, l, func() bool { return got.Len() == 1 })
	s.SetThrottle(true)
	put(t, peer, "2")
	awaitInput(t, s)
	if settle(t, l); got.Len() != 1 {
		t.Error("a throttled stream read")
	}
	s.SetThrottle(false)
	tickUntil(t, l, func() bool { return got.Len() == 2 })
}

func TestBacklogIsLimited(t *testing.T) {
	const limit = 2 << 20
	l := newLoop(t, &evloop.Options{MaxBacklog: limit})
	s, peer := overTCP(t, l)
	narrow(t, s)
	closed := reportClose(s)
	put(t, s, noise()[:limit])
	put(t, s, noise()[:limit-s.Buffered()])
	past := 1
	if testos.Portable { // where a goroutine goes on filling the socket
		past = limit / 2
	}
	if n, err := s.Write(noise()[:past]); n != 0 || !errors.Is(err, evloop.ErrBufferFull) {
		t.Errorf("%d bytes past the limit: %d, %v", past, n, err)
	}
	wantErr(t, closed.wait(t, l), evloop.ErrBufferFull)
	wantReset(t, peer)
}

func TestLoopBacklogAbortsTheStreamFurthestBehind(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxLoopBacklog: 6 << 20})
	behind, behindPeer := overTCP(t, l)
	s, peer := overTCP(t, l)
	narrow(t, behind)
	narrow(t, s)
	closed := reportClose(behind)
	put(t, behind, noise()[:5<<20])
	put(t, s, noise()[:2<<20])
	wantErr(t, closed.wait(t, l), evloop.ErrBufferFull)
	wantReset(t, behindPeer)
	beside(t, l, receives(peer, noise()[:2<<20]))
	tickUntil(t, l, func() bool { return s.Buffered() == 0 })

	put(t, s, noise()[:6<<20]) // all the room is back
	s.OnClose(func(error) {})
	_, err := s.Write(noise()[:2<<20])
	wantErr(t, err, evloop.ErrBufferFull)
}

func TestGatheredBytesDoNotCountAgainstTheLimits(t *testing.T) {
	testos.NeedNative(t, "a write that the kernel takes within the call")
	l := newLoop(t, &evloop.Options{MaxLoopBacklog: 100})
	s, peer := overTCP(t, l)
	for i := range 10 {
		put(t, s, noise()[60*i:][:60])
	}
	beside(t, l, receives(peer, noise()[:600]))
}

func TestUndeliveredFallsAsThePeerReads(t *testing.T) {
	testos.NeedNative(t, "an exact count during a write")
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	data := make([]byte, 16<<20)
	put(t, s, data)
	if got := s.Undelivered(); got == 0 || got < s.Buffered() || got > len(data) {
		t.Errorf("%d bytes are undelivered, with a backlog of %d", got, s.Buffered())
	}
	must(t, s.CloseWrite())
	beside(t, l, receivesAll(peer, data))
	put(t, peer, "its acknowledgement travels with this")
	input := collectInput(s)
	tickUntil(t, l, func() bool { return input.Len() > 0 })
	if got := s.Undelivered(); got != 0 {
		t.Errorf("%d bytes are undelivered after the peer has read them all", got)
	}
}
