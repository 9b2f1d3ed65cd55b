//go:build (linux || darwin) && !portable

package test_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/sys"
)

const (
	ackLine  = `{"cmd":"NODE_HANDLE_ACK"}` + "\n"
	nackLine = `{"cmd":"NODE_HANDLE_NACK"}` + "\n"
	// declineLine is an Ack to Node, which would answer a Nack by repeating the message.
	declineLine = `{"cmd":"NODE_HANDLE_ACK","declined":true}` + "\n"
)

func channelOn(t *testing.T, l *evloop.Loop, fd int) *evloop.IPC {
	t.Setenv("NODE_CHANNEL_FD", strconv.Itoa(fd))
	c, err := l.ParentIPC()
	must(t, err)
	return c
}

func channelPair(t *testing.T, l *evloop.Loop) (a, b *evloop.IPC) {
	fds, err := sys.SocketPair()
	must(t, err)
	return channelOn(t, l, fds[0]), channelOn(t, l, fds[1])
}

// rawChannel returns a channel whose peer is the test.
func rawChannel(t *testing.T, l *evloop.Loop) (*evloop.IPC, *net.UnixConn) {
	fds, err := sys.SocketPair()
	must(t, err)
	file := os.NewFile(uintptr(fds[1]), "peer")
	defer file.Close()
	peer, err := net.FileConn(file)
	must(t, err)
	t.Cleanup(func() { _ = peer.Close() })
	return channelOn(t, l, fds[0]), peer.(*net.UnixConn)
}

// getsHandle reads a line that must come with a descriptor, closes that, and answers.
func getsHandle(peer *net.UnixConn, answer string) func() error {
	return func() error {
		line, control := make([]byte, 1024), make([]byte, 64)
		n, used, _, _, err := peer.ReadMsgUnix(line, control)
		if err != nil {
			return err
		}
		messages, _ := unix.ParseSocketControlMessage(control[:used])
		if len(messages) != 1 || bytes.Count(line[:n], []byte("\n")) != 1 {
			return errors.New("want one line and a descriptor, got " + string(line[:n]))
		}
		fds, _ := unix.ParseUnixRights(&messages[0])
		_, err = io.WriteString(peer, answer)
		return errors.Join(err, unix.Close(fds[0]))
	}
}

func sendHandle(t *testing.T, peer *net.UnixConn, kind string, socket syscall.Conn) {
	fd, err := sys.Dup(socket)
	must(t, err)
	_, _, err = peer.WriteMsgUnix([]byte(`{"cmd":"NODE_HANDLE","type":"`+kind+`","msg":1}`+"\n"), unix.UnixRights(fd), nil)
	must(t, errors.Join(err, unix.Close(fd)))
}

func sendStream(ctx context.Context, c *evloop.IPC, message any, s *evloop.Stream) *closeReport {
	r := new(closeReport)
	c.SendStream(ctx, message, s, r.record)
	return r
}

func (r *closeReport) record(err error) { r.closed, r.err = true, err }

// wantEcho checks that s is in working order.
func wantEcho(t *testing.T, l *evloop.Loop, s *evloop.Stream, peer peerConn) {
	t.Helper()
	echoStream(s)
	beside(t, l, sendsAndEnds(peer, []byte("still here")), receivesAll(peer, "still here"))
}

func TestSentStreamLosesNoByteInEitherDirection(t *testing.T) {
	for name, open := range map[string]transport{"tcp": overTCP, "unix": overUnix} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			a, b := channelPair(t, l)
			s, peer := open(t, l)
			var tr trace
			b.OnMessage(func(m json.RawMessage) {
				tr.add(string(m))
				var head string
				must(t, json.Unmarshal(m, &head))
				taken, err := b.TakeStream()
				if err != nil {
					wantErr(t, err, evloop.ErrNoSocket)
					return
				}
				if got, want := taken.RemoteAddr().String(), s.RemoteAddr().String(); got != want {
					t.Errorf("the peer is %q, and was %q", got, want)
				}
				must(t, taken.Unread([]byte(head)))
				echoStream(taken)
			})
			backlog := strings.Repeat("0123456789abcdef", 1<<19)
			var sent *closeReport
			closed := reportClose(s)
			s.OnData(func(p []byte) int {
				put(t, s, backlog)
				must(t, a.Send("before"))
				sent = sendStream(t.Context(), a, string(p), s)
				must(t, a.Send("after"))
				_, err := s.Write([]byte("late"))
				wantErr(t, err, evloop.ErrClosed)
				wantErr(t, s.Close(), evloop.ErrClosed)
				put(t, peer, " tail")
				must(t, peer.CloseWrite())
				return len(p)
			})
			put(t, peer, "head")
			beside(t, l, receivesAll(peer, backlog+"head tail"))
			must(t, errors.Join(sent.wait(t, l), closed.wait(t, l)))
			tickUntil(t, l, func() bool { return len(tr) == 3 })
			tr.want(t, `"before"`, `"head"`, `"after"`)
		})
	}
}

