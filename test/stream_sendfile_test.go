package test_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testcert"
	"github.com/evloop/evloop/internal/testos"
)

// fileDestination returns an accepted stream, or a pipe, and its other end.
func fileDestination(t *testing.T, l *evloop.Loop, kind string) (*evloop.Stream, io.ReadWriteCloser) {
	t.Helper()
	if kind == "unix" {
		testos.NeedUnixSockets(t)
	}
	if kind == "pipe" {
		testos.NeedProcesses(t)
		r, w, err := os.Pipe()
		must(t, err)
		t.Cleanup(func() { r.Close() })
		s, err := l.AdoptFile(w)
		must(t, err)
		return s, r
	}
	var s *evloop.Stream
	accept := func(accepted *evloop.Stream) {
		s = accepted
		l.Stop()
	}
	var ln *evloop.Listener
	var err error
	id := testcert.New("server")
	switch kind {
	case "tls":
		ln, err = l.ListenTLS("tcp", "127.0.0.1:0", id.Server(), accept)
	case "unix":
		dir, dirErr := os.MkdirTemp("", "s") // t.TempDir can be too long for a socket's name
		must(t, dirErr)
		t.Cleanup(func() { os.RemoveAll(dir) })
		ln, err = l.Listen("unix", filepath.Join(dir, "s"), accept)
	default:
		ln, err = l.Listen("tcp", "127.0.0.1:0", accept)
	}
	must(t, err)
	peer, err := net.Dial(ln.Addr().Network(), ln.Addr().String())
	must(t, err)
	raw := peer
	t.Cleanup(func() { raw.Close() })
	must(t, peer.SetDeadline(time.Now().Add(patience)))
	if kind == "tls" {
		config := id.Client()
		config.ServerName = "localhost"
		client := tls.Client(peer, config)
		peer = client
		go func() { _ = client.Handshake() }() // a failure shows as no accept
	}
	run(t, l)
	must(t, ln.Close())
	if kind != "unix" { // so that a few megabytes are enough to fill the kernel's buffers
		must(t, s.Control(func(fd int) error { return testos.SendBuffer.Set(fd, 128<<10) }))
	}
	return s, peer
}

// readToEnd starts reading r, and returns a function that waits for all of it.
func readToEnd(t *testing.T, r io.ReadCloser) func() ([]byte, error) {
	var data []byte
	ended := make(chan error, 1)
	go func() {
		var err error
		data, err = io.ReadAll(r)
		r.Close()
		ended <- err
	}()
	return func() ([]byte, error) {
		err := await(t, ended)
		return data, err
	}
}

// hugeFile opens a sparse file that no socket's buffers can hold.
func hugeFile(t *testing.T, l *evloop.Loop) *evloop.File {
	t.Helper()
	name := fileWith(t, nil)
	must(t, os.Truncate(name, 1<<30))
	return openOnLoop(t, l, name, os.O_RDONLY)
}

func TestSendFileKeepsItsPlaceAmongWritesFlushesAndClose(t *testing.T) {
	data := fileNoise(3 << 20)
	for _, kind := range []string{"tcp", "unix", "tls", "pipe"} {
		t.Run(kind, func(t *testing.T) {
			l := newLoop(t, nil)
			s, peer := fileDestination(t, l, kind)
			f := openOnLoop(t, l, fileWith(t, data), os.O_RDONLY)
			var tr trace
			var want []byte
			write := func(p []byte) {
				_, err := s.Write(p)
				must(t, err)
				want = append(want, p...)
			}
			send := func(off, n int64, part []byte) {
				s.SendFile(t.Context(), f, off, n, func(n int64, err error) { tr.add(fmt.Sprint("sent ", n, err)) })
				want = append(want, part...)
			}
			flush := func() { s.Flush(func(err error) { tr.add(fmt.Sprint("flushed ", err)) }) }

			write(data[:1<<20])
			flush()
			send(0, -1, data)
			write([]byte("between"))
			flush()
			send(5, 10, data[5:15])
			send(5, 0, nil)
			send(1<<30, -1, nil)
			write(data[:300_000])
			send(int64(len(data)-3), 3, data[len(data)-3:])
			write([]byte("last"))
			flush()
			s.OnClose(func(err error) { tr.add(fmt.Sprint("closed ", err)) })
			must(t, f.Close())
			must(t, s.Close())
			_, err := s.Write([]byte("late"))
			wantErr(t, err, evloop.ErrClosed)

			result := readToEnd(t, peer)
			run(t, l)
			if got, err := result(); err != nil || !bytes.Equal(got, want) {
				t.Errorf("the peer got %d bytes, %v; want %d", len(got), err, len(want))
			}
			tr.want(t, "flushed <nil>", "sent 3145728 <nil>", "flushed <nil>", "sent 10 <nil>", "sent 0 <nil>",
				"sent 0 <nil>", "sent 3 <nil>", "flushed <nil>", "closed <nil>")
		})
	}
}

