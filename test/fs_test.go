package test_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// resultOf runs l until the request that start begins has completed.
func resultOf[T any](t *testing.T, l *evloop.Loop, start func(done func(T, error))) (value T, err error) {
	t.Helper()
	calls := 0
	start(func(v T, e error) {
		value, err = v, e
		calls++
		l.Stop()
	})
	if calls != 0 {
		t.Fatal("done was called inside the call")
	}
	if run(t, l); calls != 1 {
		t.Fatalf("done was called %d times", calls)
	}
	return value, err
}

func errorOf(t *testing.T, l *evloop.Loop, start func(done func(error))) error {
	t.Helper()
	_, err := resultOf(t, l, func(done func(int, error)) { start(func(err error) { done(0, err) }) })
	return err
}

// fileWith returns the name of a new file that holds data.
func fileWith(t *testing.T, data []byte) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(name, data, 0o600))
	return name
}

func openOnLoop(t *testing.T, l *evloop.Loop, name string, flag int) *evloop.File {
	t.Helper()
	f, err := resultOf(t, l, func(done func(*evloop.File, error)) { l.OpenFile(t.Context(), name, flag, 0o600, done) })
	must(t, err)
	return f
}

func fileNoise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
}

func oneSlotLoop(t *testing.T, queue int) *evloop.Loop {
	t.Helper()
	return newLoop(t, &evloop.Options{Pool: evloop.NewPool(&evloop.PoolOptions{Size: 1, Queue: queue})})
}

// takeFileSlot occupies a slot of Submit, until free is called or the loop closes.
// With one slot, the jobs ahead of it have finished when it returns.
func takeFileSlot(t *testing.T, l *evloop.Loop) (free func()) {
	t.Helper()
	started, freed := make(chan struct{}), make(chan struct{})
	evloop.Submit(t.Context(), l, func(ctx context.Context) (int, error) {
		close(started)
		select {
		case <-freed:
		case <-ctx.Done():
		}
		return 0, nil
	}, nil)
	await(t, started)
	return sync.OnceFunc(func() { close(freed) })
}

func TestWholeFilesGoOutAndComeBack(t *testing.T) {
	l := newLoop(t, nil)
	name := filepath.Join(t.TempDir(), "file")
	for _, size := range []int{8<<20 + 1, 4096, 512, 1, 0} {
		want := fileNoise(size)
		must(t, errorOf(t, l, func(done func(error)) { l.WriteFile(t.Context(), name, want, 0o600, done) }))
		got, err := resultOf(t, l, func(done func([]byte, error)) { l.ReadFile(t.Context(), name, done) })
		if err != nil || !bytes.Equal(got, want) {
			t.Errorf("wrote %d bytes and read %d: %v", size, len(got), err)
		}
		info, err := resultOf(t, l, func(done func(fs.FileInfo, error)) { l.Stat(t.Context(), name, done) })
		if err != nil || info.Size() != int64(size) || !testos.Windows && info.Mode() != 0o600 {
			t.Errorf("Stat of %d bytes: %v, %v", size, info, err)
		}
	}
}

func TestReadFileReadsAFileOfUnknownSize(t *testing.T) {
	l := newLoop(t, nil)
	name, want := filepath.Join(t.TempDir(), "fifo"), fileNoise(300_000)
	testos.MakeFIFO(t, name)
	l.WriteFile(t.Context(), name, want, 0, nil)
	got, err := resultOf(t, l, func(done func([]byte, error)) { l.ReadFile(t.Context(), name, done) })
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %d bytes: %v", len(got), err)
	}
}

func TestReadFileRefusesAFileAboveTheLimit(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxReadFile: 1000})
	for name, want := range map[string]error{
		fileWith(t, make([]byte, 1000)): nil,
		fileWith(t, make([]byte, 1001)): evloop.ErrBufferFull,
		"/dev/zero":                     evloop.ErrBufferFull,
	} {
		if name == "/dev/zero" && !testos.Unix {
			continue
		}
		_, err := resultOf(t, l, func(done func([]byte, error)) { l.ReadFile(t.Context(), name, done) })
		wantErr(t, err, want)
	}
}

