package test_test

import (
	"context"
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// inCallback runs fn as one callback of l.
func inCallback(t *testing.T, l *evloop.Loop, fn func()) {
	t.Helper()
	ran := false
	must(t, l.Post(func() { fn(); ran = true }))
	tickUntil(t, l, func() bool { return ran })
}

func TestStreamThatWasNotBehindTakesAnyReply(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		const limit, size = 256 << 10, 4 << 20
		l := newLoop(t, &evloop.Options{MaxBacklog: limit})
		s, peer := connect(t, l)
		narrow(t, s)
		s.OnClose(func(error) {})
		reply := func() {
			for i := 0; i < size; i += 1 << 10 {
				put(t, s, noise()[i:][:1<<10])
			}
		}
		inCallback(t, l, reply)
		inCallback(t, l, func() { put(t, s, noise()[size:][:100]) })
		beside(t, l, receives(peer, noise()[:size+100]))

		s, _ = connect(t, l) // the buffer of a peer that has been reading may have grown to take it all
		narrow(t, s)
		s.OnClose(func(error) {})
		inCallback(t, l, reply)
		inCallback(t, l, func() {
			_, err := s.Write(noise()[:limit+1])
			wantErr(t, err, evloop.ErrBufferFull)
		})
	})
}

func TestEvictionSparesTheNewcomer(t *testing.T) {
	const reply = 2 << 20
	l := newLoop(t, &evloop.Options{MaxLoopBacklog: 3 * reply})
	var last *evloop.Stream
	var lastPeer peerConn
	var reports []*closeReport
	for range 5 {
		last, lastPeer = overTCP(t, l)
		narrow(t, last)
		reports = append(reports, reportClose(last))
		defer last.Abort()
		inCallback(t, l, func() { put(t, last, noise()[:reply]) })
	}
	beside(t, l, receives(lastPeer, noise()[:reply]))
	evicted := func() (n int) {
		for _, r := range reports {
			if r.closed {
				n++
				wantErr(t, r.err, evloop.ErrBufferFull)
			}
		}
		return n
	}
	tickUntil(t, l, func() bool { return evicted() >= 2 }) // a goroutine may have a write to end first
	settle(t, l)
	if n := evicted(); n != 2 {
		t.Errorf("%d streams were evicted", n)
	}
}

func TestSumOfUnconsumedInputIsLimited(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxLoopInput: 100})
	var reports []*closeReport
	for _, size := range []int{20, 70, 20} {
		s, peer := overTCP(t, l)
		offered := 0
		s.OnData(func(p []byte) int { offered = len(p); return 0 })
		reports = append(reports, reportClose(s))
		put(t, peer, noise()[:size])
		tickUntil(t, l, func() bool { return offered == size })
	}
	wantErr(t, reports[1].wait(t, l), evloop.ErrBufferFull)
	if reports[0].closed || reports[2].closed {
		t.Error("a stream that kept little was closed")
	}
}

// readsSlowly is a peer's part that takes a little every millisecond until ctx ends.
func readsSlowly(ctx context.Context, peer io.Reader) func() error {
	return func() (err error) {
		for buf := make([]byte, 16<<10); err == nil && ctx.Err() == nil; time.Sleep(time.Millisecond) {
			_, err = peer.Read(buf)
		}
		return err
	}
}

func TestPeerThatReadsALargeReplyIsHeardButQueuesOnlyOneMore(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		const limit = 1 << 20
		l := newLoop(t, &evloop.Options{MaxBacklog: limit})
		s, peer := connect(t, l)
		narrow(t, s)
		s.OnClose(func(error) {})
		defer s.Abort()
		ctx, stop := context.WithCancel(t.Context())
		var tr trace
		s.OnData(eachLine(func(line string) {
			tr.add(line)
			if line == "beat" {
				put(t, s, "pong")
				return
			}
			put(t, s, noise())
			if len(tr) > 1 {
				l.AfterFunc(120*time.Millisecond, stop)
			}
		}))
		put(t, peer, "get\nbeat\nbeat\nget\nget\n")
		beside(t, l, readsSlowly(ctx, peer))
		tr.want(t, "get", "beat", "beat", "get")
	})
}

