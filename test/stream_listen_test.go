package test_test

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func TestAcceptedStreamsKnowBothAddresses(t *testing.T) {
	for _, c := range [][3]string{{"tcp4", "127.0.0.1", "127.0.0.1"}, {"tcp6", "::1", "::1"}, {"tcp", "", "127.0.0.1"}, {"tcp", "", "::1"}} {
		network, bound, dialled := c[0], c[1], c[2]
		t.Run(network+" "+dialled, func(t *testing.T) {
			probe, err := net.Listen("tcp", net.JoinHostPort(dialled, "0"))
			if err != nil {
				t.Skip(err)
			}
			must(t, probe.Close())
			l := newLoop(t, nil)
			var s *evloop.Stream
			ln, err := l.Listen(network, net.JoinHostPort(bound, "0"), func(accepted *evloop.Stream) { s = accepted })
			must(t, err)
			peer := dialPeer(t, &net.TCPAddr{IP: net.ParseIP(dialled), Port: ln.Addr().(*net.TCPAddr).Port})
			tickUntil(t, l, func() bool { return s != nil })
			if s.LocalAddr().String() != peer.RemoteAddr().String() || s.RemoteAddr().String() != peer.LocalAddr().String() {
				t.Errorf("got %v to %v, want %v to %v", s.RemoteAddr(), s.LocalAddr(), peer.LocalAddr(), peer.RemoteAddr())
			}
			wantTuned(t, s)
		})
	}
}

func TestRequestThatCameWithItsConnectionIsReadInTheNextTick(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	ln, err := l.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		s.OnData(eachLine(tr.add))
		l.Immediate(tr.fn("immediate"))
	})
	must(t, err)
	peer := dialPeer(t, ln.Addr())
	put(t, peer, "first\n")
	tickUntil(t, l, func() bool { return len(tr) == 2 })
	put(t, peer, "second\n")
	tickUntil(t, l, func() bool { return len(tr) == 3 })
	tr.want(t, "immediate", "first", "second")
}

func TestNewConnectionIsReadAfterAnOlderOneAndWithIt(t *testing.T) {
	testos.NeedNative(t, "the order of the kernel's events")
	l := newLoop(t, nil)
	old, oldPeer := overTCP(t, l)
	var tr trace
	var accepted *evloop.Stream
	ln, err := l.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		accepted = s
		s.OnData(eachLine(tr.add))
	})
	must(t, err)
	peer := dialPeer(t, ln.Addr())
	old.OnData(eachLine(func(line string) {
		tr.add(line)
		l.Immediate(tr.fn("immediate"))
		put(t, peer, "caused by a callback\n")
	}))
	for accepted == nil {
		must(t, l.RunOnce())
	}
	put(t, oldPeer, "old\n")
	awaitInput(t, old)
	put(t, peer, "new\n")
	awaitInput(t, accepted)
	tickUntil(t, l, func() bool { return len(tr) == 4 })
	tr.want(t, "old", "new", "immediate", "caused by a callback")
}

func TestRunOnceSleepsThoughANewClientIsSilent(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	ln, err := l.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		s.OnData(eachLine(tr.add))
		l.Immediate(tr.fn("accepted"))
	})
	must(t, err)
	dialPeer(t, ln.Addr())
	tickUntil(t, l, func() bool { return len(tr) == 1 })
	l.AfterFunc(time.Millisecond, tr.fn("timer"))
	must(t, l.RunOnce())
	tr.want(t, "accepted", "timer")
}

func wantTuned(t *testing.T, s *evloop.Stream) {
	t.Helper()
	testos.NeedSockets(t)
	for name, o := range map[string]testos.Option{"TCP_NODELAY": testos.NoDelay, "SO_KEEPALIVE": testos.KeepAlive} {
		must(t, s.Control(func(fd int) error {
			on, err := o.Get(fd)
			if on == 0 {
				t.Errorf("%s is off", name)
			}
			return err
		}))
	}
}

func TestUnixListenerNamesItsPeerAndRemovesItsPath(t *testing.T) {
	l := newLoop(t, nil)
	var remote net.Addr
	ln, err := l.Listen("unix", unixSocketPath(t), func(s *evloop.Stream) { remote = s.RemoteAddr() })
	must(t, err)
	from := &net.UnixAddr{Net: "unix", Name: unixSocketPath(t)}
	peer, err := net.DialUnix("unix", from, ln.Addr().(*net.UnixAddr))
	must(t, err)
	defer peer.Close()
	if tickUntil(t, l, func() bool { return remote != nil }); remote.String() != from.Name {
		t.Errorf("the peer is %v", remote)
	}
	closed := reportClose(ln)
	must(t, ln.Close())
	wantErr(t, ln.Close(), evloop.ErrClosed)
	must(t, closed.wait(t, l))
	_, err = os.Stat(ln.Addr().String())
	wantErr(t, err, fs.ErrNotExist)
}

