package soak

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"path/filepath"
	"syscall"
	"time"

	"github.com/evloop/evloop"
)

// A service is one way of getting a conversation's payload to the peer.
type service struct {
	name   string
	echoes bool // the peer sends the payload first
	serve  func(*session)
}

var services = []service{
	{"OnData", true, (*session).echo},
	{"jobs", true, (*session).echoThroughJobs},
	{"a task", true, (*session).echoInTask},
	{"a proxy", true, (*session).proxy},
	{"Flush", false, (*session).produce},
	{"SendFile", false, (*session).sendFile},
}

// session is the server's side of a conversation.
type session struct {
	*round
	c      *conversation
	stream *evloop.Stream
	ctx    context.Context
	closed bool
	parts  int // the close callback, and whatever else may still add to the count
}

func (r *round) listen() {
	for t := range transports {
		r.addresses[t] = r.listenOn(t, "front", r.accept)
		r.backends[t] = r.listenOn(t, "back", func(s *evloop.Stream) {
			r.track("a backend's OnClose", s)
			s.OnData(func(p []byte) int {
				_, _ = s.Write(p) // a failure aborts the stream, which the proxy's peer sees
				return len(p)
			})
		})
	}
}

func (r *round) listenOn(t transport, name string, onAccept func(*evloop.Stream)) (address string) {
	var ln *evloop.Listener
	var err error
	switch t {
	case overTLS:
		ln, err = r.loop.ListenTLS("tcp", "127.0.0.1:0", r.identity.Server(), onAccept)
	case overUnix:
		ln, err = r.loop.Listen("unix", filepath.Join(r.dir, name), onAccept)
	default:
		ln, err = r.loop.Listen("tcp", "127.0.0.1:0", onAccept)
	}
	must(r.T, err)
	r.track("a listener's OnClose", ln)
	r.intakes = append(r.intakes, ln)
	return ln.Addr().String()
}

func (r *round) track(kind string, h evloop.Handle) {
	pay := r.owe(kind)
	h.OnClose(func(error) { pay() })
}

func (r *round) accept(stream *evloop.Stream) {
	s := &session{round: r, stream: stream, parts: 1}
	r.open++
	r.noteMost("streams open at once, at most", r.open)
	pay := r.owe("a stream's OnClose")
	stream.OnClose(func(err error) {
		pay()
		r.open--
		if s.closed = true; s.c != nil {
			s.c.server.err, s.c.server.early = err, !r.cutting.Load()
			close(s.c.serverClosed)
			s.partDone()
		}
	})
	stream.OnData(func(p []byte) int {
		if len(p) < idSize {
			return 0
		}
		if c, ok := r.conversations.Load(binary.BigEndian.Uint64(p)); ok {
			s.begin(c.(*conversation))
		} else {
			r.failf("no peer sent the id % x", p[:idSize])
			stream.Abort()
		}
		return idSize
	})
}

func (s *session) begin(c *conversation) {
	s.c, c.server.seen = c, true
	if s.ctx, c.server.sabotaged = s.maybeCancelled(12); s.rng.IntN(20) == 0 {
		c.server.sabotaged = true
		s.loop.AfterFunc(upTo(s.rng, 5*time.Millisecond), s.stream.Abort)
	}
	if c.manner == silent {
		s.stream.SetIdleTimeout(time.Millisecond + upTo(s.rng, 30*time.Millisecond))
	}
	if !c.service.echoes {
		s.stream.OnData(s.take)
		if s.rng.IntN(2) == 0 { // the peer half-closes at once, which must not cut the reply either way
			s.stream.OnEnd(func([]byte) {})
		}
	}
	c.service.serve(s)
}

func (s *session) partDone() {
	if s.parts--; s.parts == 0 {
		s.sideDone(s.c)
	}
}

// oweBeforeClose is owe for a completion that the stream's close callback must follow.
func (s *session) oweBeforeClose(kind string) func() {
	pay, late := s.owe(kind), s.closed
	return func() {
		if pay(); s.closed && !late {
			s.failf("a callback of %s came after OnClose", kind)
		}
	}
}

// take checks input against the payload.
func (s *session) take(p []byte) int {
	if s.closed || !s.c.service.echoes || !bytes.HasPrefix(s.c.payload[s.c.server.read:], p) {
		s.failf("%s over %v got wrong bytes after %d (closed: %v)", s.c.service.name, s.c.over, s.c.server.read, s.closed)
		s.stream.Abort()
		return 0
	}
	s.c.server.read += len(p)
	return len(p)
}

