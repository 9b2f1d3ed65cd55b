package test_test

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// fullListener returns a listener that ignores new clients until its first has been
// accepted. They try again after a second, as over a slow network.
func fullListener(t *testing.T) net.Listener {
	socket := plainListener(t)
	raw, err := socket.(*net.TCPListener).SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { must(t, syscall.Listen(int(fd), 0)) }))
	dialPeer(t, socket.Addr())
	return socket
}

func TestDialThatHasToWait(t *testing.T) {
	l := newLoop(t, nil)
	opens, closes, stays := fullListener(t), fullListener(t), fullListener(t)
	var connected, refused, late, cut dialReport
	l.Dial(t.Context(), "tcp", opens.Addr().String(), connected.done)
	l.Dial(t.Context(), "tcp", closes.Addr().String(), refused.done)
	l.Dial(t.Context(), "tcp", stays.Addr().String(), cut.done)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	l.Dial(ctx, "tcp", stays.Addr().String(), late.done)

	err := late.wait(t, l)
	if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "dial" || !op.Timeout() || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the dial with a deadline got %v", err)
	}
	if !testos.Portable { // package net's own error depends on which of its deadlines passes first
		wantErr(t, err, os.ErrDeadlineExceeded)
	}
	acceptPeer(t, opens)
	must(t, closes.Close())
	wantErr(t, refused.wait(t, l), syscall.ECONNREFUSED)
	must(t, connected.wait(t, l))
	peer := acceptPeer(t, opens)
	echoStream(connected.stream)
	beside(t, l, sendsAndEnds(peer, []byte("hello")), receivesAll(peer, "hello"))

	must(t, l.Close())
	wantErr(t, cut.err, evloop.ErrClosed)
}

func TestShutdownCutsOffADialThatHasJustBegun(t *testing.T) {
	l := newLoop(t, nil)
	stays := fullListener(t)
	// The dial's goroutine must report after the shutdown, which no event can arrange.
	for range 50 {
		var cut dialReport
		l.Shutdown(0)
		l.Dial(t.Context(), "tcp", stays.Addr().String(), cut.done)
		wantErr(t, l.Run(t.Context()), os.ErrDeadlineExceeded)
		run(t, l)
		wantErr(t, cut.err, evloop.ErrClosed)
	}
}
