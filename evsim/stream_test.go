package evsim_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evsim"
)

// A side is one end of a connection that does things at random, and knows what may follow.
// Each side's output is a prefix of text.
type side struct {
	t    *testing.T
	sim  *evsim.Sim
	name string
	peer *side
	text []byte
	file *evloop.File

	stream   *evloop.Stream
	startTLS func(done func(error)) // nil unless it is still to do, once the greeting is over
	gentle   bool                   // it does nothing that may cut the connection

	written, read  int
	owed           int // completions
	paused, ended  bool
	sawEnd, closed bool
	closeErr       error
}

const greeting = 100

func (e *side) fail(format string, args ...any) {
	e.t.Errorf("%s at %v: %s", e.name, e.sim.Elapsed(), fmt.Sprintf(format, args...))
}

func (e *side) begin(c *evloop.Stream) {
	e.stream = c
	c.SetThrottle(false) // two throttled peers may wait for each other
	c.OnData(e.onData)
	c.OnEnd(func(rest []byte) {
		if e.sawEnd || e.paused || e.closed {
			e.fail("the end came again, or while paused or closed")
		}
		e.sawEnd = true
		if got := e.read + len(rest); !e.peer.ended || got != e.peer.written {
			e.fail("an end after %d bytes, though the peer wrote %d and has ended: %v", got, e.peer.written, e.peer.ended)
		}
	})
	c.OnClose(func(err error) {
		if e.closed || e.owed != 0 {
			e.fail("closed again, or with %d completions owed", e.owed)
		}
		e.closed, e.closeErr = true, err
		e.sim.Tracef("%s closes: %v", e.name, err)
	})
	if e.startTLS == nil {
		e.act()
	} else {
		c.OnData(e.onGreeting)
		e.write(greeting)
	}
}

func (e *side) onData(p []byte) int {
	if e.paused || e.closed || e.sawEnd || !bytes.HasPrefix(e.text[e.read:e.peer.written], p) {
		e.fail("%d bytes at %d are wrong, or came while paused, ended or closed", len(p), e.read)
	}
	random, n := e.sim.Rand(), len(p)
	if random.IntN(3) == 0 {
		n = 1 + random.IntN(n)
	}
	e.read += n
	if random.IntN(20) == 0 {
		e.do()
	}
	return n
}

// onGreeting begins TLS inside OnData, where the peer's handshake may follow the greeting.
func (e *side) onGreeting(p []byte) int {
	if len(p) < greeting {
		return 0
	}
	e.read = greeting
	e.startTLS(e.completion(func(error) {}))
	e.startTLS = nil
	e.stream.OnData(e.onData)
	e.act()
	return greeting
}

func (e *side) completion(then func(error)) func(error) {
	e.owed++
	called := false
	return func(err error) {
		if called || e.closed {
			e.fail("a completion came again, or after the close callback")
		}
		called = true
		e.owed--
		then(err)
	}
}

// act does something every so often, and in the end reads on and half-closes.
func (e *side) act() {
	random := e.sim.Rand()
	if random.IntN(25) == 0 {
		e.gentle, e.paused, e.ended = true, false, true
		e.stream.Resume()
		_ = e.stream.CloseWrite()
		return
	}
	e.do()
	e.stream.Loop().AfterFunc(time.Duration(random.IntN(1<<random.IntN(9)))*time.Millisecond, e.act)
}

func (e *side) do() {
	c, random := e.stream, e.sim.Rand()
	size := min(random.IntN(1<<random.IntN(20)), len(e.text)-e.written)
	timeout := time.Duration(1+random.IntN(300)) * time.Millisecond
	if e.closed {
		return
	}
	switch choice := random.IntN(48); {
	case choice < 18:
		e.write(size)
	case choice < 24:
		upTo := e.written
		c.Flush(e.completion(func(err error) {
			if err == nil && c.Buffered() > e.written-upTo {
				e.fail("Flush left %d bytes, with %d written since", c.Buffered(), e.written-upTo)
			}
		}))
	case choice < 28 && !e.ended:
		done := e.completion(func(error) {})
		c.SendFile(background, e.file, int64(e.written), int64(size), func(n int64, err error) {
			if err == nil && n != int64(size) {
				e.fail("SendFile counted %d of %d", n, size)
			}
			done(err)
		})
		e.written += size
	case choice < 33 && !e.ended:
		e.paused = true
		c.Pause()
	case choice < 40:
		e.paused = false
		c.Resume()
	case choice == 40:
		c.OnData(e.onData)
	case choice == 41:
		e.ended = true
		_ = c.CloseWrite()
	case e.gentle:
	case choice == 42:
		e.ended = true
		_ = c.Close()
	case choice == 43:
		c.Abort()
	case choice == 44:
		c.SetIdleTimeout(timeout)
	case choice == 45:
		c.SetReadTimeout(timeout)
	case choice == 46:
		c.SetWriteTimeout(timeout)
	case choice == 47:
		c.SetMaxBacklog(1 + size)
	}
}

