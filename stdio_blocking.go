package evloop

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// maxTransfer is the most that one trip off the loop writes.
const maxTransfer = 256 << 10

// blockingIO makes a descriptor that may block look non-blocking to its stream, which
// only reads or only writes. A call that finds no result starts a transfer on a
// goroutine and fails with EAGAIN; when that ends, the stream is told to call again.
// So output stays in the stream's backlog until the descriptor really has it.
//
// The pool is not used, since a silent terminal would keep a slot for good.
type blockingIO struct {
	request // keeps Loop.Close waiting for a transfer that outlives the stream
	stream  *Stream
	file    *sys.Blocking

	queued  bool // this is in the pending queue, or a transfer will put it there
	done    bool // the result is waiting for the stream
	closing bool // the loop is, so writes are made in place

	// A running transfer owns these.
	running sync.WaitGroup
	buf     []byte
	n       int
	err     error
}

func (b *blockingIO) start(transfer func([]byte) (int, error)) {
	b.queued = true
	b.running.Go(func() {
		b.n, b.err = transfer(b.buf)
		b.stream.loop.enqueue(b)
	})
}

func (b *blockingIO) setInterest(want Events) {
	switch {
	case want&Readable == 0 || b.queued:
	case b.done: // the stream was paused when the input came
		b.queued = true
		b.stream.loop.enqueue(b)
	default:
		if b.buf == nil {
			b.buf = make([]byte, readSize)
		}
		b.start(b.file.Read)
	}
}

func (b *blockingIO) read(p []byte) (int, error) {
	if !b.done {
		return 0, unix.EAGAIN
	}
	b.done = false
	return copy(p, b.buf[:b.n]), b.err
}

// write is always offered the backlog from its start, which is what a result refers to.
func (b *blockingIO) write(vec [][]byte) (int, error) {
	switch {
	case b.done:
		b.done = false
		return b.n, b.err
	case b.closing:
		return b.file.Write(vec[0])
	case !b.queued:
		b.buf = b.buf[:0]
		for _, p := range vec {
			b.buf = append(b.buf, p[:min(len(p), maxTransfer-len(b.buf))]...)
		}
		b.start(b.file.Write)
	}
	return 0, unix.EAGAIN
}

func (b *blockingIO) run(l *Loop) {
	s := b.stream
	b.queued = false
	if s.closed {
		b.file.Close()
		l.requests.end(&b.request)
		s.owed--
		return
	}
	b.done = true
	if !s.is(blocked) {
		defer s.updateInterest() // also when a callback's panic leaves the run
		s.receive()
	} else if s.send(nil); s.is(blocked) && !s.closed {
		s.send(nil) // the first took the result, and this starts on the rest
	}
}

// lastWrites gives the descriptor as much of the backlog as it takes without a wait.
func (b *blockingIO) lastWrites() {
	s := b.stream
	if b.closing || s.out.Len() == 0 {
		return
	}
	b.file.Interrupt()
	b.running.Wait()
	if b.closing, b.done = true, b.queued; b.done {
		s.send(nil)
	}
	for before := 0; s.out.Len() > 0 && s.out.Len() != before; {
		before = s.out.Len()
		s.send(nil)
	}
}

func (b *blockingIO) release(error) {
	if !b.queued {
		b.file.Close()
		return
	}
	b.file.Interrupt()
	b.stream.owed++
	b.stream.loop.requests.begin(b, b.stream.site())
}

func (b *blockingIO) cancel(error) {} // release has done what can be
