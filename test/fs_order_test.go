package test_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func TestFileOperationsTakeEffectInTheOrderStarted(t *testing.T) {
	const records, size = 3000, 5
	l, ctx := newLoop(t, nil), t.Context()
	name := fileWith(t, nil)
	out, in := openOnLoop(t, l, name, os.O_RDWR), openOnLoop(t, l, name, os.O_RDONLY)
	var want []byte
	completed := 0
	for i := range records {
		record, own := fmt.Appendf(nil, "%04d\n", i), ctx
		if i%7 == 0 { // a context of its own keeps it out of its neighbours' job
			var cancel context.CancelFunc
			own, cancel = context.WithCancel(ctx)
			t.Cleanup(cancel)
		}
		want = append(want, record...)
		out.Write(own, record, func(_ int, err error) {
			if err != nil || completed != i {
				t.Fatalf("write %d completed in place %d: %v", i, completed, err)
			}
			completed++
		})
		if i%500 != 499 {
			continue
		}
		out.Stat(ctx, func(info fs.FileInfo, err error) {
			if err != nil || info.Size() != int64(i+1)*size {
				t.Errorf("Stat after write %d: %v, %v", i, info, err)
			}
		})
		back := make([]byte, size)
		out.ReadAt(ctx, back, int64(i)*size, func(_ int, err error) {
			if !bytes.Equal(back, record) {
				t.Errorf("ReadAt after write %d: %q, %v", i, back, err)
			}
		})
	}
	must(t, errorOf(t, l, func(done func(error)) { out.Sync(ctx, done) }))
	if completed != records {
		t.Errorf("Sync came after %d writes", completed)
	}
	got := make([]byte, len(want))
	for i := range records {
		in.Read(ctx, got[i*size:][:size], nil)
	}
	must(t, in.Close())
	run(t, l)
	if !bytes.Equal(got, want) {
		t.Error("the records came back in another order")
	}
}

func TestWriteThatWaitsItsTurnCanBeCancelled(t *testing.T) {
	l := oneSlotLoop(t, 0)
	f := openOnLoop(t, l, fileWith(t, nil), os.O_WRONLY)
	free := takeFileSlot(t, l)
	ctx, cancel := context.WithCancel(t.Context())
	f.Write(t.Context(), []byte("a"), nil)
	_, err := resultOf(t, l, func(done func(int, error)) {
		f.Write(ctx, []byte("b"), done)
		f.Write(t.Context(), []byte("c"), nil)
		cancel()
	})
	wantErr(t, err, context.Canceled)
	free()
	run(t, l)
	if got, err := os.ReadFile(f.Name()); string(got) != "ac" {
		t.Errorf("the file holds %q, %v", got, err)
	}
}

func TestLoopCloseReportsWritesThatWaitedTheirTurn(t *testing.T) {
	logger, logged := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger, Pool: evloop.NewPool(&evloop.PoolOptions{Size: 1})})
	f := openOnLoop(t, l, fileWith(t, nil), os.O_WRONLY)
	takeFileSlot(t, l)
	f.Write(t.Context(), []byte("a"), func(int, error) {})
	for range 100 {
		f.Write(t.Context(), []byte("b"), nil)
	}
	wantMention(t, l.Close(), f.Name())
	if n := bytes.Count([]byte(logged.String()), []byte("\n")); n != 1 {
		t.Errorf("%d lines were logged", n)
	}
}

func newFIFO(t *testing.T) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "fifo")
	testos.MakeFIFO(t, name)
	return name
}

// holdFIFO opens both ends, and neither reads nor writes.
func holdFIFO(t *testing.T, name string) string {
	t.Helper()
	f, err := os.OpenFile(name, os.O_RDWR, 0)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return name
}

func TestWaitAtANamedPipeHoldsNoSlotAndCanBeEnded(t *testing.T) {
	type start func(t *testing.T, ctx context.Context, l *evloop.Loop, name string, done func(error))
	open := func(flag int) start {
		return func(_ *testing.T, ctx context.Context, l *evloop.Loop, name string, done func(error)) {
			l.OpenFile(ctx, name, flag, 0, func(_ *evloop.File, err error) { done(err) })
		}
	}
	readFile := func(_ *testing.T, ctx context.Context, l *evloop.Loop, name string, done func(error)) {
		l.ReadFile(ctx, name, func(_ []byte, err error) { done(err) })
	}
	writeFile := func(_ *testing.T, ctx context.Context, l *evloop.Loop, name string, done func(error)) {
		l.WriteFile(ctx, name, make([]byte, 1<<20), 0, done)
	}
	held := func(begin start) start {
		return func(t *testing.T, ctx context.Context, l *evloop.Loop, name string, done func(error)) {
			begin(t, ctx, l, holdFIFO(t, name), done)
		}
	}
	onFile := func(op func(*evloop.File, context.Context, []byte, func(int, error))) start {
		return func(t *testing.T, ctx context.Context, l *evloop.Loop, name string, done func(error)) {
			op(openOnLoop(t, l, name, os.O_RDWR), ctx, make([]byte, 1<<20), func(_ int, err error) { done(err) })
		}
	}
	for name, begin := range map[string]start{
		"open to read": open(os.O_RDONLY), "open to write": open(os.O_WRONLY),
		"ReadFile with no writer": readFile, "ReadFile with a silent one": held(readFile),
		"WriteFile with no reader": writeFile, "WriteFile with an idle one": held(writeFile),
		"Read": onFile((*evloop.File).Read), "Write": onFile((*evloop.File).Write),
	} {
		for _, by := range []string{"context", "Shutdown", "Close"} {
			t.Run(name+"/"+by, func(t *testing.T) {
				l := oneSlotLoop(t, 0)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var got error
				begin(t, ctx, l, newFIFO(t), func(err error) { got = err })
				_, err := resultOf(t, l, func(done func(fs.FileInfo, error)) { l.Stat(ctx, ".", done) })
				must(t, err)
				must(t, got)
				want := evloop.ErrClosed
				switch by {
				case "context":
					want = context.Canceled
					cancel()
					run(t, l)
				case "Shutdown":
					l.Shutdown(0)
					wantErr(t, l.Run(ctx), os.ErrDeadlineExceeded)
					run(t, l)
				default:
					must(t, l.Close())
				}
				wantErr(t, got, want)
			})
		}
	}
}

