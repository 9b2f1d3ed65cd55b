package test_test

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// pipeReport is what PipeTo's done was given.
type pipeReport struct {
	closeReport
	copied int64
}

func startPipe(ctx context.Context, t *testing.T, src, dst *evloop.Stream) *pipeReport {
	r := new(pipeReport)
	src.PipeTo(ctx, dst, func(n int64, err error) {
		if r.closed {
			t.Error("done ran twice")
		}
		r.closed, r.copied, r.err = true, n, err
	})
	return r
}

// pipeEnds is two TCP streams and their peers.
type pipeEnds struct {
	loop                 *evloop.Loop
	src, dst             *evloop.Stream
	srcPeer, dstPeer     peerConn
	srcClosed, dstClosed *closeReport
}

func newPipeEnds(t *testing.T) *pipeEnds {
	e := &pipeEnds{loop: newLoop(t, nil)}
	e.src, e.srcPeer = overTCP(t, e.loop)
	e.dst, e.dstPeer = overTCP(t, e.loop)
	e.srcClosed, e.dstClosed = reportClose(e.src), reportClose(e.dst)
	return e
}

func TestPipeWaitsForAStalledReader(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		const limit = 32 << 10 // past which either stream would be aborted
		l := newLoop(t, &evloop.Options{MaxBacklog: limit, MaxInput: limit})
		src, srcPeer := connect(t, l)
		dst, dstPeer := connect(t, l)
		narrow(t, dst)
		data, sent := noise()[:3<<20], make(chan error, 1)
		piped := startPipe(t.Context(), t, src, dst)
		go func() { sent <- sendsAndEnds(srcPeer, data)() }()
		tickUntil(t, l, func() bool { return dst.Buffered() > limit/2 || piped.closed })
		settle(t, l)
		beside(t, l, receivesAll(dstPeer, data))
		must(t, await(t, sent))
		if must(t, piped.wait(t, l)); piped.copied != int64(len(data)) {
			t.Errorf("copied %d bytes", piped.copied)
		}
	})
}

func TestStreamPipedToItselfEchoesAndCloses(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		l := newLoop(t, nil)
		s, peer := connect(t, l)
		s.PipeTo(t.Context(), s, nil)
		closed := reportClose(s)
		beside(t, l, sendsAndEnds(peer, noise()[:1<<20]), receivesAll(peer, noise()[:1<<20]))
		must(t, closed.wait(t, l))
	})
}

func TestPipeStartedInOnDataForwardsTheRest(t *testing.T) {
	e := newPipeEnds(t)
	e.src.OnData(eachLine(func(string) {
		e.src.Pause()
		e.src.PipeTo(t.Context(), e.dst, nil)
	}))
	beside(t, e.loop, sendsAndEnds(e.srcPeer, []byte("header\nbody\n")), receivesAll(e.dstPeer, "body\n"))
}

func TestPipeStartedInOnEndPassesTheEndOn(t *testing.T) {
	e := newPipeEnds(t)
	collectInput(e.src)
	e.src.OnEnd(func([]byte) { e.src.PipeTo(t.Context(), e.dst, nil) })
	beside(t, e.loop, e.srcPeer.CloseWrite, receivesAll(e.dstPeer, ""))
}

func TestPipeGoesOnPastUrgentData(t *testing.T) {
	e := newPipeEnds(t)
	startPipe(t.Context(), t, e.src, e.dst)
	bulk := noise()[:32<<10] // enough to make the pipe splice, where it can
	put(t, e.srcPeer, bulk)
	beside(t, e.loop, receives(e.dstPeer, bulk))
	raw, err := tcpUnder(e.srcPeer).SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { testos.SendUrgent(t, fd) }))
	must(t, sendsAndEnds(e.srcPeer, []byte("tail"))())
	beside(t, e.loop, receivesAll(e.dstPeer, "tail"))
}

func TestCutPipeNeverLooksWhole(t *testing.T) {
	for name, c := range map[string]struct {
		cut  func(*testing.T, *pipeEnds, context.CancelFunc)
		want error
	}{
		"source reset":   {func(t *testing.T, e *pipeEnds, _ context.CancelFunc) { resetPeer(t, e.srcPeer) }, syscall.ECONNRESET},
		"source aborted": {func(_ *testing.T, e *pipeEnds, _ context.CancelFunc) { e.src.Abort() }, evloop.ErrClosed},
		"source closed":  {func(t *testing.T, e *pipeEnds, _ context.CancelFunc) { must(t, e.src.Close()) }, evloop.ErrClosed},
		"context ended":  {func(_ *testing.T, _ *pipeEnds, cancel context.CancelFunc) { cancel() }, context.Canceled},
		"loop closed":    {func(t *testing.T, e *pipeEnds, _ context.CancelFunc) { must(t, e.loop.Close()) }, evloop.ErrClosed},
		"source closed in Loop.Close": {func(t *testing.T, e *pipeEnds, _ context.CancelFunc) {
			must(t, e.loop.Post(func() { must(t, e.src.Close()) }))
			must(t, e.loop.Close())
		}, evloop.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			e := newPipeEnds(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			piped := startPipe(ctx, t, e.src, e.dst)
			e.src.OnClose(func(error) {
				if e.srcClosed.closed = true; !piped.closed {
					t.Error("the close callback came before done")
				}
			})
			put(t, e.srcPeer, noise()[:32<<10])
			beside(t, e.loop, receives(e.dstPeer, noise()[:32<<10]))
			c.cut(t, e, cancel)
			wantErr(t, piped.wait(t, e.loop), c.want)
			wantErr(t, e.dstClosed.wait(t, e.loop), c.want)
			must(t, e.srcClosed.wait(t, e.loop))
			wantReset(t, e.dstPeer)
		})
	}
}

