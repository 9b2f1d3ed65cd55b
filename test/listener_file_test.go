//go:build unix

package test_test

import (
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testcert"
)

func saysAndCloses(text string) func(*evloop.Stream) {
	return func(s *evloop.Stream) {
		_, _ = io.WriteString(s, text)
		s.Close()
	}
}

// succeed closes ln, and checks that a client who came in between reaches a successor on file.
func succeed(t *testing.T, file *os.File, addr net.Addr, closeOld func()) {
	t.Helper()
	child := tool("true")
	child.ExtraFiles = []*os.File{file}
	must(t, child.Run())
	if flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0); err != nil || flags&unix.O_NONBLOCK == 0 {
		t.Errorf("after starting a child the flags are %#x, %v", flags, err)
	}
	closeOld()
	peer := dialPeer(t, addr)
	socket, err := net.FileListener(file)
	must(t, err)
	must(t, file.Close())
	l := newLoop(t, nil)
	_, err = l.Serve(socket, saysAndCloses("new"))
	must(t, err)
	beside(t, l, receivesAll(peer, "new"))
	must(t, l.Close())
}

func TestListenerFileOutlivesTheListener(t *testing.T) {
	server := testcert.New("localhost").Server()
	for name, listen := range map[string]func(*testing.T, *evloop.Loop) (*evloop.Listener, error){
		"tcp": func(_ *testing.T, l *evloop.Loop) (*evloop.Listener, error) {
			return l.Listen("tcp", "127.0.0.1:0", saysAndCloses("old"))
		},
		"tls": func(_ *testing.T, l *evloop.Loop) (*evloop.Listener, error) {
			return l.ListenTLS("tcp", "127.0.0.1:0", server, saysAndCloses("old"))
		},
		"unix": func(t *testing.T, l *evloop.Loop) (*evloop.Listener, error) {
			return l.Listen("unix", unixSocketPath(t), saysAndCloses("old"))
		},
		"served unix": func(t *testing.T, l *evloop.Loop) (*evloop.Listener, error) {
			socket, err := net.Listen("unix", unixSocketPath(t))
			must(t, err)
			return l.Serve(socket, saysAndCloses("old"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			ln, err := listen(t, newLoop(t, nil))
			must(t, err)
			file, err := ln.File()
			must(t, err)
			succeed(t, file, ln.Addr(), func() { must(t, ln.Close()) })
			_, err = ln.File()
			wantErr(t, err, evloop.ErrClosed)
		})
	}
}

func TestListenerFileOfAGroupsPort(t *testing.T) {
	checkLeaks(t)
	g, err := evloop.NewGroup(&evloop.GroupOptions{Loops: 2})
	must(t, err)
	var file *os.File
	var addr net.Addr
	must(t, g.Start(func(l *evloop.Loop, id int) error {
		ln, err := l.Listen("tcp", "127.0.0.1:0", saysAndCloses("old"))
		if err == nil && id == 1 {
			addr = ln.Addr()
			file, err = ln.File()
		}
		return err
	}))
	succeed(t, file, addr, func() {
		g.Shutdown(patience)
		must(t, g.Wait())
	})
}

func TestPathIsRemovedWhenNoSuccessorHasTheSocket(t *testing.T) {
	path := unixSocketPath(t)
	ln, err := newLoop(t, nil).Listen("unix", path, saysAndCloses("old"))
	must(t, err)
	file, err := ln.File()
	must(t, err)
	must(t, file.Close())
	must(t, ln.Close())
	_, err = os.Lstat(path)
	wantErr(t, err, fs.ErrNotExist)
}

// A listener that accepts ahead holds clients which are no longer in the socket's queue.
func TestClosingADuplicatedListenerLosesNoClient(t *testing.T) {
	l := newLoop(t, nil)
	var inClose, closed bool
	old, err := l.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		if inClose || closed {
			t.Errorf("onAccept inside Close: %v; after OnClose: %v", inClose, closed)
		}
		saysAndCloses("served")(s)
	})
	must(t, err)
	old.OnClose(func(error) { closed = true })
	file, err := old.File()
	must(t, err)
	var clients []func() error
	for range 16 {
		clients = append(clients, receivesAll(dialPeer(t, old.Addr()), "served"))
	}
	inClose = true
	must(t, old.Close())
	inClose = false
	socket, err := net.FileListener(file)
	must(t, err)
	must(t, file.Close())
	_, err = l.Serve(socket, saysAndCloses("served"))
	must(t, err)
	beside(t, l, clients...)
	must(t, l.Close())
	if !closed {
		t.Error("no close callback")
	}
}

