package soak

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/sys"
	"github.com/evloop/evloop/internal/testos"
)

// A move is what a client asks the server to do with their connection. It is sent as one
// byte, and three for the size of a payload that follows and must come back.
type move byte

const (
	stay     move = iota
	detach        // a goroutine echoes the payload, and the loop adopts the connection again
	pass          // in a message, to the other end of a channel
	startTLS      // has no payload

	moveSize = 4
)

// A mover is the server of moves. Meanwhile its TCP listener is replaced again and again,
// by one with the same socket.
type mover struct {
	*round
	sender, receiver *evloop.IPC // nil where sockets cannot be passed
	listener         *evloop.Listener
	inTransit        bool // its socket
}

// A parcel is the message that goes with a socket.
type parcel struct {
	Listener bool
	Left     int // of the payload
	Input    []byte
}

func (r *round) serveMoves() protocol {
	m := &mover{round: r}
	if !testos.Portable {
		a, b := testos.SocketPair(r.T)
		m.sender, m.receiver = r.channelOn(a), r.channelOn(b)
		m.receiver.OnMessage(m.receive)
		m.sender.OnMessage(func(json.RawMessage) { r.failf("a message came that nobody sent") })
	}
	ln, err := r.loop.Listen("tcp", "127.0.0.1:0", m.accept)
	must(r.T, err)
	r.track("a listener's OnClose", ln)
	m.listener = ln
	ticker := r.loop.Every(10*time.Millisecond, m.handOver)
	ticker.OnClose(func(error) { m.close() })
	r.intakes = append(r.intakes, ticker)
	return protocol{"moves", [transports]string{
		overTCP:  ln.Addr().String(),
		overTLS:  r.listenOn(overTLS, "moves", m.accept),
		overUnix: r.listenOn(overUnix, "moves", m.accept),
	}, (*client).talkMoves}
}

// channelOn makes an end of a socket pair a channel, as if a parent had left it.
func (r *round) channelOn(end *os.File) *evloop.IPC {
	fd, err := sys.Dup(end)
	must(r.T, errors.Join(err, end.Close()))
	r.Setenv("NODE_CHANNEL_FD", strconv.Itoa(fd))
	c, err := r.loop.ParentIPC()
	must(r.T, err)
	r.track("a channel's OnClose", c)
	return c
}

func (m *mover) close() {
	_ = m.listener.Close() // the loop's end may have closed any of them
	if m.sender != nil {
		_, _ = m.sender.Close(), m.receiver.Close()
	}
}

// checkEarly is check for what the round's end may make fail in any way.
func (m *mover) checkEarly(what string, err error) {
	if !m.cutting.Load() {
		m.checkUnlessInjected(what, err)
	}
}

// checkSent allows for a channel that was closed before the receipt came, which the
// socket's client does not wait for.
func (m *mover) checkSent(what string, err error) {
	if !m.isOver() || !errors.Is(err, evloop.ErrClosed) {
		m.checkEarly(what, err)
	}
}

func (m *mover) accept(s *evloop.Stream) { m.serve(s, 0) }

// serve echoes the left bytes of a payload, and then follows moves.
func (m *mover) serve(s *evloop.Stream, left int) {
	pay, check := m.owe("a moving stream's OnClose"), m.checkEarly
	var gone, lateInput bool
	s.OnClose(func(err error) {
		pay()
		check("a moving stream", err)
		if lateInput && err == nil {
			m.failf("a stream had input after it had begun to move")
		}
	})
	s.OnData(func(p []byte) int {
		if gone { // rightly, if a loop that is closing has refused the move
			lateInput = true
			return 0
		}
		if n := min(left, len(p)); n > 0 {
			_, _ = s.Write(p[:n]) // a failure reaches OnClose
			left -= n
			return n
		}
		if len(p) < moveSize {
			return 0
		}
		left = int(binary.BigEndian.Uint32(p) & 0xffffff)
		switch move(p[0]) {
		case stay:
		case startTLS:
			pay := m.owe("StartTLS")
			s.StartTLS(context.Background(), m.identity.Server(), func(err error) {
				pay()
				m.checkEarly("StartTLS", err)
			})
		case detach:
			gone = true
			m.detach(s, left)
		case pass:
			gone, check = true, m.checkSent
			m.pass(s, parcel{Left: left, Input: p[moveSize:]})
			return len(p)
		default:
			m.failf("no client sent the move % x", p[:moveSize])
			s.Abort()
		}
		return moveSize
	})
}

