package test_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/sys"
	"github.com/evloop/evloop/internal/testos"
)

// standardKind is something that a shell may give a program as a standard stream.
type standardKind struct {
	// open returns the program's end, and the far end that feeds or drains it.
	open      func(t *testing.T, input bool) (ours, far *os.File)
	waits     bool // for the far end
	ends      bool // when the far end closes
	inputOnly bool
}

var standardKinds = map[string]standardKind{
	"pipe": {waits: true, ends: true, open: openPipe},
	"socket": {waits: true, ends: true, open: func(t *testing.T, _ bool) (ours, far *os.File) {
		return testos.SocketPair(t)
	}},
	"file": {ends: true, open: func(t *testing.T, _ bool) (ours, far *os.File) {
		path := filepath.Join(t.TempDir(), "file")
		return testos.OpenBlocking(t, path, os.O_RDWR|os.O_CREATE), testos.OpenBlocking(t, path, os.O_RDWR)
	}},
}

func openPipe(t *testing.T, input bool) (ours, far *os.File) {
	r, w := testos.Pipe(t)
	if input {
		return r, w
	}
	return w, r
}

// openStandard opens a stream while f is the standard file, and checks now and at the
// end of the test that f is open and blocking. Then it closes f.
func openStandard(t *testing.T, standard **os.File, f *os.File, open func() (*evloop.Stream, error)) *evloop.Stream {
	original := *standard
	*standard = f
	s, err := open()
	*standard = original
	must(t, err)
	check := func() {
		if !testos.Blocks(f) {
			t.Error("the shared descriptor was closed or made non-blocking")
		}
	}
	check()
	t.Cleanup(func() {
		check()
		must(t, f.Close())
	})
	return s
}

// forStandardKinds runs test on each kind that it applies to.
func forStandardKinds(t *testing.T, input bool, applies func(standardKind) bool, test func(*testing.T, standardKind, *evloop.Loop, *evloop.Stream, *os.File)) {
	for name, kind := range standardKinds {
		if kind.inputOnly && !input || applies != nil && !applies(kind) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			ours, far := kind.open(t, input)
			defer far.Close()
			if input {
				test(t, kind, l, openStandard(t, &os.Stdin, ours, l.Stdin), far)
			} else {
				test(t, kind, l, openStandard(t, &os.Stdout, ours, l.Stdout), far)
			}
		})
	}
}

func waitsForFarEnd(k standardKind) bool { return k.waits }

func standardPayload() []byte {
	p := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{7}).Read(p)
	return p
}

func TestStdinDeliversEveryByteAcrossPauses(t *testing.T) {
	forStandardKinds(t, true, nil, func(t *testing.T, kind standardKind, l *evloop.Loop, s *evloop.Stream, far *os.File) {
		sent, fed := standardPayload(), make(chan error, 1)
		feed := func() {
			_, err := far.Write(sent)
			if kind.ends {
				err = errors.Join(err, far.Close())
			}
			fed <- err
		}
		if kind.waits {
			go feed()
		} else {
			feed()
		}
		var got []byte
		s.OnData(func(p []byte) int {
			if got = append(got, p...); len(got) == len(sent) && !kind.ends {
				must(t, s.Close())
			}
			l.Immediate(func() {
				s.Pause()
				l.Immediate(s.Resume)
			})
			return len(p)
		})
		result := closeErrorOf(s)
		run(t, l)
		if must(t, errors.Join(*result, await(t, fed))); !bytes.Equal(got, sent) {
			t.Errorf("got %d bytes that are not the %d sent", len(got), len(sent))
		}
	})
}

func TestClosedStdinLeavesNoReaderBehind(t *testing.T) {
	forStandardKinds(t, true, waitsForFarEnd, func(t *testing.T, _ standardKind, l *evloop.Loop, s *evloop.Stream, far *os.File) {
		outputOf(s)
		var shared int
		must(t, s.Control(func(fd int) (err error) {
			shared, err = sys.DupFD(fd)
			return err
		}))
		next := os.NewFile(uintptr(shared), "next reader")
		defer next.Close()
		l.AfterFunc(5*time.Millisecond, func() { must(t, s.Close()) })
		run(t, l)
		_, err := far.WriteString("x")
		must(t, err)
		_, err = io.ReadFull(next, make([]byte, 1))
		must(t, err)
	})
}

func TestUnreferencedStdinLetsTheLoopEndAndClose(t *testing.T) {
	forStandardKinds(t, true, waitsForFarEnd, func(t *testing.T, _ standardKind, l *evloop.Loop, s *evloop.Stream, _ *os.File) {
		outputOf(s)
		s.Unref()
		result := closeErrorOf(s)
		run(t, l)
		must(t, l.Close())
		wantErr(t, *result, evloop.ErrClosed)
	})
}