func TestStreamsCrossAndCloseWaitsForThem(t *testing.T) {
	l := newLoop(t, nil)
	a, b := channelPair(t, l)
	var checks []func() error
	for _, c := range []*evloop.IPC{a, b} {
		c.OnMessage(func(m json.RawMessage) {
			s, err := c.TakeStream()
			must(t, err)
			saysAndCloses(string(m))(s)
		})
	}
	var streams []*evloop.Stream
	for i := range 20 {
		s, peer := overTCP(t, l)
		streams, checks = append(streams, s), append(checks, receivesAll(peer, strconv.Itoa(i)))
	}
	for i, s := range streams[:10] {
		[]*evloop.IPC{a, b}[i%2].SendStream(t.Context(), i, s, nil)
	}
	beside(t, l, checks[:10]...)
	for i, s := range streams[10:] {
		a.SendStream(t.Context(), 10+i, s, nil)
	}
	flushed := new(closeReport)
	a.Flush(flushed.record)
	must(t, a.Close())
	wantErr(t, a.Send(1), evloop.ErrClosed)
	ends := []*closeReport{flushed, reportClose(a), reportClose(b)}
	beside(t, l, checks[10:]...)
	for _, end := range ends {
		must(t, end.wait(t, l))
	}
}

func TestStreamThatWasNotSentIsAsItWas(t *testing.T) {
	for name, fail := range map[string]func(*testing.T, *evloop.Loop, *evloop.IPC, *net.UnixConn, *evloop.Stream) error{
		"refused each time": func(t *testing.T, l *evloop.Loop, c *evloop.IPC, peer *net.UnixConn, s *evloop.Stream) error {
			sent := sendStream(t.Context(), c, 1, s)
			must(t, c.Send(2))
			for range 4 {
				beside(t, l, getsHandle(peer, nackLine))
			}
			beside(t, l, receives(peer, "2\n"))
			return sent.wait(t, l)
		},
		"the peer left": func(t *testing.T, l *evloop.Loop, c *evloop.IPC, peer *net.UnixConn, s *evloop.Stream) error {
			sent, flushed, closed := sendStream(t.Context(), c, 1, s), new(closeReport), reportClose(c)
			must(t, c.Send(2))
			c.Flush(flushed.record)
			beside(t, l, getsHandle(peer, ""))
			must(t, peer.Close())
			wantErr(t, flushed.wait(t, l), syscall.EPIPE)
			wantErr(t, closed.wait(t, l), syscall.EPIPE)
			return sent.wait(t, l)
		},
		"the peer had left": func(t *testing.T, l *evloop.Loop, c *evloop.IPC, peer *net.UnixConn, s *evloop.Stream) error {
			must(t, peer.Close())
			return sendStream(t.Context(), c, 1, s).wait(t, l)
		},
		"cancelled in the queue": func(t *testing.T, l *evloop.Loop, c *evloop.IPC, _ *net.UnixConn, s *evloop.Stream) error {
			first, _ := overTCP(t, l)
			sendStream(t.Context(), c, 1, first)
			ctx, cancel := context.WithCancel(t.Context())
			sent := sendStream(ctx, c, 2, s)
			cancel()
			return sent.wait(t, l)
		},
		"bad message": func(t *testing.T, l *evloop.Loop, c *evloop.IPC, _ *net.UnixConn, s *evloop.Stream) error {
			return sendStream(t.Context(), c, map[string]string{"cmd": "NODE_X"}, s).wait(t, l)
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			c, other := rawChannel(t, l)
			s, peer := overTCP(t, l)
			if fail(t, l, c, other, s) == nil {
				t.Fatal("no error")
			}
			wantEcho(t, l, s, peer)
		})
	}
}

func TestStreamWithUnconsumedInputOrTLSIsNotSent(t *testing.T) {
	l := newLoop(t, nil)
	c, _ := rawChannel(t, l)
	s, peer := overTCP(t, l)
	sent := new(closeReport)
	s.OnData(func([]byte) int {
		s.OnData(func([]byte) int { return 0 })
		c.SendStream(t.Context(), 1, s, sent.record)
		return 2
	})
	put(t, peer, "12345")
	wantMention(t, sent.wait(t, l), "3 bytes")
	echoStream(s)
	beside(t, l, receives(peer, "345"))

	s, peer = overTLS(t, l)
	wantErr(t, sendStream(t.Context(), c, 1, s).wait(t, l), errors.ErrUnsupported)
	wantEcho(t, l, s, peer)
}

