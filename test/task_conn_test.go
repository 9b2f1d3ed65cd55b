package test_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/oserr"
	"github.com/evloop/evloop/internal/testcert"
	"github.com/evloop/evloop/internal/testos"
)

var taskIdentity = sync.OnceValue(func() *testcert.Identity { return testcert.New("tasks") })

// connectLoop returns a TCP stream that l has accepted, and its peer.
func connectLoop(t *testing.T, l *evloop.Loop, secure bool) (s *evloop.Stream, peer net.Conn) {
	t.Helper()
	var ln *evloop.Listener
	var err error
	accept := func(accepted *evloop.Stream) {
		s = accepted
		l.Stop()
	}
	if secure {
		ln, err = l.ListenTLS("tcp", "127.0.0.1:0", taskIdentity().Server(), accept)
	} else {
		ln, err = l.Listen("tcp", "127.0.0.1:0", accept)
	}
	must(t, err)
	peer = dialPatiently(t, ln.Addr())
	var handshake sync.WaitGroup
	if secure {
		client := tlsClientOf(peer)
		handshake.Go(func() { wantErr(t, client.Handshake(), nil) })
		peer = client
	}
	run(t, l)
	handshake.Wait()
	must(t, ln.Close())
	return s, peer
}

func tlsClientOf(conn net.Conn) *tls.Conn {
	config := taskIdentity().Client()
	config.ServerName = "127.0.0.1"
	return tls.Client(conn, config)
}

func dialPatiently(t *testing.T, addr net.Addr) net.Conn {
	t.Helper()
	conn, err := net.Dial(addr.Network(), addr.String())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// serveInTask runs serve as a task and client on a goroutine, over TCP and over TLS.
func serveInTask(t *testing.T, serve func(*evloop.Stream, net.Conn) error, client func(net.Conn) error) {
	serveAsTask(t, func(_ *evloop.Task, s *evloop.Stream, conn net.Conn) error { return serve(s, conn) }, client)
}

// serveAsTask is serveInTask for a serve that needs its task.
func serveAsTask(t *testing.T, serve func(*evloop.Task, *evloop.Stream, net.Conn) error, client func(net.Conn) error) {
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("TLS ", secure), func(t *testing.T) {
			l := newLoop(t, nil)
			s, peer := connectLoop(t, l, secure)
			startTask(t, l, nil, func(task *evloop.Task) error {
				conn := s.Conn()
				return errors.Join(serve(task, s, conn), conn.Close())
			})
			result := make(chan error, 1)
			go func() {
				defer peer.Close()
				result <- client(peer)
			}()
			run(t, l)
			must(t, await(t, result))
		})
	}
}

func expectText(r io.Reader, want string) error {
	got, err := io.ReadAll(r)
	if err == nil && string(got) != want {
		err = fmt.Errorf("got %d bytes %.80q, want %d bytes %.80q", len(got), got, len(want), want)
	}
	return err
}

func sendAndEnd(conn net.Conn, text string) error {
	_, err := io.WriteString(conn, text)
	return errors.Join(err, conn.(interface{ CloseWrite() error }).CloseWrite())
}

func readOneByte(conn net.Conn) error {
	_, err := conn.Read(make([]byte, 1))
	return oserr.Match(err)
}

// writeUntilError blocks if the peer does not read.
func writeUntilError(conn net.Conn) (total int, err error) {
	for chunk := make([]byte, 1<<20); err == nil && total < 256<<20; {
		var n int
		n, err = conn.Write(chunk)
		total += n
	}
	return total, err
}

func TestConnCarriesLinesForBufio(t *testing.T) {
	text := strings.Repeat("a line\n", 3000) + "unfinished"
	serveInTask(t, func(_ *evloop.Stream, conn net.Conn) error {
		lines := bufio.NewScanner(conn)
		for lines.Scan() {
			fmt.Fprintln(conn, strings.ToUpper(lines.Text()))
		}
		return lines.Err()
	}, func(peer net.Conn) error {
		return errors.Join(sendAndEnd(peer, text), expectText(peer, strings.ToUpper(text)+"\n"))
	})
}

func TestConnCarriesJSON(t *testing.T) {
	serveInTask(t, func(_ *evloop.Stream, conn net.Conn) error {
		for in, out := json.NewDecoder(conn), json.NewEncoder(conn); in.More(); {
			var pair [2]int
			if err := errors.Join(in.Decode(&pair), out.Encode(pair[0]+pair[1])); err != nil {
				return err
			}
		}
		return nil
	}, func(peer net.Conn) error {
		fmt.Fprint(peer, "[1,2][3,")
		_, err := io.ReadFull(peer, make([]byte, len("3\n")))
		return errors.Join(err, sendAndEnd(peer, "4]"), expectText(peer, "7\n"))
	})
}