func TestStdoutFlushAndCloseWaitForTheDescriptor(t *testing.T) {
	forStandardKinds(t, false, nil, func(t *testing.T, kind standardKind, l *evloop.Loop, s *evloop.Stream, far *os.File) {
		sent := standardPayload()
		got, drained, reading := make([]byte, 2*len(sent)), make(chan error, 1), false
		drain := func() {
			_, err := io.ReadFull(far, got)
			drained <- err
		}
		if kind.waits { // the timer shows that a stalled reader does not block the loop
			l.AfterFunc(10*time.Millisecond, func() {
				reading = true
				go drain()
			})
		}
		_, _ = s.Write(sent[:10])
		_, _ = s.Write(sent[10:])
		s.Flush(func(err error) {
			info, statErr := far.Stat()
			must(t, errors.Join(err, statErr))
			if kind.waits && !reading || !kind.waits && info.Size() != int64(len(sent)) {
				t.Error("Flush finished before the descriptor had the bytes")
			}
			_, _ = s.Write(sent)
			must(t, s.Close())
		})
		result := closeErrorOf(s)
		if run(t, l); !kind.waits {
			drain()
		}
		if must(t, errors.Join(*result, await(t, drained))); !bytes.Equal(got, bytes.Repeat(sent, 2)) {
			t.Error("the bytes read are not those written")
		}
	})
}

func TestLoopCloseWritesWhatStdoutWillTake(t *testing.T) {
	forStandardKinds(t, false, nil, func(t *testing.T, kind standardKind, l *evloop.Loop, s *evloop.Stream, far *os.File) {
		sent := standardPayload()
		if kind.waits {
			sent = sent[:100]
		}
		_, _ = s.Write(sent)
		must(t, l.Close())
		got := make([]byte, len(sent))
		if _, err := io.ReadFull(far, got); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("the bytes read are not those written: %v", err)
		}
	})
}

func TestLoopCloseDoesNotWaitForAStalledReaderOfStdout(t *testing.T) {
	forStandardKinds(t, false, waitsForFarEnd, func(t *testing.T, _ standardKind, l *evloop.Loop, s *evloop.Stream, _ *os.File) {
		result := closeErrorOf(s)
		_, _ = s.Write(standardPayload())
		l.AfterFunc(5*time.Millisecond, l.Stop)
		if run(t, l); l.Close() == nil {
			t.Error("Close did not report the dropped bytes")
		}
		wantErr(t, *result, evloop.ErrClosed)
	})
}

func TestWriteTimeoutEndsAWriteThatWaitsAtTheLimit(t *testing.T) {
	forStandardKinds(t, false, waitsForFarEnd, func(t *testing.T, _ standardKind, l *evloop.Loop, s *evloop.Stream, far *os.File) {
		defer time.AfterFunc(patience, func() { far.Close() }).Stop()
		closed := reportClose(s)
		s.SetMaxBacklog(64 << 10)
		s.SetWriteTimeout(20 * time.Millisecond)
		_, err := s.Write(noise())
		wantErr(t, err, os.ErrDeadlineExceeded)
		wantErr(t, closed.wait(t, l), os.ErrDeadlineExceeded)
	})
}

func TestStdoutWithoutAReaderFails(t *testing.T) {
	applies := func(k standardKind) bool { return k.waits && k.ends }
	forStandardKinds(t, false, applies, func(t *testing.T, _ standardKind, l *evloop.Loop, s *evloop.Stream, far *os.File) {
		must(t, far.Close())
		result := closeErrorOf(s)
		_, _ = s.Write([]byte("anyone?"))
		run(t, l)
		wantErr(t, *result, syscall.EPIPE)
	})
}

func TestStandardStreamsOnDevNull(t *testing.T) {
	l := newLoop(t, nil)
	in := openStandard(t, &os.Stdin, testos.OpenBlocking(t, os.DevNull, os.O_RDONLY), l.Stdin)
	out := openStandard(t, &os.Stderr, testos.OpenBlocking(t, os.DevNull, os.O_WRONLY), l.Stderr)
	_, _ = out.Write(standardPayload())
	piped := errNotClosedYet
	in.PipeTo(t.Context(), out, func(_ int64, err error) { piped = err })
	run(t, l)
	must(t, piped)
}

func TestStdinOpenedForWritingFails(t *testing.T) {
	testos.NeedUnix(t, "EBADF for a file that was opened the other way")
	l := newLoop(t, nil)
	ours, far := openPipe(t, false)
	defer far.Close()
	s := openStandard(t, &os.Stdin, ours, l.Stdin)
	outputOf(s)
	result := closeErrorOf(s)
	run(t, l)
	wantErr(t, *result, syscall.EBADF)
}
