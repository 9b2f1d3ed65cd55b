package test_test

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/evloop/evloop"
)

// inBubble runs test in a bubble, and checks that it takes exactly the time that it should.
// The bubble itself fails if a goroutine is left.
func inBubble(t *testing.T, takes time.Duration, test func(*testing.T, *evloop.Loop)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		l, err := evloop.New(&evloop.Options{Logger: slog.New(slog.DiscardHandler)})
		must(t, err)
		start := time.Now()
		test(t, l)
		must(t, l.Close())
		if took := time.Since(start); took != takes {
			t.Errorf("it took %v, want %v", took, takes)
		}
	})
}

func TestBubbleTimers(t *testing.T) {
	inBubble(t, 24*time.Hour, func(t *testing.T, l *evloop.Loop) {
		beats := 0
		l.Every(time.Minute, func() { beats++ }).Unref()
		l.AfterFunc(24*time.Hour, func() {})
		must(t, l.Run(t.Context()))
		if beats != 24*60 {
			t.Errorf("%d beats", beats)
		}
	})
}

func TestBubbleSeesASleepingLoopAsBlocked(t *testing.T) {
	inBubble(t, time.Minute, func(t *testing.T, l *evloop.Loop) {
		l.AfterFunc(time.Hour, func() { t.Error("the timer fired") })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		ended, posted := make(chan error), false
		go func() { ended <- l.Run(ctx) }()
		synctest.Wait()
		must(t, l.Post(func() { posted = true }))
		synctest.Wait()
		if !posted {
			t.Error("the post has not run")
		}
		wantErr(t, <-ended, context.DeadlineExceeded)
	})
}

func TestBubbleJobsAndTasks(t *testing.T) {
	nap := func(context.Context) (int, error) { time.Sleep(time.Hour); return 0, nil }
	inBubble(t, 5*time.Hour, func(t *testing.T, l *evloop.Loop) {
		l.Async(t.Context(), func(task *evloop.Task) error {
			must(t, task.Sleep(time.Hour))
			_, err := evloop.AwaitGo(task, nap)
			must(t, err)
			_, err = evloop.AwaitSubmit(task, nap)
			must(t, err)
			_, err = evloop.AwaitCompute(task, nap)
			must(t, err)
			values := make(chan int)
			go func() { time.Sleep(time.Hour); close(values) }()
			evloop.Receive(l, values, func(int) {})
			return nil
		}, nil)
		must(t, l.Run(t.Context()))
	})
}

func TestBubbleStreamTimeouts(t *testing.T) {
	times := func(takes time.Duration, start func(*evloop.Stream)) {
		inBubble(t, takes, func(t *testing.T, l *evloop.Loop) {
			near, _ := net.Pipe()
			s := adopt(t, l, near)
			collectInput(s)
			closed := reportClose(s)
			start(s)
			must(t, l.Run(t.Context()))
			wantErr(t, closed.err, os.ErrDeadlineExceeded)
		})
	}
	times(time.Hour, func(s *evloop.Stream) { s.SetIdleTimeout(time.Hour) })
	times(time.Hour, func(s *evloop.Stream) { s.SetReadTimeout(time.Hour) })
	times(time.Hour, func(s *evloop.Stream) { s.SetWriteTimeout(time.Hour); _, _ = s.Write([]byte("x")) })
}

func TestBubbleSlowReaderOutlastsTheTimeouts(t *testing.T) {
	const reads = 200
	inBubble(t, reads*time.Second, func(t *testing.T, l *evloop.Loop) {
		near, peer := net.Pipe()
		s := adopt(t, l, near)
		closed := reportClose(s)
		s.SetIdleTimeout(5 * time.Second)
		put(t, s, make([]byte, reads*256))
		must(t, s.Close())
		go func() {
			for range reads {
				time.Sleep(time.Second)
				_, _ = io.ReadFull(peer, make([]byte, 256))
			}
		}()
		must(t, l.Run(t.Context()))
		must(t, closed.err)
	})
}

// pipeListener accepts the connections that are sent to it.
type pipeListener chan net.Conn

func (ln pipeListener) Close() error { close(ln); return nil }
func (pipeListener) Addr() net.Addr  { return &net.UnixAddr{Net: "pipe", Name: "pipe"} }

func (ln pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-ln; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (ln pipeListener) dial() net.Conn {
	near, far := net.Pipe()
	ln <- far
	return near
}

func TestBubbleShutdownWaitsOutItsGrace(t *testing.T) {
	inBubble(t, time.Minute, func(t *testing.T, l *evloop.Loop) {
		socket := make(pipeListener)
		_, err := l.Serve(socket, echoStream)
		must(t, err)
		go func() {
			peer := socket.dial()
			put(t, peer, "ping")
			must(t, receives(peer, "ping")())
			l.Shutdown(time.Minute)
		}()
		wantErr(t, l.Run(t.Context()), os.ErrDeadlineExceeded)
	})
}

func TestBubbleGroupServesTLS(t *testing.T) {
	server, client := streamIdentity().Server(), streamIdentity().Client()
	now := time.Now()
	client.ServerName, client.Time = "localhost", func() time.Time { return now }
	inBubble(t, 0, func(t *testing.T, _ *evloop.Loop) {
		socket := make(pipeListener)
		g, err := evloop.NewGroup(&evloop.GroupOptions{Loops: 2})
		must(t, err)
		must(t, g.Start(func(l *evloop.Loop, _ int) error { _, err := l.ServeTLS(socket, server, echoStream); return err }))
		for range 3 {
			peer := tls.Client(socket.dial(), client)
			put(t, peer, "ping")
			must(t, receives(peer, "ping")())
			must(t, peer.CloseWrite())
			must(t, receivesAll(peer, "")())
		}
		g.Shutdown(time.Minute)
		must(t, g.Wait())
	})
}