func TestNamedPipeOpensWhenItsOtherEndDoes(t *testing.T) {
	l, ctx, name := oneSlotLoop(t, 0), t.Context(), newFIFO(t)
	var in *evloop.File
	l.Open(ctx, name, func(f *evloop.File, err error) {
		must(t, err)
		in = f
	})
	out := openOnLoop(t, l, name, os.O_WRONLY)
	run(t, l)
	var tr trace
	for range 2 {
		p := make([]byte, 8)
		in.Read(ctx, p, func(n int, err error) { tr.add(fmt.Sprint(string(p[:n]), " ", err)) })
	}
	out.Write(ctx, []byte("hello"), nil)
	must(t, out.Close())
	run(t, l)
	tr.want(t, "hello <nil>", " "+io.EOF.Error())
}

func TestReadThatWaitsHoldsUpNoWriteAndSurvivesAnEarlierCancellation(t *testing.T) {
	l := newLoop(t, nil)
	f := openOnLoop(t, l, newFIFO(t), os.O_RDWR)
	ctx, cancel := context.WithCancel(t.Context())
	p := make([]byte, 8)
	f.Read(ctx, p, func(_ int, err error) {
		wantErr(t, err, context.Canceled)
		f.Write(t.Context(), []byte("later"), nil)
	})
	f.Stat(ctx, func(fs.FileInfo, error) { cancel() })
	n, err := resultOf(t, l, func(done func(int, error)) { f.Read(t.Context(), p, done) })
	if string(p[:n]) != "later" {
		t.Errorf("read %q, %v", p[:n], err)
	}
}

func TestFileFailuresWithNoCallbackAreLoggedAndCancellationsAreNot(t *testing.T) {
	logger, logged := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	f, missing := openOnLoop(t, l, fileWith(t, nil), os.O_WRONLY), filepath.Join(t.TempDir(), "missing")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	f.Write(cancelled, []byte("x"), nil)
	l.ReadFile(cancelled, missing, nil)
	run(t, l)
	if logged.Len() > 0 {
		t.Errorf("logged %q", logged)
	}
	f.Read(t.Context(), make([]byte, 1), nil)
	l.ReadFile(t.Context(), missing+"1", nil)
	l.Open(t.Context(), missing+"2", nil)
	run(t, l)
	wantMention(t, logged, "File.Read", "missing1", "missing2")
}

func TestSendFileFollowsTheWritesStartedBeforeIt(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) {
		const records, size = 2000, 100
		l, ctx := newLoop(t, nil), t.Context()
		s, peer := connect(t, l)
		f, want := openOnLoop(t, l, fileWith(t, nil), os.O_RDWR), noise()[:(records+1)*size]
		for i := range records {
			f.Write(ctx, want[i*size:][:size], nil)
		}
		f.WriteAt(ctx, want[records*size:], records*size, nil)
		s.SendFile(ctx, f, 0, -1, nil)
		must(t, errors.Join(f.Close(), s.Close()))
		beside(t, l, receivesAll(peer, want))
	})
}

func TestSendFileThatWaitsForWritesCanBeAborted(t *testing.T) {
	l, ctx := newLoop(t, nil), t.Context()
	s, _ := overTCP(t, l)
	f := openOnLoop(t, l, fileWith(t, nil), os.O_RDWR)
	f.Write(ctx, []byte("before"), nil)
	var sent error
	s.SendFile(ctx, f, 0, -1, func(_ int64, err error) { sent = err })
	f.Write(ctx, []byte("after"), nil)
	s.Abort()
	closed := reportClose(f)
	must(t, errors.Join(f.Close(), closed.wait(t, l)))
	wantErr(t, sent, evloop.ErrClosed)
	if got, _ := os.ReadFile(f.Name()); string(got) != "beforeafter" {
		t.Errorf("the file has %q", got)
	}
}