func (e *side) write(size int) {
	n, err := e.stream.Write(e.text[e.written:][:size])
	if err == nil && (n != size || e.ended && size > 0) || err != nil && n != 0 {
		e.fail("Write of %d gave %d, %v; ended: %v", size, n, err, e.ended)
	}
	e.written += n
}

// judge is for when all has gone quiet.
func (e *side) judge(undisturbed bool) error {
	switch {
	case e.stream == nil && !undisturbed:
	case !e.closed:
		return fmt.Errorf("%s never closed: it read %d of %d, paused %v, saw the end %v", e.name, e.read, e.peer.written, e.paused, e.sawEnd)
	case undisturbed && (e.closeErr != nil || !e.sawEnd || e.read != e.peer.written):
		return fmt.Errorf("%s read %d of %d, and closed with %w", e.name, e.read, e.peer.written, e.closeErr)
	}
	return nil
}

func TestStreamsUnderRandomUse(t *testing.T) {
	text, name := pattern(4<<20), filepath.Join(t.TempDir(), "text")
	must(t, os.WriteFile(name, text, 0o600))
	serverTLS, clientTLS := newTLS(tls.VersionTLS13)
	evsim.Check(t, 100, &evsim.Options{Loss: 0.02, Loop: quiet}, func(s *evsim.Sim) error {
		random := s.Rand()
		gentle, proxied, secured := random.IntN(2) == 0, random.IntN(3) == 0, random.IntN(3) == 0
		a := &side{t: t, sim: s, name: "client", text: text, gentle: gentle}
		b := &side{t: t, sim: s, name: "server", text: text, gentle: gentle, peer: a}
		a.peer = b
		begin := func(e *side, start func(*evloop.Stream, context.Context, *tls.Config, func(error)), config *tls.Config) func(*evloop.Stream) {
			return func(c *evloop.Stream) {
				c.Loop().Open(background, name, func(f *evloop.File, err error) {
					must(t, err)
					e.file = f
					if secured {
						e.startTLS = func(done func(error)) { start(c, background, config, done) }
					}
					e.begin(c)
				})
			}
		}
		back := "server"
		if proxied {
			back = "back"
			s.Host("server", listens(proxyTo("back:7000")))
		}
		s.Host(back, listens(begin(b, (*evloop.Stream).StartTLS, serverTLS)))
		s.Host("client", func(l *evloop.Loop) error {
			l.Dial(background, "tcp", "server:7000", func(c *evloop.Stream, err error) {
				if err == nil { // the server's reset may have come first
					begin(a, (*evloop.Stream).StartTLSClient, clientTLS)(c)
				}
			})
			return nil
		})
		for range 3 {
			err := s.Run(time.Duration(random.IntN(300)) * time.Millisecond)
			s.Partition("client", "server")
			err = errors.Join(err, s.Run(time.Duration(random.IntN(200))*time.Millisecond))
			s.Heal("client", "server")
			must(t, err)
		}
		return errors.Join(s.Run(time.Hour), a.judge(gentle), b.judge(gentle))
	})
}

func proxyTo(address string) func(*evloop.Stream) {
	return func(front *evloop.Stream) {
		front.Loop().Dial(background, "tcp", address, func(back *evloop.Stream, err error) {
			if err != nil {
				front.Abort()
				return
			}
			front.PipeTo(background, back, nil)
			back.PipeTo(background, front, nil)
		})
	}
}

// The close callback has to follow the handshake's, and a loop that spun meanwhile would
// never let the step complete.
func TestAbortWhileAHandshakeComputesDoesNotSpin(t *testing.T) {
	s := newSim(t, 1, &evsim.Options{Loop: quiet})
	var got record
	s.Host("server", listens(echo))
	s.Host("client", dials(t, func(c *evloop.Stream) {
		got.read(c)
		c.StartTLSClient(background, nil, nil)
		c.Abort()
	}))
	must(t, s.Run(time.Second))
	if !got.closed {
		t.Error("the stream has not closed")
	}
}
