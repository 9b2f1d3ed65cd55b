package evsim_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evsim"
	"github.com/evloop/evloop/internal/testos"
)

// A conversation is a stream test that needs no kernel detail. Each side's outcome is how
// much of text it read, whether it saw the end, and how it closed.
type conversation struct {
	server, client func(*party)
	want           [2]string
	resets         bool
}

// A party is one side of a conversation.
type party struct {
	*evloop.Stream
	text    []byte
	file    string
	read    int
	sawEnd  bool
	outcome string
}

func (p *party) begin(c *evloop.Stream, talk func(*party)) {
	p.Stream = c
	c.OnClose(func(err error) {
		cause := fmt.Sprint(err)
		for _, known := range []error{syscall.ECONNRESET, evloop.ErrBufferFull, evloop.ErrClosed, os.ErrDeadlineExceeded, io.ErrUnexpectedEOF} {
			if errors.Is(err, known) {
				cause = known.Error()
			}
		}
		p.outcome = fmt.Sprint(p.read, " ", p.sawEnd, " ", cause)
	})
	talk(p)
}

// take consumes up to limit bytes a call, and then calls then.
func (p *party) take(limit int, then func([]byte)) {
	p.OnData(func(data []byte) int {
		data = data[:min(len(data), limit)]
		if !bytes.HasPrefix(p.text[p.read:], data) {
			panic("the input is not what was written")
		}
		p.read += len(data)
		then(data)
		return len(data)
	})
}

func (p *party) readAll()                { p.take(1<<30, func([]byte) {}) }
func (p *party) write(data []byte)       { _, _ = p.Write(data) }
func (p *party) close()                  { _ = p.Close() }
func (p *party) closeWrite()             { _ = p.CloseWrite() }
func (p *party) later(fn func())         { p.Loop().AfterFunc(30*time.Millisecond, fn) }
func (p *party) afterEnd(fn func())      { p.OnEnd(func([]byte) { p.sawEnd = true; fn() }) }
func (p *party) ask(n int)               { p.write(p.text[:n]); p.closeWrite(); p.readAll() }
func sendsAndCloses(n int) func(*party)  { return func(p *party) { p.write(p.text[:n]); p.close() } }
func asks(n int) func(*party)            { return func(p *party) { p.ask(n) } }
func outcomes(a, b string) (o [2]string) { return [2]string{a, b} }

var conversations = map[string]conversation{
	"echo": {
		func(p *party) { p.take(1<<30, p.write) }, asks(2e6),
		outcomes("2000000 false <nil>", "2000000 false <nil>"), false,
	},
	"a pipe to itself": {
		func(p *party) { p.PipeTo(background, p.Stream, nil) }, asks(2e6),
		outcomes("0 false <nil>", "2000000 false <nil>"), false,
	},
	"a reply after the end": {
		func(p *party) { p.readAll(); p.afterEnd(func() { p.later(func() { sendsAndCloses(7)(p) }) }) }, asks(5),
		outcomes("5 true <nil>", "7 false <nil>"), false,
	},
	"a byte at a time": {
		func(p *party) { p.take(1, func([]byte) {}) }, sendsAndCloses(5000),
		outcomes("5000 false <nil>", "0 false <nil>"), false,
	},
	"input left over": {
		func(p *party) { p.OnData(func([]byte) int { return 0 }) }, sendsAndCloses(3),
		outcomes("0 false unexpected EOF", "0 false <nil>"), false,
	},
	"a late reader": {
		func(p *party) { p.later(p.readAll) }, sendsAndCloses(2e6),
		outcomes("2000000 false <nil>", "0 false <nil>"), false,
	},
	"a pause holds back the end": {
		func(p *party) {
			p.take(1000, func([]byte) { p.Pause(); p.Loop().Immediate(p.Resume) })
			p.afterEnd(p.close)
		}, sendsAndCloses(1e5),
		outcomes("100000 true <nil>", "0 false <nil>"), false,
	},
	"closing with unread input": {
		func(p *party) { p.later(func() { sendsAndCloses(1e6)(p) }) }, asks(1000),
		outcomes("0 false <nil>", "1000000 false <nil>"), false,
	},
	"a producer that flushes": {
		func(p *party) {
			var next func(at int)
			next = func(at int) {
				if at == 2e6 {
					p.close()
					return
				}
				p.write(p.text[at:][:1e5])
				p.Flush(func(error) { next(at + 1e5) })
			}
			next(0)
		}, (*party).readAll,
		outcomes("0 false <nil>", "2000000 false <nil>"), false,
	},
	"a file between writes": {
		func(p *party) {
			p.Loop().Open(background, p.file, func(f *evloop.File, _ error) {
				p.write(p.text[:10])
				p.SendFile(background, f, 10, 1e6, nil)
				p.write(p.text[1e6+10:][:10])
				p.close()
				_ = f.Close()
			})
		}, (*party).readAll,
		outcomes("0 false <nil>", "1000020 false <nil>"), false,
	},
	"a task's copy": {
		func(p *party) {
			p.Loop().Async(background, func(*evloop.Task) error {
				_, err := io.Copy(p.Conn(), p.Conn())
				return errors.Join(err, p.Close())
			}, func(error) {})
		}, asks(1e6),
		outcomes("0 false <nil>", "1000000 false <nil>"), false,
	},
	"abort": {
		func(p *party) { p.take(1, func([]byte) { p.Abort() }) }, func(p *party) { p.write(p.text[:1]); p.readAll() },
		outcomes("1 false evloop: closed", "0 false "+syscall.ECONNRESET.Error()), true,
	},
	"a read timeout": {
		func(p *party) { p.readAll(); p.SetReadTimeout(100 * time.Millisecond) }, (*party).readAll,
		outcomes("0 false i/o timeout", "0 false "+syscall.ECONNRESET.Error()), true,
	},
}