func TestConnCarriesPipelinedHTTP(t *testing.T) {
	serveInTask(t, func(_ *evloop.Stream, conn net.Conn) error {
		for in := bufio.NewReader(conn); ; {
			r, err := http.ReadRequest(in)
			if err != nil {
				return err
			}
			fmt.Fprint(conn, r.Method, r.URL.Path, ":")
			if _, err := io.Copy(conn, r.Body); err != nil || r.Close {
				return err
			}
		}
	}, func(peer net.Conn) error {
		fmt.Fprint(peer, "POST /a HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
			"GET /b HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
		return expectText(peer, "POST/a:hiGET/b:")
	})
}

func TestConnEchoesIntactWithReadsOfAnySize(t *testing.T) {
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	serveInTask(t, func(_ *evloop.Stream, conn net.Conn) error {
		sizes, buf := rand.New(rand.NewPCG(1, 2)), make([]byte, 1<<17)
		for {
			n, err := conn.Read(buf[:sizes.IntN(1<<sizes.IntN(18))])
			if errors.Is(err, io.EOF) {
				return nil
			} else if _, werr := conn.Write(buf[:n]); err != nil || werr != nil {
				return errors.Join(err, werr)
			}
		}
	}, func(peer net.Conn) error {
		sent := make(chan error, 1)
		go func() { sent <- sendAndEnd(peer, string(data)) }()
		return errors.Join(expectText(peer, string(data)), <-sent)
	})
}

func TestConnReadsOnAfterCloseWrite(t *testing.T) {
	serveInTask(t, func(_ *evloop.Stream, conn net.Conn) error {
		err := errors.Join(sendAndEnd(conn, "question"), expectText(conn, "answer"))
		wantErr(t, readOneByte(conn), io.EOF)
		return err
	}, func(peer net.Conn) error {
		return errors.Join(expectText(peer, "question"), sendAndEnd(peer, "answer"))
	})
}

func TestConnWritesWaitForThePeerAndDoNotInterleave(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxBacklog: 256 << 10})
	s, peer := connectLoop(t, l, false)
	a, b := strings.Repeat("a", 6<<20), strings.Repeat("b", 6<<20)
	write := func(text string) *evloop.Task {
		return startTask(t, l, nil, func(*evloop.Task) error {
			_, err := io.WriteString(s.Conn(), text)
			return err
		})
	}
	first, second := write(a), write(b)
	startTask(t, l, nil, func(task *evloop.Task) error { return errors.Join(task.Wait(first, second), s.Conn().Close()) })
	for s.Buffered() <= 64<<10 && l.Alive() {
		must(t, l.RunNoWait())
	}
	received := make(chan error, 1)
	go func() { received <- expectText(peer, a+b) }()
	run(t, l)
	must(t, await(t, received))
}

func TestConnThatIsNotReadHoldsThePeerBack(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxInput: 128 << 10})
	s, peer := connectLoop(t, l, false)
	startTask(t, l, nil, func(task *evloop.Task) error {
		conn, total := s.Conn(), 0
		flood := l.Async(task.Context(), func(task *evloop.Task) (err error) {
			total, err = evloop.Await(task, func(ctx context.Context, done func(int, error)) {
				evloop.Go(ctx, l, func(context.Context) (int, error) {
					defer peer.Close()
					fmt.Fprint(peer, "!")
					_ = peer.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
					return writeUntilError(peer)
				}, done)
			})
			return err
		}, nil)
		must(t, readOneByte(conn))
		wantErr(t, task.Wait(flood), os.ErrDeadlineExceeded)
		return errors.Join(expectText(conn, string(make([]byte, total))), conn.Close())
	})
	run(t, l)
}