func (m *mover) detach(s *evloop.Stream, size int) {
	pay := m.owe("Detach")
	s.Detach(context.Background(), func(conn net.Conn, err error) {
		pay()
		if err != nil {
			m.checkEarly("Detach", err)
			s.Abort()
			return
		}
		pay, onGoroutine := m.owe("a detached connection's job"), m.rng.IntN(size+1)
		evloop.Go(context.Background(), m.loop, func(context.Context) (int64, error) {
			return io.CopyN(conn, conn, int64(onGoroutine))
		}, func(_ int64, err error) {
			pay()
			if err == nil {
				err = m.adopt(conn, size-onGoroutine)
			}
			if err != nil {
				m.checkEarly("a detached connection", err)
				_ = conn.Close()
			}
		})
	})
}

func (m *mover) adopt(conn net.Conn, left int) error {
	s, err := m.loop.Adopt(conn, nil)
	for isInjected(err) {
		s, err = m.loop.Adopt(conn, nil)
	}
	if err == nil {
		m.serve(s, left)
	}
	return err
}

func (m *mover) pass(s *evloop.Stream, p parcel) {
	pay := m.owe("SendStream")
	m.sender.SendStream(context.Background(), p, s, func(err error) {
		pay()
		if err != nil {
			m.checkSent("SendStream", err)
			s.Abort()
		}
	})
}

func (m *mover) receive(message json.RawMessage) {
	var p parcel
	m.check("a message", json.Unmarshal(message, &p))
	if p.Listener {
		m.inTransit = false
		m.succeed(m.receiver.TakeListener())
		return
	}
	s, err := m.receiver.TakeStream()
	if err != nil {
		m.checkEarly("TakeStream", err)
		return
	}
	m.checkEarly("Unread", s.Unread(p.Input))
	m.serve(s, p.Left)
}

// handOver passes the listening socket on, in a message or as a file.
func (m *mover) handOver() {
	if m.isOver() || m.inTransit {
		return
	}
	if m.sender != nil && m.rng.IntN(2) == 0 {
		pay := m.owe("SendListener")
		m.inTransit = true
		m.sender.SendListener(context.Background(), parcel{Listener: true}, m.listener, func(err error) {
			pay()
			if err != nil {
				m.inTransit = false
				m.checkSent("SendListener", err)
			}
		})
		return
	}
	file, err := m.listener.File()
	if err != nil {
		m.checkEarly("File", err)
		return
	}
	defer file.Close()
	m.succeed(net.FileListener(file))
}

// succeed serves socket in place of the listener, which stays if that fails.
func (m *mover) succeed(socket net.Listener, err error) {
	if err != nil {
		m.checkEarly("taking a listener", err)
		return
	}
	if m.isOver() {
		_ = socket.Close()
		return
	}
	next, err := m.loop.Serve(socket, m.accept)
	if err != nil {
		m.checkEarly("Serve", errors.Join(err, socket.Close()))
		return
	}
	m.track("a listener's OnClose", next)
	m.checkEarly("Close", m.listener.Close())
	m.listener = next
	m.count("listeners replaced", 1)
}

// talkMoves asks for moves, may begin TLS and ask for more, and half-closes behind the last.
func (c *client) talkMoves() error {
	if c.over != overTLS && c.rng.IntN(2) == 0 {
		request, want := c.planMoves(c.rng.IntN(4))
		request = append(request, byte(startTLS), 0, 0, 0)
		if err := c.exchange(request, false, func() error { return c.expect(c.in, want) }); err != nil {
			return err
		}
		c.startTLS()
	}
	request, want := c.planMoves(1 + c.rng.IntN(6))
	return c.exchange(request, true, func() error {
		if err := c.expect(c.in, want); err != nil {
			return err
		}
		return expectEnd(c.in)
	})
}

func (c *client) planMoves(n int) (request, reply []byte) {
	moves := []move{stay, detach}
	if c.conn == c.raw && !testos.Portable {
		moves = append(moves, pass)
	}
	for range n {
		_, p := c.payload(c.rng, 20)
		request = binary.BigEndian.AppendUint32(request, uint32(moves[c.rng.IntN(len(moves))])<<24|uint32(len(p)))
		request, reply = append(request, p...), append(reply, p...)
	}
	return request, reply
}