func TestSendFileAnswersPipelinedRequestsOneAtATime(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := fileDestination(t, l, "tcp")
	f := openOnLoop(t, l, fileWith(t, []byte("abcdef")), os.O_RDONLY)
	unsent := 0
	s.OnData(func(p []byte) int {
		if unsent++; unsent > 2 { // a done may come just after the next request
			t.Errorf("%d files are queued", unsent)
		}
		s.SendFile(t.Context(), f, int64(p[0]-'0'), -1, func(int64, error) { unsent-- })
		return 1
	})
	s.OnEnd(func([]byte) {
		s.SendFile(t.Context(), f, 0, 1, nil)
		must(t, s.CloseWrite())
		wantErr(t, s.CloseWrite(), evloop.ErrClosed)
		s.SendFile(t.Context(), f, 0, 1, func(_ int64, err error) { wantErr(t, err, evloop.ErrClosed) })
	})
	_, err := peer.Write([]byte("5432"))
	must(t, err)
	must(t, peer.(*net.TCPConn).CloseWrite())
	result := readToEnd(t, peer)
	run(t, l)
	if got, err := result(); err != nil || string(got) != "fefdefcdefa" {
		t.Errorf("the peer got %q, %v", got, err)
	}
}

func TestSendFileToAStalledPeerHoldsNoSlotAndNoMemory(t *testing.T) {
	for _, kind := range []string{"tcp", "tls"} {
		t.Run(kind, func(t *testing.T) {
			l := oneSlotLoop(t, 0)
			s, _ := fileDestination(t, l, kind)
			s.SendFile(t.Context(), hugeFile(t, l), 0, -1, nil)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for range 200 {
				_, err := resultOf(t, l, func(done func(fs.FileInfo, error)) { l.Stat(t.Context(), ".", done) })
				must(t, err)
			}
			runtime.ReadMemStats(&after)
			if grown := after.TotalAlloc - before.TotalAlloc; grown > 16<<20 || s.Buffered() > 256<<10 {
				t.Errorf("%d bytes were allocated, and %d are buffered", grown, s.Buffered())
			}
			s.OnClose(func(error) {})
			wantErr(t, l.Close(), evloop.ErrClosed) // it drops the rest of the file
		})
	}
}

