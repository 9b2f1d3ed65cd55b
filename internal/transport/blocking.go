package transport

import (
	"io"
	"sync"
	"time"

	"github.com/evloop/evloop/internal/sys"
)

const (
	blockingRead  = 64 << 10
	blockingWrite = 256 << 10 // the most that one transfer writes
)

// blocking is the transport of a descriptor that may block, and that is only read or
// only written. A call that finds no result starts a transfer on a goroutine, and a
// later one collects it. So output counts as written only once the descriptor has it.
//
// The pool is not used, since a silent terminal would keep a slot for good.
type blocking struct {
	fd       int
	file     *sys.Blocking
	notifier Notifier
	inPlace  bool
	finished chan struct{} // closed at the end of the latest transfer

	mu     sync.Mutex
	state  transferState
	closed bool
	giveUp *time.Timer // on a transfer that Close could not end

	// A running transfer owns these.
	buf []byte
	n   int
	err error
}

type transferState uint8

const (
	transferNone transferState = iota
	transferRunning
	transferDone // its result is waiting
)

func (b *blocking) Start(n Notifier)                    { b.notifier = n }
func (*blocking) Kind() Kind                            { return Pipe }
func (*blocking) CloseWrite() error                     { return nil }
func (*blocking) Outstanding(Stage) int                 { return 0 }
func (*blocking) Err() error                            { return nil }
func (b *blocking) Control(fn func(fd int) error) error { return fn(b.fd) }

func (b *blocking) Want(events Events) Events {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case events == 0 || b.state == transferRunning:
	case events == Readable && b.state == transferNone:
		if b.buf == nil {
			b.buf = make([]byte, blockingRead)
		}
		b.start(b.file.Read, Readable)
	default:
		b.notifier.Notify(events)
	}
	return 0
}

func (b *blocking) Read(scratch []byte) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state != transferDone {
		return nil, ErrAgain
	}
	b.state = transferNone
	if b.n == 0 && (b.err == nil || hungUp(b.fd, b.err)) {
		return nil, io.EOF
	}
	return append(scratch[:0], b.buf[:b.n]...), b.err
}

func (b *blocking) Write(vec [][]byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.state == transferDone:
		b.state = transferNone
		return b.n, b.err
	case b.inPlace:
		return b.file.Write(vec[0])
	case b.state == transferNone:
		b.buf = b.buf[:0]
		for _, p := range vec {
			b.buf = append(b.buf, p[:min(len(p), blockingWrite-len(b.buf))]...)
		}
		b.start(b.file.Write, Writable)
	}
	return 0, ErrAgain
}

func (b *blocking) AwaitWritable(d time.Duration) {
	b.mu.Lock()
	running := b.state == transferRunning
	b.mu.Unlock()
	if running {
		select {
		case <-b.finished:
		case <-time.After(d):
		}
	}
}

func (b *blocking) Finish() {
	b.file.Interrupt()
	b.inPlace = b.finished == nil || awaitFor(b.finished, abandonAfter)
}

func (b *blocking) Close(bool) (done bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	if b.state == transferRunning {
		b.file.Interrupt()
		b.giveUp = time.AfterFunc(abandonAfter, func() { b.notifier.Notify(Closed) })
		return false
	}
	b.release()
	return true
}

// start needs the lock.
func (b *blocking) start(transfer func([]byte) (int, error), news Events) {
	b.state = transferRunning
	finished := make(chan struct{})
	b.finished = finished
	go func() {
		defer close(finished)
		b.n, b.err = transfer(b.buf)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.state = transferDone
		if !b.closed {
			b.notifier.Notify(news)
			return
		}
		b.release()
		awaited := b.giveUp.Stop()
		if awaited {
			b.notifier.Notify(Closed)
		}
	}()
}

func (b *blocking) release() {
	b.file.Close()
	sys.Close(b.fd)
}