func TestConnReadDeadline(t *testing.T) {
	l := newVirtualLoop(t)
	s, peer := connectLoop(t, l, false)
	conn, start := s.Conn(), l.Now()
	timesOutAt := func(want time.Duration) {
		err := readOneByte(conn)
		wantErr(t, err, os.ErrDeadlineExceeded)
		if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() || l.Now().Sub(start) != want {
			t.Errorf("got %v at %v, want a timeout at %v", err, l.Now().Sub(start), want)
		}
	}
	expireAt := func(d time.Duration) { must(t, conn.SetDeadline(start.Add(d))) }
	startTask(t, l, nil, func(*evloop.Task) error {
		expireAt(time.Second)
		timesOutAt(time.Second)
		timesOutAt(time.Second)

		expireAt(3 * time.Second)
		l.AfterFunc(time.Second, func() { expireAt(5 * time.Second) })
		timesOutAt(5 * time.Second)

		must(t, conn.SetReadDeadline(time.Time{}))
		l.AfterFunc(time.Second, func() { expireAt(-time.Hour) })
		timesOutAt(6 * time.Second)

		must(t, sendAndEnd(peer, "late"))
		timesOutAt(6 * time.Second)
		must(t, conn.SetDeadline(time.Time{}))
		return errors.Join(expectText(conn, "late"), conn.Close())
	})
	run(t, l)
}

func TestConnWriteDeadlineCountsWhatWasWritten(t *testing.T) {
	l := newVirtualLoop(t)
	s, peer := connectLoop(t, l, false)
	received := make(chan error, 1)
	startTask(t, l, nil, func(*evloop.Task) error {
		conn := s.Conn()
		must(t, conn.SetWriteDeadline(l.Now().Add(time.Minute)))
		total, err := writeUntilError(conn)
		wantErr(t, err, os.ErrDeadlineExceeded)
		go func() { received <- expectText(peer, string(make([]byte, total))+"end") }()
		must(t, conn.SetWriteDeadline(time.Time{}))
		_, err = io.WriteString(conn, "end")
		return errors.Join(err, conn.Close())
	})
	run(t, l)
	must(t, await(t, received))
}

func TestConnCallsThatWaitAreInterrupted(t *testing.T) {
	type scene struct {
		l      *evloop.Loop
		s      *evloop.Stream
		reset  func()
		cancel func()
	}
	for name, c := range map[string]struct {
		interrupt func(scene)
		want      error
	}{
		"cancel":   {func(s scene) { s.cancel() }, context.Canceled},
		"Close":    {func(s scene) { _ = s.s.Conn().Close() }, net.ErrClosed},
		"Abort":    {func(s scene) { s.s.Abort() }, net.ErrClosed},
		"reset":    {func(s scene) { s.reset() }, syscall.ECONNRESET},
		"idle":     {func(s scene) { s.s.SetIdleTimeout(time.Second) }, os.ErrDeadlineExceeded},
		"Shutdown": {func(s scene) { s.l.Shutdown(0) }, evloop.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			l := newVirtualLoop(t)
			s, peer := connectLoop(t, l, false)
			s.OnClose(func(error) {})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			read := func(*evloop.Task) error { return readOneByte(s.Conn()) }
			write := func(*evloop.Task) error {
				_, err := writeUntilError(s.Conn())
				return err
			}
			var results []error
			for _, call := range []func(*evloop.Task) error{read, read, write, write} {
				l.Async(ctx, call, func(err error) {
					if results = append(results, err); len(results) == 4 {
						s.Abort()
					}
				})
			}
			reset := func() {
				resetPeer(t, peer)
				awaitInput(t, s) // virtual time would not wait for it
			}
			l.AfterFunc(time.Second, func() { c.interrupt(scene{l, s, reset, cancel}) })
			if name != "Shutdown" {
				run(t, l)
			} else {
				wantErr(t, l.Run(t.Context()), os.ErrDeadlineExceeded)
			}
			if len(results) != 4 {
				t.Errorf("the results are %v", results)
			}
			for _, err := range results {
				wantErr(t, err, c.want)
			}
		})
	}
}

func TestConnOutsideATaskAndAfterClose(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := connectLoop(t, l, false)
	conn := s.Conn()
	wantMention(t, readOneByte(conn), "inside a task")
	wantMention(t, []net.Addr{conn.LocalAddr(), conn.RemoteAddr()}, fmt.Sprint([]net.Addr{peer.RemoteAddr(), peer.LocalAddr()}))
	must(t, conn.Close())
	wantErr(t, conn.Close(), net.ErrClosed)
	wantErr(t, conn.SetDeadline(l.Now()), net.ErrClosed)
	startTask(t, l, net.ErrClosed, func(*evloop.Task) error { return readOneByte(conn) })
	startTask(t, l, net.ErrClosed, func(*evloop.Task) error { return sendAndEnd(conn, "x") })
	run(t, l)
}