func TestClosingADuplicatedListenerLetsHandshakesFinish(t *testing.T) {
	l, identity := newLoop(t, nil), testcert.New("localhost")
	var ln *evloop.Listener
	server := identity.Server()
	server.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		return nil, l.Call(hello.Context(), func() { _ = ln.Close() })
	}
	ln, err := l.ListenTLS("tcp", "127.0.0.1:0", server, saysAndCloses("served"))
	must(t, err)
	file, err := ln.File()
	must(t, err)
	defer file.Close()
	client := identity.Client()
	client.ServerName = "localhost"
	beside(t, l, receivesAll(tls.Client(dialPeer(t, ln.Addr()), client), "served"))
}

// countingListener tells of each client that has left the kernel's queue.
type countingListener struct {
	net.Listener
	accepted chan struct{}
}

func (ln countingListener) Accept() (net.Conn, error) {
	conn, err := ln.Listener.Accept()
	if err == nil {
		ln.accepted <- struct{}{}
	}
	return conn, err
}

func TestClosingAnInheritedListenerLosesNoClient(t *testing.T) {
	for _, network := range []string{"tcp", "unix"} {
		for _, kind := range []string{"bare", "wrapped", "group"} {
			t.Run(network+" "+kind, func(t *testing.T) {
				l, clients := newLoop(t, nil), make([]func() error, 16)
				first, err := net.Listen(network, map[string]string{"tcp": anyLoopbackPort, "unix": unixSocketPath(t)}[network])
				must(t, err)
				file, err := first.(interface{ File() (*os.File, error) }).File()
				must(t, err)
				socket, err := net.FileListener(file)
				must(t, errors.Join(err, file.Close()))
				accepted := make(chan struct{}, len(clients))
				if kind != "bare" {
					socket = countingListener{socket, accepted}
				}
				for i := range clients {
					clients[i] = receivesAll(dialPeer(t, first.Addr()), "served")
				}
				serveOneAndClose := func(l *evloop.Loop, _ int) (err error) {
					var ln *evloop.Listener
					ln, err = l.Serve(socket, func(s *evloop.Stream) {
						saysAndCloses("served")(s)
						_ = ln.Close() // only the first counts
					})
					return err
				}
				if kind == "group" {
					g, err := evloop.NewGroup(&evloop.GroupOptions{Loops: 1})
					must(t, err)
					must(t, errors.Join(g.Start(serveOneAndClose), g.Wait()))
				} else {
					must(t, serveOneAndClose(l, 0))
					for i := 0; kind == "wrapped" && i < len(clients); i++ {
						await(t, accepted)
					}
					run(t, l)
				}
				_, err = l.Serve(first, saysAndCloses("served"))
				must(t, err)
				beside(t, l, clients...)
			})
		}
	}
}

func TestClosingAListenerThatNobodySharesAcceptsNoMore(t *testing.T) {
	for network, address := range map[string]string{"tcp": anyLoopbackPort, "unix": unixSocketPath(t)} {
		l := newLoop(t, nil)
		socket, err := net.Listen(network, address)
		must(t, err)
		accepted := make(chan struct{}, 1)
		ln, err := l.Serve(countingListener{socket, accepted}, func(*evloop.Stream) { t.Errorf("%s: onAccept after Close", network) })
		must(t, err)
		dialPeer(t, ln.Addr())
		await(t, accepted)
		must(t, ln.Close())
		run(t, l)
	}
}