func TestReadDirListsEntriesSortedWithTheirTypes(t *testing.T) {
	testos.SkipIf(t, testos.Windows, "Windows lets only some users make symbolic links")
	l := newLoop(t, nil)
	dir := filepath.Dir(fileWith(t, nil))
	must(t, errors.Join(os.Mkdir(filepath.Join(dir, "Z"), 0o700), os.Symlink("file", filepath.Join(dir, "a"))))
	entries, err := resultOf(t, l, func(done func([]fs.DirEntry, error)) { l.ReadDir(t.Context(), dir, done) })
	if got := fmt.Sprint(entries); err != nil || got != "[d Z/ L a - file]" {
		t.Errorf("got %s, %v", got, err)
	}
}

// errWrongAccess returns what package os gives for a write to a file that is open for reading.
func errWrongAccess() error {
	if testos.Windows {
		return syscall.Errno(5) // ERROR_ACCESS_DENIED
	}
	return syscall.EBADF
}

func TestFileFailuresArePathErrors(t *testing.T) {
	l := newLoop(t, nil)
	ctx, dir := t.Context(), t.TempDir()
	missing := filepath.Join(dir, "no", "such")
	calls := 0
	want := func(path string, cause error) func(error) {
		return func(err error) {
			calls++
			if pathErr, ok := errors.AsType[*fs.PathError](err); !ok || pathErr.Path != path || !errors.Is(err, cause) {
				t.Errorf("got %v, want %v for %s", err, cause, path)
			}
		}
	}
	readOnly := openOnLoop(t, l, fileWith(t, nil), os.O_RDONLY)
	l.Stat(ctx, missing, func(_ fs.FileInfo, err error) { want(missing, fs.ErrNotExist)(err) })
	l.ReadDir(ctx, missing, func(_ []fs.DirEntry, err error) { want(missing, fs.ErrNotExist)(err) })
	l.ReadFile(ctx, missing, func(_ []byte, err error) { want(missing, fs.ErrNotExist)(err) })
	l.ReadFile(ctx, dir, func(_ []byte, err error) { want(dir, syscall.EISDIR)(err) })
	l.WriteFile(ctx, missing, nil, 0o600, want(missing, fs.ErrNotExist))
	l.Open(ctx, missing, func(_ *evloop.File, err error) { want(missing, fs.ErrNotExist)(err) })
	readOnly.WriteAt(ctx, []byte("x"), 0, func(_ int, err error) { want(readOnly.Name(), errWrongAccess())(err) })
	if run(t, l); calls != 7 {
		t.Errorf("%d requests completed", calls)
	}
}

func TestFailedWriteWithoutADoneIsLogged(t *testing.T) {
	var log strings.Builder
	l := newLoop(t, &evloop.Options{
		Logger: slog.New(slog.NewTextHandler(&log, nil)),
		Pool:   evloop.NewPool(&evloop.PoolOptions{Size: 1}),
	})
	f := openOnLoop(t, l, fileWith(t, nil), os.O_RDONLY)
	f.WriteAt(t.Context(), []byte("x"), 0, nil)
	if run(t, l); !strings.Contains(log.String(), errWrongAccess().Error()) {
		t.Errorf("logged %q", log.String())
	}
	takeFileSlot(t, l)
	l.WriteFile(t.Context(), f.Name(), []byte("x"), 0o600, nil)
	if err := l.Close(); err == nil || !strings.Contains(err.Error(), f.Name()) {
		t.Errorf("Close dropped a write and returned %v", err)
	}
}

func TestFileReadsAndWritesAtOffsetsAndAtItsPosition(t *testing.T) {
	l := newLoop(t, nil)
	ctx := t.Context()
	f := openOnLoop(t, l, fileWith(t, []byte("0123456789")), os.O_RDWR)
	var tr trace
	do := func(p []byte, start func([]byte, func(int, error))) {
		n, err := resultOf(t, l, func(done func(int, error)) { start(p, done) })
		tr.add(fmt.Sprintf("%s %v", p[:n], err))
	}
	do([]byte("ab"), func(p []byte, done func(int, error)) { f.WriteAt(ctx, p, 9, done) })
	do([]byte("cd"), func(p []byte, done func(int, error)) { f.Write(ctx, p, done) })
	do(make([]byte, 3), func(p []byte, done func(int, error)) { f.ReadAt(ctx, p, 1, done) })
	do(make([]byte, 9), func(p []byte, done func(int, error)) { f.ReadAt(ctx, p, 8, done) })
	do(make([]byte, 99), func(p []byte, done func(int, error)) { f.Read(ctx, p, done) })
	do(make([]byte, 99), func(p []byte, done func(int, error)) { f.Read(ctx, p, done) })
	tr.want(t, "ab <nil>", "cd <nil>", "d23 <nil>", "8ab "+io.EOF.Error(), "2345678ab <nil>", " "+io.EOF.Error())

	must(t, errorOf(t, l, func(done func(error)) { f.Sync(ctx, done) }))
	if info, err := resultOf(t, l, func(done func(fs.FileInfo, error)) { f.Stat(ctx, done) }); err != nil || info.Size() != 11 {
		t.Errorf("Stat: %v, %v", info, err)
	}
}