func TestStreamsBehaveAlikeOnBothNetworks(t *testing.T) {
	text, file := pattern(2e6), filepath.Join(t.TempDir(), "text")
	must(t, os.WriteFile(file, text, 0o600))
	serverTLS, clientTLS := newTLS(tls.VersionTLS13)
	for name, c := range conversations {
		for _, secure := range []bool{false, true} {
			// play hands two starts to run, of which the second needs the first's port.
			play := func(host string, run func(server, client func(*evloop.Loop) error) error) error {
				server, client := &party{text: text, file: file}, &party{text: text}
				var ln *evloop.Listener
				accept := func(s *evloop.Stream) { _ = ln.Close(); server.begin(s, c.server) }
				err := run(func(l *evloop.Loop) (err error) {
					if secure {
						ln, err = l.ListenTLS("tcp", host+":0", serverTLS, accept)
					} else {
						ln, err = l.Listen("tcp", host+":0", accept)
					}
					return err
				}, func(l *evloop.Loop) error {
					address := fmt.Sprint(host, ":", ln.Addr().(*net.TCPAddr).Port)
					connected := func(s *evloop.Stream, err error) { must(t, err); client.begin(s, c.client) }
					if secure {
						l.DialTLS(background, "tcp", address, clientTLS, connected)
					} else {
						l.Dial(background, "tcp", address, connected)
					}
					return nil
				})
				if got := outcomes(server.outcome, client.outcome); err == nil && got != c.want {
					err = fmt.Errorf("got %q, want %q", got, c.want)
				}
				return err
			}
			t.Run(fmt.Sprint(name, "/tls=", secure, "/simulated"), func(t *testing.T) {
				evsim.Check(t, 2, nil, func(s *evsim.Sim) error {
					return play("server", func(server, client func(*evloop.Loop) error) error {
						s.Host("server", server)
						s.Host("client", client)
						return s.Run(time.Minute)
					})
				})
			})
			t.Run(fmt.Sprint(name, "/tls=", secure, "/real"), func(t *testing.T) {
				testos.NeedSockets(t)
				if c.resets {
					testos.NeedResets(t)
				}
				must(t, play("127.0.0.1", runOnARealLoop))
			})
		}
	}
}

func runOnARealLoop(server, client func(*evloop.Loop) error) error {
	l, err := evloop.New(nil)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(background, 30*time.Second)
	defer cancel()
	return errors.Join(server(l), client(l), l.Run(ctx), l.Close())
}