// The kernel reports a reset once, so the receiver would see an orderly end.
func TestStreamThatHasReadAResetIsNotSent(t *testing.T) {
	l := newLoop(t, nil)
	a, b := channelPair(t, l)
	b.OnMessage(func(json.RawMessage) { t.Error("the stream was sent") })
	s, peer := overTCP(t, l)
	sent, closed, offers := new(closeReport), reportClose(s), 0
	s.OnData(func(p []byte) int {
		if offers++; offers == 1 {
			resetPeer(t, peer)
			return 0
		}
		a.SendStream(t.Context(), string(p), s, sent.record)
		return len(p)
	})
	put(t, peer, "x")
	wantErr(t, sent.wait(t, l), syscall.ECONNRESET)
	wantErr(t, closed.wait(t, l), syscall.ECONNRESET)
}

func TestGivingUpOnAnOfferedStreamDoesNotHurtThePeersCopy(t *testing.T) {
	l := newLoop(t, nil)
	c, other := rawChannel(t, l)
	s, peer := overTCP(t, l)
	var copied int
	must(t, s.Control(func(fd int) (err error) {
		copied, err = sys.DupFD(fd)
		return err
	}))
	ctx, cancel := context.WithCancel(t.Context())
	sent, closed := sendStream(ctx, c, 1, s), reportClose(s)
	must(t, c.Send(2))
	beside(t, l, getsHandle(other, ""))
	cancel()
	wantErr(t, sent.wait(t, l), context.Canceled)
	wantErr(t, closed.wait(t, l), context.Canceled)
	must(t, unix.Close(copied))
	put(t, other, ackLine)
	beside(t, l, receivesAll(peer, ""), receives(other, "2\n"))
}

func TestMessagesBehindASocketAreBounded(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxBacklog: 1000})
	c, _ := rawChannel(t, l)
	s, _ := overTCP(t, l)
	sent := sendStream(t.Context(), c, 1, s)
	var err error
	for i := 0; err == nil && i < 1000; i++ {
		err = c.Send(i)
	}
	wantErr(t, err, evloop.ErrBufferFull)
	wantErr(t, sent.wait(t, l), evloop.ErrBufferFull)
}

func TestLoopCloseEndsEveryTransferAndClosesHeldSockets(t *testing.T) {
	l := newLoop(t, nil)
	c, other := rawChannel(t, l)
	ln, err := l.Listen("tcp", "127.0.0.1:0", echoStream)
	must(t, err)
	first, peer := overTCP(t, l)
	second, _ := overTCP(t, l)
	reports := []*closeReport{sendStream(t.Context(), c, 1, first), sendStream(t.Context(), c, 2, second), new(closeReport)}
	c.SendListener(t.Context(), 3, ln, reports[2].record)
	must(t, c.Send(4))
	beside(t, l, getsHandle(other, ""))
	sendHandle(t, other, "net.Socket", tcpUnder(peer))
	settle(t, l)
	wantErr(t, l.Close(), evloop.ErrClosed)
	for _, r := range reports {
		wantErr(t, r.err, evloop.ErrClosed)
	}
}

func TestReceiverAnswersWhateverComes(t *testing.T) {
	logger, logged := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	c, other := rawChannel(t, l)
	_, peer := overTCP(t, l)
	var tr trace
	c.OnMessage(func(json.RawMessage) {
		_, err := c.TakeStream()
		tr.add(err.Error())
	})
	put(t, other, `{"cmd":"NODE_HANDLE","type":"net.Socket","msg":1}`+"\n"+ackLine)
	beside(t, l, receives(other, nackLine))
	for _, kind := range []string{"net.Server", "dgram.Socket"} {
		sendHandle(t, other, kind, tcpUnder(peer))
		beside(t, l, receives(other, declineLine))
	}
	file, err := os.Open(os.DevNull)
	must(t, err)
	sendHandle(t, other, "net.Socket", file)
	must(t, file.Close())
	beside(t, l, receives(other, declineLine))
	tickUntil(t, l, func() bool { return len(tr) == 3 })
	if tr[0] != evloop.ErrNoSocket.Error() || tr[1] != tr[0] || !strings.Contains(tr[2], "TakeStream") {
		t.Errorf("got %q", tr)
	}
	if n := strings.Count(logged.String(), "which was closed"); n != 2 {
		t.Errorf("%d warnings: %s", n, logged)
	}
}