func TestServeTakesOverAListenerAndItsWaitingClients(t *testing.T) {
	l := newLoop(t, nil)
	socket, err := net.Listen("tcp", anyLoopbackPort)
	must(t, err)
	peer := dialPeer(t, socket.Addr())
	var ln *evloop.Listener
	ln, err = l.Serve(socket, func(s *evloop.Stream) {
		wantTuned(t, s)
		echoStream(s)
		must(t, ln.Close()) // which leaves s open
	})
	must(t, err)
	beside(t, l, sendsAndEnds(peer, []byte("hi")), receivesAll(peer, "hi"))
}

func TestListenErrors(t *testing.T) {
	l := newLoop(t, nil)
	ln, err := l.Listen("tcp", anyLoopbackPort, echoStream)
	must(t, err)
	_, err = l.Listen("tcp", ln.Addr().String(), echoStream)
	wantErr(t, err, syscall.EADDRINUSE)
	_, err = l.Listen("udp", anyLoopbackPort, echoStream)
	wantErr(t, err, net.UnknownNetworkError("udp"))

	socket, err := net.Listen("tcp", anyLoopbackPort)
	must(t, err)
	must(t, socket.Close())
	_, err = l.Serve(socket, echoStream)
	wantErr(t, err, net.ErrClosed)

	must(t, l.Close())
	_, err = l.Listen("tcp", anyLoopbackPort, echoStream)
	wantErr(t, err, evloop.ErrClosed)
	_, err = l.Serve(socket, echoStream)
	wantErr(t, err, evloop.ErrClosed)
}

func TestPanicInOnAcceptAbortsOnlyThatStream(t *testing.T) {
	panics := 0
	l := newLoop(t, &evloop.Options{OnPanic: func(*evloop.PanicError) { panics++ }})
	ln, err := l.Listen("tcp", anyLoopbackPort, func(s *evloop.Stream) {
		if echoStream(s); panics == 0 {
			panic("boom")
		}
	})
	must(t, err)
	first := dialPeer(t, ln.Addr())
	tickUntil(t, l, func() bool { return panics == 1 })
	wantReset(t, first)
	second := dialPeer(t, ln.Addr())
	beside(t, l, sendsAndEnds(second, []byte("hi")), receivesAll(second, "hi"))
}

func TestMaxConnsLeavesClientsWaiting(t *testing.T) {
	l := newLoop(t, nil)
	var streams []*evloop.Stream
	ln, err := l.Listen("tcp", anyLoopbackPort, func(s *evloop.Stream) { streams = append(streams, s) })
	must(t, err)
	ln.SetMaxConns(2)
	for range 5 {
		dialPeer(t, ln.Addr())
	}
	wantAccepted := func(n int) {
		t.Helper()
		tickUntil(t, l, func() bool { return len(streams) >= n })
		if settle(t, l); len(streams) != n {
			t.Fatalf("accepted %d, want %d", len(streams), n)
		}
	}
	wantAccepted(2)
	must(t, streams[0].Close())
	wantAccepted(3)
	ln.SetMaxConns(0)
	wantAccepted(5)
}

// inOwnProcess reports whether this is a child that runs t alone. If not, it runs one.
func inOwnProcess(t *testing.T) bool {
	t.Helper()
	testos.NeedProcesses(t)
	const inChild = "EVLOOP_TEST_OWN_PROCESS"
	if os.Getenv(inChild) != "" {
		return true
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	child.Env = append(os.Environ(), inChild+"=1", "GORACE=atexit_sleep_ms=0")
	if out, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

// hoardDescriptors lowers the process's limit, and takes all that is left below it.
func hoardDescriptors(t *testing.T) (hoard []*os.File) {
	t.Helper()
	testos.LimitDescriptors(t)
	for {
		f, err := os.Open(os.DevNull)
		if errors.Is(err, syscall.EMFILE) {
			return hoard
		}
		must(t, err)
		hoard = append(hoard, f)
	}
}

func TestListenerSurvivesRunningOutOfDescriptors(t *testing.T) {
	testos.NeedNative(t, "a client that waits in the kernel until the loop runs")
	testos.NeedUnix(t, "a limit on descriptors")
	if !inOwnProcess(t) {
		return
	}
	logger, log := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	ln, err := l.Listen("tcp", anyLoopbackPort, echoStream)
	must(t, err)
	roundTrip := func(peer net.Conn) {
		put(t, peer, "hi")
		beside(t, l, receives(peer, "hi"))
	}
	old := dialPeer(t, ln.Addr())
	roundTrip(old)
	waiting := dialPeer(t, ln.Addr())

	hoard := hoardDescriptors(t)
	tickUntil(t, l, func() bool { return log.Len() > 0 })
	settle(t, l)
	roundTrip(old)
	for _, f := range hoard {
		must(t, f.Close())
	}
	roundTrip(dialPeer(t, ln.Addr()))
	if runtime.GOOS == "linux" { // macOS drops the client that accept failed on
		roundTrip(waiting)
	}
	if strings.Count(log.String(), "\n") != 1 || strings.Count(log.String(), "too many open files") != 1 {
		t.Errorf("logged %q", log.String())
	}
}