func TestTaskPanicAbortsItsConnection(t *testing.T) {
	testos.NeedResets(t)
	l := newLoop(t, &evloop.Options{OnPanic: func(*evloop.PanicError) {}})
	s, peer := connectLoop(t, l, false)
	closed := closeErrorOf(s)
	startTask(t, l, io.ErrNoProgress, func(task *evloop.Task) error {
		s.Conn()
		return explodeInTask(task)
	})
	run(t, l)
	wantErr(t, *closed, io.ErrNoProgress)
	wantErr(t, readOneByte(peer), syscall.ECONNRESET)
}

func TestConnEndsAWriteThatOutlivesItsTasksContext(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := connectLoop(t, l, false)
	s.OnClose(func(error) {})
	ctx, cancel := context.WithCancel(t.Context())
	go func() { _, _ = io.Copy(io.Discard, peer) }() // until the abort
	startTaskIn(ctx, t, l, context.Canceled, func(*evloop.Task) error {
		defer s.Abort()
		l.Immediate(cancel) // runs even if the peer is so fast that the writer never waits
		_, err := writeUntilError(s.Conn())
		return err
	})
	run(t, l)
}

func TestTaskCanHandItsStreamBackToCallbacks(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := connectLoop(t, l, false)
	must(t, sendAndEnd(peer, "!rest"))
	var rest bytes.Buffer
	startTask(t, l, nil, func(task *evloop.Task) error {
		err := errors.Join(readOneByte(s.Conn()), task.Sleep(0))
		s.OnData(func(p []byte) int {
			rest.Write(p)
			return len(p)
		})
		s.OnEnd(func([]byte) { _ = s.Close() })
		s.Resume()
		return err
	})
	run(t, l)
	must(t, expectText(&rest, "rest"))
}

// handBack runs before in a task that has read a line through a bufio.Reader, and
// then gives back the rest, over TCP and TLS. OnData must get want, and the stream must close.
func handBack(t *testing.T, sent, want string, before func(*evloop.Task, *evloop.Stream, *bufio.Reader)) {
	for _, secure := range []bool{false, true} {
		l := newLoop(t, nil)
		s, peer := connectLoop(t, l, secure)
		must(t, sendAndEnd(peer, sent))
		var got bytes.Buffer
		closed := io.ErrNoProgress
		s.OnClose(func(err error) { closed = err })
		startTask(t, l, nil, func(task *evloop.Task) error {
			conn := s.Conn()
			r := bufio.NewReaderSize(conn, 16)
			_, err := r.ReadString('\n')
			must(t, err)
			before(task, s, r)
			ahead, _ := r.Peek(r.Buffered())
			must(t, s.Unread(ahead))
			s.OnData(func(p []byte) int { return countOf(got.Write(p[:1])) })
			wantMention(t, readOneByte(conn), "OnData")
			return nil
		})
		run(t, l)
		must(t, closed)
		must(t, expectText(&got, want))
		must(t, l.Close())
	}
}

// countOf drops the error of a write whose outcome is checked at the other end.
func countOf(n int, _ error) int { return n }

func TestStreamGoesBackToCallbacksWithItsReadAheadAndItsEnd(t *testing.T) {
	const long = "longer than the reader's buffer"
	t.Run("at once", func(t *testing.T) {
		handBack(t, "head\n"+long, long, func(*evloop.Task, *evloop.Stream, *bufio.Reader) {})
	})
	t.Run("later", func(t *testing.T) {
		handBack(t, "head\n"+long, long, func(task *evloop.Task, _ *evloop.Stream, _ *bufio.Reader) {
			must(t, task.Sleep(time.Millisecond))
		})
	})
	t.Run("after both sides have ended", func(t *testing.T) {
		handBack(t, "head\nrest", "rest", func(task *evloop.Task, s *evloop.Stream, _ *bufio.Reader) {
			must(t, s.CloseWrite())
			must(t, task.Sleep(5*time.Millisecond))
		})
	})
	for _, rest := range []string{"", "rest"} {
		t.Run("after Read has seen the end of "+rest, func(t *testing.T) {
			handBack(t, "head\n"+rest, rest, func(_ *evloop.Task, _ *evloop.Stream, r *bufio.Reader) {
				_, err := r.Peek(10)
				wantErr(t, err, io.EOF)
			})
		})
	}
}