func (s *session) write(p []byte) {
	if n, _ := s.stream.Write(p); n > 0 { // a failure reaches OnClose
		s.c.server.written += n
	}
}

// echo consumes input in random pieces, and sometimes waits for more.
func (s *session) echo() {
	s.stream.OnData(func(p []byte) int {
		p = p[:s.take(p[:s.rng.IntN(len(p)+1)])]
		s.write(p)
		return len(p)
	})
	s.stream.OnEnd(func(rest []byte) {
		s.write(rest[:s.take(rest)])
		_ = s.stream.Close()
	})
}

func (s *session) echoThroughJobs() {
	s.stream.OnData(func(p []byte) int {
		kept, pay := bytes.Clone(p), s.owe("Submit")
		s.stream.Pause()
		evloop.Submit(s.ctx, s.loop, func(context.Context) ([]byte, error) { return kept, nil }, func(p []byte, err error) {
			pay()
			if s.checkUnlessCut(s.ctx, "Submit", err); err != nil {
				s.stream.Abort()
			}
			s.write(p)
			s.stream.Resume()
		})
		return s.take(p)
	})
}

func (s *session) echoInTask() {
	if !s.streamTasks.take() {
		s.echo()
		return
	}
	conn, buf, pay := s.stream.Conn(), make([]byte, 1+s.rng.IntN(min(len(s.c.payload)+1, 64<<10))), s.owe("Async")
	s.parts++
	s.loop.Async(s.ctx, func(*evloop.Task) error {
		for {
			n, err := conn.Read(buf)
			if err != nil {
				return err
			}
			n, err = conn.Write(buf[:s.take(buf[:n])])
			if s.c.server.written += n; err != nil {
				return err
			}
		}
	}, func(err error) {
		if pay(); errors.Is(err, io.EOF) {
			_ = conn.Close()
		} else {
			s.stream.Abort()
		}
		s.partDone()
	})
}

func (s *session) proxy() {
	if s.stream.Pause(); s.cutting.Load() { // the backend may have given up its port
		s.stream.Abort()
		return
	}
	pay := s.owe("Dial")
	dialled := func(back *evloop.Stream, err error) {
		switch pay(); {
		case errors.Is(err, syscall.EMFILE) || queueIsFull(err):
			s.loop.AfterFunc(time.Millisecond, s.proxy)
		case err != nil:
			s.stream.Abort()
		default:
			s.track("a dialled stream's OnClose", back)
			payUp, payDown := s.oweBeforeClose("PipeTo"), s.oweBeforeClose("PipeTo")
			s.stream.PipeTo(s.ctx, back, func(int64, error) { payUp() })
			back.PipeTo(s.ctx, s.stream, func(n int64, _ error) {
				if payDown(); n > 0 {
					s.c.server.written = int(n)
				}
			})
		}
	}
	if t := s.c.backend; t == overTLS {
		s.loop.DialTLS(s.ctx, t.network(), s.backends[t], s.identity.Client(), dialled)
	} else {
		s.loop.Dial(s.ctx, t.network(), s.backends[t], dialled)
	}
}

func (s *session) produce() {
	for range 1 + s.rng.IntN(4) {
		left := s.c.payload[s.c.server.written:]
		s.write(left[:min(len(left), 1+s.rng.IntN(1<<s.rng.IntN(20)))])
	}
	pay := s.oweBeforeClose("Flush")
	s.stream.Flush(func(err error) {
		switch pay(); {
		case err != nil || s.closed:
		case s.c.server.written < len(s.c.payload) && s.stream.Control(func(int) error { return nil }) == nil:
			s.produce()
		default:
			_ = s.stream.CloseWrite()
		}
	})
}

// sendFile sends the middle of the payload from the file, between two writes.
func (s *session) sendFile() {
	p := s.c.payload
	from, to := s.rng.IntN(len(p)/4+1), len(p)-s.rng.IntN(len(p)/4+1)
	pay := s.oweBeforeClose("SendFile")
	s.write(p[:from])
	s.stream.SendFile(s.ctx, s.file, int64(s.c.off+from), int64(to-from), func(n int64, err error) {
		if pay(); err == nil && n != int64(to-from) {
			s.failf("SendFile sent %d bytes of %d, with no error", n, to-from)
		}
		s.c.server.written += int(n)
	})
	s.write(p[to:])
	_ = s.stream.CloseWrite()
}