func TestCutFileTransferAbortsTheStream(t *testing.T) {
	testos.NeedResets(t)
	type scene struct {
		l      *evloop.Loop
		s      *evloop.Stream
		cancel func()
	}
	for name, c := range map[string]struct {
		cut  func(scene)
		want error
	}{
		"context":       {func(c scene) { c.cancel() }, context.Canceled},
		"Abort":         {func(c scene) { c.s.Abort() }, evloop.ErrClosed},
		"Loop.Close":    {func(c scene) { _ = c.l.Close() }, evloop.ErrClosed},
		"close timeout": {func(c scene) { _ = c.s.Close() }, os.ErrDeadlineExceeded},
		"idle timeout":  {func(c scene) { c.s.SetIdleTimeout(time.Millisecond) }, os.ErrDeadlineExceeded},
		"backlog":       {func(c scene) { _, _ = c.s.Write(make([]byte, 1<<20)) }, evloop.ErrBufferFull},
	} {
		for _, when := range []string{"tcp queued", "tcp under way", "tls queued", "tls under way"} {
			t.Run(name+"/"+when, func(t *testing.T) {
				l := newLoop(t, &evloop.Options{
					Pool: evloop.NewPool(&evloop.PoolOptions{Size: 1}), CloseTimeout: 5 * time.Millisecond, MaxBacklog: 1 << 20,
				})
				s, peer := fileDestination(t, l, when[:3])
				f := hugeFile(t, l)
				free := takeFileSlot(t, l)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var tr trace
				note := func(event string, err error) {
					tr.add(event)
					wantErr(t, err, c.want)
				}
				s.SendFile(ctx, f, 0, -1, func(_ int64, err error) { note("first", err) })
				_, err := s.Write([]byte("behind"))
				must(t, err)
				s.Flush(func(err error) { note("flush", err) })
				s.SendFile(t.Context(), f, 0, -1, func(_ int64, err error) { note("second", err) })
				s.OnClose(func(err error) {
					note("close", err)
					free()
				})
				f.OnClose(func(error) {
					if !slices.Contains(tr, "second") {
						t.Error("the file closed first")
					}
				})
				must(t, f.Close())
				if when[4:] == "under way" {
					free()
					stop := runInBackground(t, l)
					_, err := io.ReadFull(peer, make([]byte, 1<<20))
					stop()
					must(t, err)
				}
				if c.cut(scene{l, s, cancel}); name != "Loop.Close" {
					run(t, l)
				}
				tr.want(t, "first", "flush", "second", "close")
				if _, err := io.Copy(io.Discard, peer); err == nil {
					t.Error("the peer saw an orderly end")
				}
			})
		}
	}
}

func TestSendFileFailsWhenThePeerLeaves(t *testing.T) {
	for _, kind := range []string{"tcp", "unix", "tls", "pipe"} {
		t.Run(kind, func(t *testing.T) {
			l := newLoop(t, nil)
			s, peer := fileDestination(t, l, kind)
			s.OnClose(func(error) {})
			f := hugeFile(t, l)
			go func() {
				_, _ = peer.Read(make([]byte, 1))
				peer.Close()
			}()
			if n, err := resultOf(t, l, func(done func(int64, error)) { s.SendFile(t.Context(), f, 0, -1, done) }); err == nil {
				t.Errorf("sent %d bytes", n)
			}
		})
	}
}

func TestSendFileNamesWhatIsWrongWithTheFile(t *testing.T) {
	testos.NeedResets(t)
	for name, c := range map[string]struct {
		flag   int
		off, n int64
		want   string
	}{
		"short":      {os.O_RDONLY, 1, 5, io.ErrUnexpectedEOF.Error()},
		"write-only": {os.O_WRONLY, 0, -1, errWrongAccess().Error()},
		"offset":     {os.O_RDONLY, -1, 1, "negative offset"},
		"closed":     {os.O_RDONLY, 0, 1, evloop.ErrClosed.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			s, peer := fileDestination(t, l, "tcp")
			s.OnClose(func(error) {})
			f := openOnLoop(t, l, fileWith(t, []byte("abcde")), c.flag)
			if name == "closed" {
				must(t, f.Close())
			}
			_, err := resultOf(t, l, func(done func(int64, error)) { s.SendFile(t.Context(), f, c.off, c.n, done) })
			if pathErr, ok := err.(*fs.PathError); !ok || pathErr.Path != f.Name() || pathErr.Err.Error() != c.want { //nolint:errorlint // not wrapped
				t.Errorf("got %v, want %s", err, c.want)
			}
			_, err = io.ReadAll(peer)
			wantErr(t, err, syscall.ECONNRESET)
		})
	}
}