func TestPeerThatReadsNothingIsNotHeard(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overUnix(t, l)
	got := collectInput(s)
	inCallback(t, l, func() { put(t, s, noise()[:4<<20]) })
	defer l.Every(5*time.Millisecond, func() { _, _ = peer.Write([]byte("beat")) }).Stop()
	s.SetIdleTimeout(150 * time.Millisecond)
	wantErr(t, reportClose(s).wait(t, l), os.ErrDeadlineExceeded)
	if got.Len() > 0 {
		t.Errorf("read %q", got)
	}
}

func TestIdleTimeoutSparesInputThatTheLoopWasLateFor(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		got, closed := collectInput(s), reportClose(s)
		l.Immediate(func() { // after the poll, and before the timers
			s.SetIdleTimeout(time.Nanosecond)
			put(t, peer, "in time")
			awaitInput(t, s)
		})
		wantErr(t, closed.wait(t, l), os.ErrDeadlineExceeded)
		must(t, receivesAll(got, "in time")())
	})
}

func TestIdleTimeoutSeesAUnixPeerRead(t *testing.T) {
	l := newVirtualLoop(t)
	s, peer := overUnix(t, l)
	put(t, s, "x")
	start := l.Now()
	s.SetIdleTimeout(time.Minute)
	l.AfterFunc(50*time.Second, func() { must(t, receives(peer, "x")()) })
	closed := reportClose(s)
	run(t, l)
	wantErr(t, closed.err, os.ErrDeadlineExceeded)
	if lived := l.Now().Sub(start); lived < 110*time.Second && runtime.GOOS == "linux" {
		t.Errorf("the stream lived for %v", lived)
	}
}

func TestDeclinedInputIsNotOfferedWithoutEnd(t *testing.T) {
	for name, again := range map[string]func(*evloop.Loop, *evloop.Stream, func([]byte) int){
		"Resume":    func(_ *evloop.Loop, s *evloop.Stream, _ func([]byte) int) { s.Pause(); s.Resume() },
		"tick":      func(l *evloop.Loop, s *evloop.Stream, _ func([]byte) int) { s.Pause(); l.NextTick(s.Resume) },
		"immediate": func(l *evloop.Loop, s *evloop.Stream, _ func([]byte) int) { s.Pause(); l.Immediate(s.Resume) },
		"OnData":    func(_ *evloop.Loop, s *evloop.Stream, fn func([]byte) int) { s.OnData(fn) },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			s, peer := overTCP(t, l)
			calls, whole := 0, false
			var parse func([]byte) int
			parse = func(p []byte) int {
				calls++
				whole = len(p) == 4
				if whole {
					return 4
				}
				again(l, s, parse)
				return 0
			}
			s.OnData(parse)
			put(t, peer, "ab")
			start := time.Now()
			l.AfterFunc(20*time.Millisecond, func() { put(t, peer, "cd") })
			tickUntil(t, l, func() bool { return whole })
			if most := 10 + int(time.Since(start)/(10*time.Millisecond)); calls > most {
				t.Errorf("%d calls for two halves", calls)
			}
		})
	}
}

func TestDialWaitsForABusyUnixListener(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems refuse the connection, as if nobody listened")
	}
	l := newLoop(t, nil)
	ln, err := net.ListenUnix("unix", &net.UnixAddr{Name: unixSocketPath(t)})
	must(t, err)
	defer ln.Close()
	raw, err := ln.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { testos.ShortenBacklog(t, fd) }))
	dialPeer(t, ln.Addr())
	var r dialReport
	l.Dial(t.Context(), "unix", ln.Addr().String(), r.done)
	l.AfterFunc(20*time.Millisecond, func() { acceptPeer(t, ln) })
	must(t, r.wait(t, l))
}

func TestDialThatAShutdownCutsOffIsClosed(t *testing.T) {
	hang := func(ctx context.Context, _, _ string, _ syscall.RawConn) error {
		<-ctx.Done()
		return ctx.Err()
	}
	l := newLoop(t, &evloop.Options{Dialer: &net.Dialer{ControlContext: hang}})
	var r dialReport
	l.Dial(t.Context(), "tcp", plainListener(t).Addr().String(), r.done)
	l.Shutdown(0)
	wantErr(t, l.Run(t.Context()), os.ErrDeadlineExceeded)
	wantErr(t, r.wait(t, l), evloop.ErrClosed)
}
