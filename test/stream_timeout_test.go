package test_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

func TestReadTimeoutCountsOnlyWhileInputIsWanted(t *testing.T) {
	l := newVirtualLoop(t)
	s, _ := overTCP(t, l)
	start := l.Now()
	s.SetReadTimeout(time.Minute)
	l.AfterFunc(time.Hour, func() { collectInput(s) })
	l.AfterFunc(time.Hour+50*time.Second, s.Pause)
	l.AfterFunc(2*time.Hour, s.Resume)
	l.AfterFunc(2*time.Hour+30*time.Second, func() { put(t, s, "output is no input") })
	closed := reportClose(s)
	run(t, l)
	wantErr(t, closed.err, os.ErrDeadlineExceeded)
	if lived := l.Now().Sub(start); lived != 2*time.Hour+time.Minute {
		t.Errorf("the stream lived for %v", lived)
	}
}

func TestWriteTimeoutEndsOnlyAPeerThatTakesNothing(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		const timeout = 300 * time.Millisecond
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		closed := reportClose(s)
		s.SetThrottle(false)
		collectInput(s)
		s.SetWriteTimeout(time.Nanosecond)
		settle(t, l) // it has no backlog
		s.SetWriteTimeout(timeout)
		put(t, s, noise())
		ctx, cancel := context.WithTimeout(t.Context(), timeout*3/2)
		defer cancel()
		beside(t, l, readsSlowly(ctx, peer))
		if closed.closed {
			t.Fatalf("a peer that was reading was cut off: %v", closed.err)
		}
		s.SetWriteTimeout(20 * time.Millisecond)
		defer l.Every(time.Millisecond, func() { _, _ = peer.Write([]byte("input is no output")) }).Stop()
		wantErr(t, closed.wait(t, l), os.ErrDeadlineExceeded)
	})
}

func TestBacklogLimitOfOneStream(t *testing.T) {
	const limit = 10 << 10
	l := newLoop(t, nil)
	s, _ := overTCP(t, l)
	if s.Loop() != l {
		t.Error("the stream is on another loop")
	}
	s.SetMaxBacklog(limit)
	closed := reportClose(s)
	var err error
	for err == nil {
		if s.Buffered() > limit {
			t.Fatalf("the backlog is %d", s.Buffered())
		}
		_, err = s.Write(noise()[:1000])
	}
	wantErr(t, err, evloop.ErrBufferFull)
	wantErr(t, closed.wait(t, l), evloop.ErrBufferFull)
}
