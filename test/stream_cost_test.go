package test_test

import (
	"io"
	"testing"
	"unsafe"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testbuild"
)

func TestStreamIsSmall(t *testing.T) {
	// A size class of the allocator, to which the descriptor table adds 24 bytes.
	if size := unsafe.Sizeof(evloop.Stream{}); size > 144 {
		t.Errorf("a Stream takes %d bytes", size)
	}
}

func TestStreamsDoNotAllocatePerMessage(t *testing.T) {
	if testbuild.With("-race", "true") || testbuild.With("-tags", "kqueuemodel") {
		t.Skip("the race detector and the model allocate")
	}
	for name, serve := range map[string]func(*evloop.Stream){
		"echo": echoStream,
		"pipe": func(s *evloop.Stream) { s.PipeTo(t.Context(), s, nil) },
		"pause, flush and timeout": func(s *evloop.Stream) {
			resume := func(error) { s.Resume() }
			s.OnData(func(p []byte) int {
				s.SetIdleTimeout(patience)
				s.Pause()
				n, _ := s.Write(p[:min(len(p), 32)]) // so that half is kept
				s.Flush(resume)
				return n
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			s, peer := overTCP(t, l)
			serve(s)
			runInBackground(t, l)
			message := make([]byte, 64)
			allocations := testing.AllocsPerRun(200, func() {
				_, err := peer.Write(message)
				if err == nil {
					_, err = io.ReadFull(peer, message)
				}
				if err != nil {
					t.Fatal(err)
				}
			})
			if allocations > 0 {
				t.Errorf("%v allocations per message", allocations)
			}
		})
	}
}

func TestIdleStreamsHoldNoBuffers(t *testing.T) {
	const streams, burst = 50, 48 << 10
	l := newLoop(t, nil)
	exchange := func() {
		s, peer := overTCP(t, l)
		// A whole burst is kept as input, and then queued as output.
		s.OnData(func(p []byte) int {
			if len(p) < burst {
				return 0
			}
			for i := 0; i < burst; i += 1 << 10 {
				put(t, s, p[i:][:1<<10])
			}
			return burst
		})
		put(t, peer, noise()[:burst/2])
		awaitInput(t, s)
		must(t, l.RunNoWait())
		put(t, peer, noise()[burst/2:burst])
		beside(t, l, receives(peer, noise()[:burst]))
	}
	exchange()
	before := liveHeapBytes()
	for range streams {
		exchange()
	}
	if each := (liveHeapBytes() - before) / streams; each > burst/8 {
		t.Errorf("an idle stream and its peer hold %d bytes", each)
	}
}
