package test_test

import (
	"bytes"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

var streamSeeds = flag.Int("streamseeds", 25, "how many random conversations to hold over each kind of stream")

// A talker is one end of a conversation, which acts at random.
type talker struct {
	t      *testing.T
	random *rand.Rand
	stream *evloop.Stream
	peer   *talker
	text   []byte // what it writes a prefix of

	written, received int
	flushes, flushed  int
	sawEnd            bool
	deaf              bool // it called Close, which discards input
	aborted           bool
	*closeReport
}

func (a *talker) start() {
	a.closeReport = new(closeReport)
	a.stream.SetThrottle(false) // both ends write without being asked
	a.stream.OnClose(func(err error) {
		if a.closed || a.flushed != a.flushes {
			a.t.Errorf("closed twice, or with %d of %d flushes done", a.flushed, a.flushes)
		}
		a.closed, a.err = true, err
	})
	a.stream.OnData(func(p []byte) int {
		if a.random.IntN(4) == 0 {
			defer a.checkInput(p, a.received) // whatever act does, p must not change
			a.act()
		}
		n := 1 + a.random.IntN(len(p))
		if a.random.IntN(8) == 0 {
			n = 0
		}
		a.checkInput(p, a.received)
		a.received += n
		return n
	})
	a.stream.OnEnd(func(rest []byte) {
		a.checkInput(rest, a.received)
		a.received += len(rest)
		if a.sawEnd || a.received != a.peer.written {
			a.t.Errorf("an end after %d of %d bytes; one before: %v", a.received, a.peer.written, a.sawEnd)
		}
		a.sawEnd = true
		a.act()
	})
}

func (a *talker) checkInput(p []byte, offset int) {
	if a.sawEnd || a.closed || !bytes.HasPrefix(a.peer.text[offset:a.peer.written], p) {
		a.t.Fatalf("%d bytes at %d are not what was written, or came after the end", len(p), offset)
	}
}

func (a *talker) act() {
	switch s, n := a.stream, a.random.IntN(200); {
	case n < 100:
		size := min(a.random.IntN(1<<a.random.IntN(19)), len(a.text)-a.written)
		taken, _ := s.Write(a.text[a.written:][:size]) // a refusal takes none
		a.written += taken
	case n < 125:
		s.Pause()
	case n < 170:
		s.Resume()
	case n < 196 && !a.closed:
		a.flushes++
		turn := a.flushes
		s.Flush(func(error) {
			if a.flushed++; a.flushed != turn {
				a.t.Errorf("flush %d came as number %d", turn, a.flushed)
			}
			a.act()
		})
	case n == 196 || n == 197:
		_ = s.CloseWrite() // perhaps not for the first time
	case n == 198:
		a.deaf = s.Close() == nil || a.deaf
	case n == 199:
		a.aborted = true
		s.Abort()
	}
}

// converse lets two connected streams act at random, and then winds them up.
func converse(t *testing.T, l *evloop.Loop, random *rand.Rand, one, other *evloop.Stream) {
	a := &talker{t: t, random: random, stream: one, text: noise()[:1<<20]}
	b := &talker{t: t, random: random, stream: other, text: noise()[1<<20 : 2<<20], peer: a}
	a.peer = b
	both := []*talker{a, b}
	a.start()
	b.start()
	for range random.IntN(80) {
		if both[random.IntN(2)].act(); random.IntN(3) == 0 {
			must(t, l.RunNoWait())
		}
	}
	tickUntil(t, l, func() bool {
		for _, x := range both {
			x.stream.Resume()
			_ = x.stream.CloseWrite() // perhaps not for the first time
		}
		return a.closed && b.closed
	})
	for _, x := range both {
		disturbed := x.deaf || x.aborted || x.peer.deaf || x.peer.aborted
		if x.err != nil && !disturbed {
			t.Errorf("an undisturbed conversation failed: %v", x.err)
		}
		if x.err == nil && !x.deaf && !x.sawEnd {
			t.Errorf("an orderly close after %d of %d bytes, with no end", x.received, x.peer.written)
		}
	}
}

// streamPair returns the two ends of a connection that has small kernel buffers.
func streamPair(t *testing.T, l *evloop.Loop, secure bool) (accepted, dialled *evloop.Stream) {
	onAccept := func(s *evloop.Stream) { accepted = s }
	var r dialReport
	var ln *evloop.Listener
	var err error
	if secure {
		ln, err = l.ListenTLS("tcp", anyLoopbackPort, streamIdentity().Server(), onAccept)
		must(t, err)
		l.DialTLS(t.Context(), "tcp", ln.Addr().String(), streamIdentity().Client(), r.done)
	} else {
		ln, err = l.Listen("tcp", anyLoopbackPort, onAccept)
		must(t, err)
		l.Dial(t.Context(), "tcp", ln.Addr().String(), r.done)
	}
	must(t, r.wait(t, l))
	tickUntil(t, l, func() bool { return accepted != nil })
	must(t, ln.Close())
	narrow(t, accepted)
	narrow(t, r.stream)
	return accepted, r.stream
}

func TestRandomConversationsDeliverEveryByteOrAnError(t *testing.T) {
	if testos.Wine() {
		t.Skip("under Wine, package net's Write to a small socket buffer sometimes fails with an unexpected EOF")
	}
	for _, route := range []struct {
		name          string
		secure, piped bool
	}{{"plain", false, false}, {"tls", true, false}, {"piped", false, true}, {"piped tls", true, true}} {
		t.Run(route.name, func(t *testing.T) {
			checkLeaks(t)
			for seed := range uint64(*streamSeeds) {
				t.Run(fmt.Sprint(seed), func(t *testing.T) {
					t.Parallel() // a conversation can wait 20 ms for a close
					random := rand.New(rand.NewPCG(seed, 0))
					l, err := evloop.New(&evloop.Options{HighWater: 1 << (8 + random.IntN(10)), Logger: slog.New(slog.DiscardHandler)})
					must(t, err)
					defer l.Close()
					one, other := streamPair(t, l, route.secure)
					if route.piped {
						near := other
						var far *evloop.Stream
						far, other = streamPair(t, l, false)
						near.PipeTo(t.Context(), far, nil)
						far.PipeTo(t.Context(), near, nil)
					}
					converse(t, l, random, one, other)
					run(t, l) // nothing is left to keep it alive
				})
			}
		})
	}
}