func TestHeldSocketsAreBoundedAndWaitForAListener(t *testing.T) {
	l := newLoop(t, nil)
	c, other := rawChannel(t, l)
	_, peer := overTCP(t, l)
	const limit = 128
	for range limit + 1 { // unlike Node, it waits for no answer
		sendHandle(t, other, "net.Socket", tcpUnder(peer))
		must(t, l.RunNoWait())
	}
	beside(t, l, receives(other, nackLine))
	taken := 0
	c.OnMessage(func(json.RawMessage) {
		_, err := c.TakeStream()
		must(t, err)
		taken++
	})
	if beside(t, l, receives(other, strings.Repeat(ackLine, limit))); taken != limit {
		t.Errorf("took %d", taken)
	}
}

func TestSenderKeepsASocketThatIsNotTaken(t *testing.T) {
	for name, receive := range map[string]func(*testing.T, *evloop.Loop, *evloop.IPC){
		"ignored": func(t *testing.T, l *evloop.Loop, c *evloop.IPC) {
			var tr trace
			c.OnMessage(func(m json.RawMessage) { tr.add(string(m)) })
			tickUntil(t, l, func() bool { return len(tr) == 3 })
			tr.want(t, "1", "2", "3")
		},
		"closed while it is held": func(t *testing.T, l *evloop.Loop, c *evloop.IPC) {
			settle(t, l)
			must(t, c.Close())
		},
		"closed during its call": func(t *testing.T, _ *evloop.Loop, c *evloop.IPC) {
			c.OnMessage(func(json.RawMessage) { must(t, c.Close()) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			logger, _ := textLogger()
			l := newLoop(t, &evloop.Options{Logger: logger})
			a, b := channelPair(t, l)
			s, peer := overTCP(t, l)
			ln, err := l.Listen("tcp", anyLoopbackPort, echoStream)
			must(t, err)
			stream, listener := sendStream(t.Context(), a, 1, s), new(closeReport)
			a.SendListener(t.Context(), 2, ln, listener.record)
			must(t, a.Send(3))
			receive(t, l, b)
			wantMention(t, stream.wait(t, l), "did not take")
			if listener.wait(t, l) == nil {
				t.Error("the listener counts as sent")
			}
			wantEcho(t, l, s, peer)
		})
	}
}

func TestSocketTakenAfterCloseIsAcknowledged(t *testing.T) {
	l := newLoop(t, nil)
	a, b := channelPair(t, l)
	s, peer := overTCP(t, l)
	b.OnMessage(func(json.RawMessage) {
		must(t, b.Close())
		taken, err := b.TakeStream()
		must(t, err)
		saysAndCloses("taken")(taken)
	})
	closed := reportClose(b)
	must(t, errors.Join(sendStream(t.Context(), a, 1, s).wait(t, l), closed.wait(t, l)))
	beside(t, l, receivesAll(peer, "taken"))
}

func TestNodeSendsASocketThatIsNotTakenOnce(t *testing.T) {
	logger, _ := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	p := fork(t, l, nodeScript(t, `const server = require('net').createServer().listen(0, '127.0.0.1', () => {
		process.send(1, server);
		process.send(2, () => server.close());
	})`))
	var tr trace
	p.IPC.OnMessage(func(m json.RawMessage) { tr.add(string(m)) })
	run(t, l)
	tr.want(t, "1", "2")
}

func TestSendListenerTakesOnlyListeners(t *testing.T) {
	l := newLoop(t, nil)
	c, other := rawChannel(t, l)
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer socket.Close()
	plain, wrapped, connection := new(closeReport), new(closeReport), new(closeReport)
	c.SendListener(t.Context(), 1, other, connection.record)
	c.SendListener(t.Context(), 2, struct{ *net.TCPListener }{socket}, wrapped.record)
	c.SendListener(t.Context(), 3, socket, plain.record)
	beside(t, l, getsHandle(other, ackLine))
	must(t, plain.wait(t, l))
	wantErr(t, wrapped.wait(t, l), errors.ErrUnsupported)
	wantMention(t, connection.wait(t, l), "not a listener")
}

const socketChildVar = "EVLOOP_TEST_SOCKET_CHILD"

// With socketChildVar set, the test binary is a child that does what nodeSocketChild does.
func init() {
	if os.Getenv(socketChildVar) == "" {
		return
	}
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	l, err := evloop.New(nil)
	check(err)
	parent, err := l.ParentIPC()
	check(err)
	parent.OnMessage(func(m json.RawMessage) {
		switch string(m) {
		case `"greet"`, `"return"`, `"keep"`:
			s, err := parent.TakeStream()
			check(err)
			_, _ = io.WriteString(s, "child;")
			switch string(m) {
			case `"greet"`:
				s.Close()
			case `"keep"`:
				echoStream(s)
			default:
				parent.SendStream(context.Background(), m, s, check)
			}
		case `"serve"`:
			socket, err := parent.TakeListener()
			check(err)
			var ln *evloop.Listener
			ln, err = l.Serve(socket, func(s *evloop.Stream) {
				saysAndCloses("served")(s)
				parent.SendListener(context.Background(), m, ln, check)
				ln.Close()
			})
			check(err)
		default:
			check(parent.Send(m))
		}
	})
	check(errors.Join(l.Run(context.Background()), l.Close()))
	os.Exit(0)
}

const nodeSocketChild = `process.on('message', (m, socket) => {
	if (m === 'greet') socket.end('child;', () => socket.destroy());
	else if (m === 'return') socket.write('child;', () => process.send(m, socket));
	else if (m === 'serve') socket.once('connection', (c) => {
		c.end('served', () => c.destroy());
		process.send(m, socket, () => socket.close());
	});
	else process.send(m);
})`

func socketChildEnv() []string {
	return append(os.Environ(), socketChildVar+"=1", "GORACE=atexit_sleep_ms=0")
}

func TestSocketsGoToAChildAndComeBack(t *testing.T) {
	for _, language := range []string{"Go", "Node"} {
		for network, open := range map[string]transport{"tcp": overTCP, "unix": overUnix} {
			t.Run(language+" "+network, func(t *testing.T) {
				cmd := exec.Command(os.Args[0])
				cmd.Env = socketChildEnv()
				if language == "Node" {
					cmd = nodeScript(t, nodeSocketChild)
				}
				l := newLoop(t, nil)
				p := fork(t, l, cmd)
				var tr trace
				p.IPC.OnMessage(func(m json.RawMessage) {
					tr.add(string(m))
					if s, err := p.IPC.TakeStream(); err == nil {
						saysAndCloses("parent")(s)
					}
					if socket, err := p.IPC.TakeListener(); err == nil {
						_, err = l.Serve(socket, saysAndCloses("parent"))
						must(t, err)
					}
				})
				greeted, greetedPeer := open(t, l)
				returned, returnedPeer := open(t, l)
				put(t, greeted, "parent;")
				p.IPC.SendStream(t.Context(), "greet", greeted, func(err error) { must(t, err) })
				must(t, p.IPC.Send(1))
				p.IPC.SendStream(t.Context(), "return", returned, func(err error) { must(t, err) })
				beside(t, l, receivesAll(greetedPeer, "parent;child;"), receivesAll(returnedPeer, "child;parent"))

				address := map[string]string{"tcp": "127.0.0.1:0", "unix": unixSocketPath(t)}[network]
				ln, err := l.Listen(network, address, saysAndCloses("closed"))
				must(t, err)
				p.IPC.SendListener(t.Context(), "serve", ln, func(err error) { must(t, err) })
				must(t, ln.Close())
				beside(t, l, receivesAll(dialPeer(t, ln.Addr()), "served"))
				tickUntil(t, l, func() bool { return len(tr) == 3 })
				tr.want(t, "1", `"return"`, `"serve"`)
				exit := reportClose(p)
				must(t, p.IPC.Close())
				must(t, exit.wait(t, l))
				beside(t, l, receivesAll(dialPeer(t, ln.Addr()), "parent"))
			})
		}
	}
}

func TestNodeServerCountsAndAwaitsTheConnectionsThatGoHas(t *testing.T) {
	cmd := nodeScript(t, `
		const net = require('net');
		const child = require('child_process').fork('unused', {execPath: process.argv[1], execArgv: []});
		const server = net.createServer({pauseOnConnect: true}, (socket) => child.send('keep', socket));
		server.listen(0, '127.0.0.1', () => {
			const client = net.connect(server.address().port, '127.0.0.1');
			client.once('data', (text) => server.getConnections((err, count) => {
				console.log(text + count);
				server.close(() => { console.log('closed'); child.disconnect(); });
				child.once('message', () => { console.log('ending'); client.end(); }).send('ping');
			}));
		});`, os.Args[0])
	cmd.Env, cmd.Stderr = socketChildEnv(), os.Stderr
	l := newLoop(t, nil)
	out := outputOf(spawn(t, l, cmd, evloop.PipeStdout).Stdout)
	if run(t, l); out.String() != "child;1\nending\nclosed\n" {
		t.Errorf("Node printed %q", out)
	}
}