func TestFileCloseFollowsItsOperations(t *testing.T) {
	l := oneSlotLoop(t, 0)
	f := openOnLoop(t, l, fileWith(t, nil), os.O_WRONLY)
	free := takeFileSlot(t, l)
	var tr trace
	note := func(n int, err error) { tr.add(fmt.Sprint(n, err)) }
	cancelled, cancel := context.WithCancel(t.Context())
	f.WriteAt(t.Context(), []byte("ab"), 0, note)
	f.WriteAt(cancelled, []byte("dropped"), 0, note)
	f.WriteAt(t.Context(), []byte("c"), 2, note)
	f.OnClose(func(err error) { tr.add(fmt.Sprint("close ", err)) })
	must(t, f.Close())
	wantErr(t, f.Close(), evloop.ErrClosed)
	f.WriteAt(t.Context(), []byte("late"), 0, note)
	cancel()
	for len(tr) < 2 {
		must(t, l.RunOnce())
	}
	free()
	run(t, l)
	tr.want(t, "0 evloop: closed", "0 context canceled", "2 <nil>", "1 <nil>", "close <nil>")
	if got, err := os.ReadFile(f.Name()); string(got) != "abc" {
		t.Errorf("the file holds %q, %v", got, err)
	}
}

func TestLoopCloseCancelsAFilesOperationsAndThenClosesIt(t *testing.T) {
	l := oneSlotLoop(t, 0)
	name := fileWith(t, []byte("x"))
	busy, closing := openOnLoop(t, l, name, os.O_RDONLY), openOnLoop(t, l, name, os.O_RDONLY)
	takeFileSlot(t, l)
	var tr, closed trace
	busy.ReadAt(t.Context(), make([]byte, 1), 0, func(n int, err error) { tr.add(fmt.Sprint(n, err)) })
	busy.OnClose(func(err error) { tr.add(fmt.Sprint("close ", err)) })
	closing.OnClose(func(err error) { closed.add(fmt.Sprint(err)) })
	must(t, closing.Close())
	must(t, l.Close())
	tr.want(t, "0 evloop: closed", "close evloop: closed")
	closed.want(t, "<nil>")
}

func TestFileClosesEvenIfThePoolsQueueIsFull(t *testing.T) {
	testos.NeedDescriptorCount(t)
	l := oneSlotLoop(t, 1)
	f := openOnLoop(t, l, fileWith(t, nil), os.O_RDONLY)
	takeFileSlot(t, l)
	l.Stat(t.Context(), ".", nil)
	_, err := resultOf(t, l, func(done func(fs.FileInfo, error)) { f.Stat(t.Context(), done) })
	wantErr(t, err, evloop.ErrQueueFull)
	open := testos.OpenDescriptors(t)
	must(t, errorOf(t, l, func(done func(error)) {
		f.OnClose(done)
		must(t, f.Close())
	}))
	if testos.OpenDescriptors(t) != open-1 {
		t.Error("the descriptor is still open")
	}
}

func TestFileThatNobodyWillGetIsClosed(t *testing.T) {
	testos.NeedDescriptorCount(t)
	for name, want := range map[string]error{"cancelled": context.Canceled, "no done": nil, "loop closed": evloop.ErrClosed} {
		t.Run(name, func(t *testing.T) {
			l := oneSlotLoop(t, 0)
			path, before := fileWith(t, nil), testos.OpenDescriptors(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var got error
			done := func(f *evloop.File, err error) {
				if got = err; f != nil {
					t.Error("done was given the file")
				}
			}
			if name == "no done" {
				done = nil
			}
			l.Open(ctx, path, done)
			takeFileSlot(t, l)()
			if testos.OpenDescriptors(t) != before+1 {
				t.Fatal("the file has not been opened")
			}
			switch name {
			case "loop closed":
				must(t, l.Close())
			case "cancelled":
				cancel()
				fallthrough
			default:
				run(t, l)
			}
			wantErr(t, got, want)
			if testos.OpenDescriptors(t) > before {
				t.Error("the file is still open")
			}
		})
	}
}