func TestPipeToAPeerThatResetAbortsTheSource(t *testing.T) {
	e := newPipeEnds(t)
	piped := startPipe(t.Context(), t, e.src, e.dst)
	bulk := noise()[:32<<10]
	put(t, e.srcPeer, bulk)
	beside(t, e.loop, receives(e.dstPeer, bulk))
	resetPeer(t, e.dstPeer)
	awaitInput(t, e.dst)
	put(t, e.srcPeer, bulk)
	if err := piped.wait(t, e.loop); !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("done got %v", err)
	}
	wantReset(t, e.srcPeer)
}

func TestProxyNeverPassesAResetOnAsAnEnd(t *testing.T) {
	e := newPipeEnds(t)
	startPipe(t.Context(), t, e.src, e.dst)
	back := startPipe(t.Context(), t, e.dst, e.src)
	put(t, e.srcPeer, noise()[:32<<10])
	beside(t, e.loop, receives(e.dstPeer, noise()[:32<<10]))
	settle(t, e.loop)
	// The kernel reports a reset once, here to the write. A read after that sees an end.
	put(t, e.srcPeer, "more")
	awaitInput(t, e.src)
	resetPeer(t, e.dstPeer)
	awaitInput(t, e.dst)
	wantErr(t, back.wait(t, e.loop), syscall.ECONNRESET)
	wantReset(t, e.srcPeer)
}

func TestClosingAPipesDestinationClosesBoth(t *testing.T) {
	e := newPipeEnds(t)
	piped := startPipe(t.Context(), t, e.src, e.dst)
	put(t, e.src, "to the source")
	must(t, e.dst.Close())
	beside(t, e.loop, receivesAll(e.srcPeer, "to the source"), receivesAll(e.dstPeer, ""))
	wantErr(t, piped.wait(t, e.loop), evloop.ErrClosed)
	wantErr(t, e.srcClosed.wait(t, e.loop), evloop.ErrClosed)
}

func TestClosingOneEndOfAProxyDeliversItsBacklog(t *testing.T) {
	for name, backEnded := range map[string]bool{"both ways open": false, "the way back ended": true} {
		t.Run(name, func(t *testing.T) {
			e := newPipeEnds(t)
			narrow(t, e.src)
			if backEnded {
				collectInput(e.dst)
				e.dst.OnEnd(func([]byte) {})
				must(t, e.dstPeer.CloseWrite())
				run(t, e.loop)
			}
			put(t, e.src, noise()[:2<<20])
			startPipe(t.Context(), t, e.src, e.dst)
			startPipe(t.Context(), t, e.dst, e.src)
			must(t, e.src.Close())
			beside(t, e.loop, receivesAll(e.srcPeer, noise()[:2<<20]))
			must(t, e.srcClosed.wait(t, e.loop))
			wantReset(t, e.dstPeer)
		})
	}
}

func TestPipeRefusals(t *testing.T) {
	t.Run("piped twice", func(t *testing.T) {
		e := newPipeEnds(t)
		first := startPipe(t.Context(), t, e.src, e.dst)
		if err := startPipe(t.Context(), t, e.src, e.src).wait(t, e.loop); err == nil || first.closed {
			t.Errorf("the second got %v, and the first %+v", err, first)
		}
		if panicOf(func() { collectInput(e.src) }) == nil {
			t.Error("OnData took the pipe's input")
		}
	})
	t.Run("ended context", func(t *testing.T) {
		e := newPipeEnds(t)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		wantErr(t, startPipe(ctx, t, e.src, e.dst).wait(t, e.loop), context.Canceled)
		wantReset(t, e.dstPeer)
	})
	t.Run("closed destination", func(t *testing.T) {
		e := newPipeEnds(t)
		e.dst.Abort()
		wantErr(t, startPipe(t.Context(), t, e.src, e.dst).wait(t, e.loop), evloop.ErrClosed)
		wantReset(t, e.srcPeer)
	})
	t.Run("destination half-closed meanwhile", func(t *testing.T) {
		for _, input := range []string{"", "data"} {
			e := newPipeEnds(t)
			piped := startPipe(t.Context(), t, e.src, e.dst)
			must(t, e.dst.CloseWrite())
			must(t, sendsAndEnds(e.srcPeer, []byte(input))())
			wantErr(t, piped.wait(t, e.loop), evloop.ErrClosed)
		}
	})
	t.Run("closing loop", func(t *testing.T) {
		e := newPipeEnds(t)
		var piped *pipeReport
		must(t, e.loop.Post(func() { piped = startPipe(t.Context(), t, e.src, e.dst) }))
		must(t, e.loop.Close())
		wantErr(t, piped.err, evloop.ErrClosed)
		wantReset(t, e.dstPeer)
	})
	t.Run("another loop", func(t *testing.T) {
		e, other := newPipeEnds(t), newPipeEnds(t)
		if message, _ := panicOf(func() { e.src.PipeTo(t.Context(), other.dst, nil) }).(string); !strings.Contains(message, "different loops") {
			t.Errorf("panicked with %q", message)
		}
	})
}