func TestReadAheadGoesToPipeToDetachAndRead(t *testing.T) {
	takers := map[string]func(*evloop.Task, *evloop.Stream) error{
		"PipeTo": func(task *evloop.Task, s *evloop.Stream) error {
			_, err := evloop.Await(task, func(ctx context.Context, done func(int64, error)) { s.PipeTo(ctx, s, done) })
			return err
		},
		"Detach": func(task *evloop.Task, s *evloop.Stream) error {
			conn, err := evloop.Await(task, s.Detach)
			must(t, err)
			defer conn.Close()
			_, err = evloop.AwaitGo(task, func(context.Context) (int64, error) { return io.Copy(conn, conn) })
			return err
		},
		"Read": func(_ *evloop.Task, s *evloop.Stream) error {
			_, err := io.Copy(s.Conn(), s.Conn())
			return err
		},
	}
	for name, take := range takers {
		t.Run(name, func(t *testing.T) {
			serveAsTask(t, func(task *evloop.Task, s *evloop.Stream, conn net.Conn) error {
				must(t, readOneByte(conn))
				return errors.Join(s.Unread([]byte("b")), s.Unread([]byte("a")), take(task, s))
			}, func(conn net.Conn) error {
				return errors.Join(sendAndEnd(conn, "!cd"), expectText(conn, "abcd"))
			})
		})
	}
}

func TestConnGoesOnAfterStartTLSWithItsReadAhead(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := connectLoop(t, l, false)
	startTask(t, l, nil, func(task *evloop.Task) error {
		conn, first := s.Conn(), make([]byte, 1)
		_, err := conn.Read(first)
		must(t, errors.Join(err, s.Unread(first)))
		must(t, task.Await(func(ctx context.Context, done func(error)) {
			s.StartTLS(ctx, taskIdentity().Server(), done)
			wantMention(t, s.Unread([]byte("in the clear")), "handshake")
		}))
		must(t, readOneByte(conn))
		s.OnData(func(p []byte) int { return countOf(s.Write(p)) })
		return nil
	})
	result := make(chan error, 1)
	go func() {
		client := tlsClientOf(peer)
		result <- errors.Join(sendAndEnd(client, "!secret"), expectText(client, "secret"), peer.Close())
	}()
	run(t, l)
	must(t, await(t, result))
}

func TestHandBackRestoresPauseAndThrottle(t *testing.T) {
	l := newLoop(t, &evloop.Options{HighWater: 1024})
	s, peer := connectLoop(t, l, false)
	s.OnClose(func(error) {})
	must(t, sendAndEnd(peer, "!rest"))
	startTask(t, l, nil, func(task *evloop.Task) error {
		defer s.Abort()
		must(t, readOneByte(s.Conn()))
		s.Pause()
		s.OnData(func(p []byte) int {
			t.Errorf("got %q", p)
			return len(p)
		})
		must(t, task.Sleep(time.Millisecond))
		_, err := s.Write(make([]byte, 16<<20))
		s.Resume()
		return errors.Join(err, task.Sleep(time.Millisecond))
	})
	run(t, l)
}

func TestReadTimeoutRunsOnlyWhileATaskWaitsInRead(t *testing.T) {
	l := newVirtualLoop(t)
	s, peer := connectLoop(t, l, false)
	_, err := io.WriteString(peer, "!")
	must(t, err)
	startTask(t, l, os.ErrDeadlineExceeded, func(task *evloop.Task) error {
		conn := s.Conn()
		must(t, readOneByte(conn))
		s.SetReadTimeout(time.Minute)
		start := l.Now()
		must(t, sleepForAnHour(task))
		err := readOneByte(conn)
		if took := l.Now().Sub(start); took != time.Hour+time.Minute {
			t.Errorf("it gave up after %v", took)
		}
		return err
	})
	run(t, l)
}

func TestConnKeepsItsInputInOrderWhenAWriteFails(t *testing.T) {
	testos.NeedResets(t)
	testos.NeedSockets(t)
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	var got []byte
	var r closeReport
	l.Async(t.Context(), func(*evloop.Task) error {
		conn := s.Conn()
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			return err
		}
		put(t, peer, "second")
		resetPeer(t, peer)
		awaitHangUp(t, s)
		_, _ = conn.Write(noise()[:32<<10]) // the read reports the failure too
		var err error
		got, err = io.ReadAll(conn)
		return err
	}, func(err error) { r.closed, r.err = true, err })
	put(t, peer, ">first ")
	if err := r.wait(t, l); err == nil || string(got) != "first second" {
		t.Errorf("the task read %q, %v", got, err)
	}
}
