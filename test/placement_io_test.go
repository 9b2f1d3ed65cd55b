package test_test

import (
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testcert"
	"github.com/evloop/evloop/internal/testos"
)

// sendOne writes a byte to s, and reports when it has left.
func sendOne(t *testing.T, s *evloop.Stream, done func(error)) {
	put(t, s, "x")
	s.Flush(done)
}

// socketProbes is the part of placementProbes for adoption, TLS, UDP and the ends of streams.
func socketProbes(t *testing.T, l *evloop.Loop) map[string]func(done func(error)) {
	type end = func(error)
	ctx, identity := t.Context(), testcert.New("server")
	detached, _ := fileDestination(t, l, "tcp")
	flushed, _ := fileDestination(t, l, "tcp")
	closed, closedPeer := fileDestination(t, l, "tcp")
	source, sourcePeer := fileDestination(t, l, "tcp")
	sink, _ := fileDestination(t, l, "tcp")
	udp, err := l.ListenUDP("udp", anyLoopbackPort)
	must(t, err)

	socket := func() net.Listener {
		ln, err := net.Listen("tcp", anyLoopbackPort)
		must(t, err)
		t.Cleanup(func() { ln.Close() })
		return ln
	}
	greet := func(done end) func(*evloop.Stream) { return func(s *evloop.Stream) { sendOne(t, s, done) } }
	ignore := func(error) {}
	listenTLS := func(done end) net.Addr {
		ln, err := l.ListenTLS("tcp", anyLoopbackPort, identity.Server(), greet(done))
		must(t, err)
		return ln.Addr()
	}
	dialTLS := func(to net.Addr, done end) {
		l.DialTLS(ctx, "tcp", to.String(), identity.Client(), func(s *evloop.Stream, err error) {
			if err != nil {
				done(err)
				return
			}
			s.OnData(func(p []byte) int {
				done(nil)
				return len(p)
			})
		})
	}
	dialUDP := func(done func(*evloop.UDP, error)) { l.DialUDP(ctx, "udp", udp.LocalAddr().String(), done) }
	loopBack := func(u *evloop.UDP, done end) {
		u.OnDatagram(func(_ []byte, _ netip.AddrPort, err error) { done(err) })
		u.SendTo([]byte("x"), u.LocalAddr(), nil)
	}
	return map[string]func(end){
		"Stream.Flush": func(done end) { sendOne(t, flushed, done) },
		"Stream.Close": func(done end) {
			closed.OnClose(done)
			must(t, closedPeer.Close())
			must(t, closed.Close())
		},
		"Stream.PipeTo": func(done end) {
			put(t, sourcePeer, "x")
			must(t, sourcePeer.Close())
			source.PipeTo(ctx, sink, errorOnly[int64](done))
		},
		"Serve": func(done end) {
			ln, err := l.Serve(socket(), greet(done))
			must(t, err)
			dialPeer(t, ln.Addr())
		},
		"Adopt": func(done end) {
			conn, err := net.Dial("tcp", socket().Addr().String())
			must(t, err)
			s, err := l.Adopt(conn, nil)
			must(t, err)
			sendOne(t, s, done)
		},
		"AdoptFile": func(done end) {
			ours, far := openPipe(t, false)
			t.Cleanup(func() { far.Close() })
			s, err := l.AdoptFile(ours)
			must(t, err)
			sendOne(t, s, done)
		},
		"ListenTLS": func(done end) { dialTLS(listenTLS(done), ignore) },
		"DialTLS":   func(done end) { dialTLS(listenTLS(ignore), done) },
		"Stream.StartTLS": func(done end) {
			ln, err := l.Listen("tcp", anyLoopbackPort, func(s *evloop.Stream) { s.StartTLS(ctx, identity.Server(), done) })
			must(t, err)
			dialTLS(ln.Addr(), ignore)
		},
		"Stream.StartTLSClient": func(done end) {
			l.Dial(ctx, "tcp", listenTLS(ignore).String(), func(s *evloop.Stream, err error) {
				must(t, err)
				s.StartTLSClient(ctx, identity.Client(), done)
			})
		},
		"Stream.Detach": func(done end) {
			detached.Detach(ctx, func(conn net.Conn, err error) {
				must(t, err)
				done(conn.Close())
			})
		},
		"ServeTLS": func(done end) {
			ln, err := l.ServeTLS(socket(), identity.Server(), greet(done))
			must(t, err)
			dialTLS(ln.Addr(), ignore)
		},
		"ListenUDP": func(done end) { loopBack(udp, done) },
		"DialUDP":   func(done end) { dialUDP(errorOnly[*evloop.UDP](done)) },
		"UDP.Send": func(done end) {
			dialUDP(func(u *evloop.UDP, err error) {
				must(t, err)
				u.Send([]byte("x"), done)
			})
		},
		"AdoptUDP": func(done end) {
			conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
			must(t, err)
			u, err := l.AdoptUDP(conn)
			must(t, err)
			loopBack(u, done)
		},
	}
}

// processProbes is the part of placementProbes for messages and standard streams. Those are
// regular files here, which is the case that might be expected to need a slot.
func processProbes(t *testing.T, l *evloop.Loop) map[string]func(done func(error)) {
	type end = func(error)
	standard := func(file **os.File, open func() (*evloop.Stream, error)) *evloop.Stream {
		return openStandard(t, file, testos.OpenBlocking(t, fileWith(t, []byte("data")), os.O_RDWR), open)
	}
	passed, _ := fileDestination(t, l, "tcp")
	ln, err := l.Listen("tcp", anyLoopbackPort, echoStream)
	must(t, err)
	acknowledging := func() *evloop.IPC {
		return fork(t, l, shell(`read -r message <&3; echo '{"cmd":"NODE_HANDLE_ACK"}' >&3`)).IPC
	}
	unlessUnsupported := func(done end) end {
		return func(err error) {
			if errors.Is(err, errors.ErrUnsupported) {
				err = nil
			}
			done(err)
		}
	}
	hear := func(c *evloop.IPC, done end) { c.OnMessage(func(json.RawMessage) { done(nil) }) }
	return map[string]func(end){
		"Fork":             func(done end) { fork(t, l, tool("true")).OnClose(done) },
		"ParentIPC":        func(done end) { hear(channelThatWasSent(t, l, "1\n"), done) },
		"IPC.OnMessage":    func(done end) { hear(fork(t, l, shell("echo 1 >&3")).IPC, done) },
		"IPC.SendStream":   func(done end) { acknowledging().SendStream(t.Context(), 1, passed, unlessUnsupported(done)) },
		"IPC.SendListener": func(done end) { acknowledging().SendListener(t.Context(), 1, ln, unlessUnsupported(done)) },
		"IPC.Send": func(done end) {
			child := fork(t, l, shell("read -r message <&3"))
			child.OnClose(done)
			must(t, child.IPC.Send(1))
		},
		"Stdin": func(done end) {
			s := standard(&os.Stdin, l.Stdin)
			collectInput(s)
			s.OnClose(done)
		},
		"Stdout": func(done end) { sendOne(t, standard(&os.Stdout, l.Stdout), done) },
		"Stderr": func(done end) { sendOne(t, standard(&os.Stderr, l.Stderr), done) },
	}
}
