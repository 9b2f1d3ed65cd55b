package evws_test

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws"
	"github.com/evloop/evloop/internal/goid"
	"github.com/evloop/evloop/internal/testos"
)

func collect(c *evws.Conn, into chan<- string) {
	c.OnMessage(func(_ evws.Kind, p []byte) { into <- string(p) })
}

func wantMessages(t *testing.T, from <-chan string, want ...string) {
	t.Helper()
	for _, text := range want {
		if got := await(t, from); got != text {
			t.Fatalf("got message %q, want %q", got, text)
		}
	}
	if len(from) > 0 {
		t.Fatalf("got another message, %q", <-from)
	}
}

func TestCloseDeliversOutputAndDiscardsInput(t *testing.T) {
	eachRole(t, func(t *testing.T, open role) {
		messages, large := make(chan string, 4), prose(4<<20)
		var late []error
		flushed := make(chan error, 1)
		p := open(t, startLoop(t, nil), nil, "", func(c *evws.Conn) {
			collect(c, messages)
			c.Pause()
			_ = c.Send(evws.Text, []byte(large))
			_ = c.Close(4000, "<b>done</b>\r\n")
			late = []error{c.Send(evws.Text, nil), c.Close(1000, "")}
			c.Flush(func(err error) { flushed <- err })
			c.Pause()
		})
		p.send(fin|opText, "too late")
		p.want(fin|opText, large)
		p.want(fin|opClose, status(4000, "<b>done</b>\r\n"))
		p.send(fin|opClose, status(1000, ""))
		p.wantEnd()
		if got := wantCode(t, await(t, p.closed), 4000); got.Remote || got.Err != nil {
			t.Errorf("got %#v", got)
		}
		for _, err := range append(late, await(t, flushed)) {
			wantIs(t, err, evloop.ErrClosed)
		}
		wantMessages(t, messages)
	})
}

func TestBadArgumentsLeaveTheConnectionOpen(t *testing.T) {
	p := asServer(t, startLoop(t, nil), nil, "", func(c *evws.Conn) {
		for i, err := range []error{
			c.Send(evws.Text, []byte{0xff}), c.Send(evws.Kind(9), nil), c.Send(0, nil),
			c.Close(0, ""), c.Close(evws.StatusAbnormal, ""), c.Close(1<<16+1000, ""),
			c.Close(1000, strings.Repeat("x", 124)), c.Close(1000, "\xff"),
		} {
			if err == nil {
				t.Errorf("call %d succeeded", i)
			}
		}
		if code, _ := c.CloseStatus(); code != 0 || c.Buffered() > 200 || c.LocalAddr().String() == c.RemoteAddr().String() {
			t.Errorf("code %d, %d bytes buffered, from %v to %v", code, c.Buffered(), c.LocalAddr(), c.RemoteAddr())
		}
	})
	p.closeNormally()
}

func TestCrossedCloseReportsThePeersFailure(t *testing.T) {
	p := asServer(t, startLoop(t, nil), nil, "", func(c *evws.Conn) { _ = c.Close(1000, "") })
	p.send(fin|opClose, status(1011, "oops"))
	p.wantClose(1000)
	p.wantEnd()
	_ = wantCode(t, await(t, p.closed), 1011)
}

func TestClosingHandshakeIsBounded(t *testing.T) {
	opts := &evws.Options{CloseTimeout: 20 * time.Millisecond}
	eachRole(t, func(t *testing.T, open role) {
		l := startLoop(t, nil)
		for _, backlog := range []int{0, 16 << 20} {
			p := open(t, l, opts, "", func(c *evws.Conn) {
				_ = c.Send(evws.Binary, make([]byte, backlog))
				_ = c.Close(1000, "")
			})
			wantIs(t, wantCode(t, await(t, p.closed), evws.StatusAbnormal), os.ErrDeadlineExceeded)
		}
		p := open(t, l, opts, "", nil) // the peer closes, and never ends the stream
		p.send(fin|opClose, "")
		must(t, await(t, p.closed))
	})
}

func TestEndWithoutAHandshakeIsAbnormal(t *testing.T) {
	eachRole(t, func(t *testing.T, open role) {
		l := startLoop(t, nil)
		p := open(t, l, nil, "", echo)
		p.send(opText, "half")
		p.Close()
		wantIs(t, wantCode(t, await(t, p.closed), evws.StatusAbnormal), io.ErrUnexpectedEOF)

		p = open(t, l, nil, "", echo)
		l.do(p.conn.Abort)
		wantIs(t, wantCode(t, await(t, p.closed), evws.StatusAbnormal), evloop.ErrClosed)
	})
}

func TestPeerNeedNotStayForTheAnswerToItsClose(t *testing.T) {
	eachRole(t, func(t *testing.T, open role) {
		p := open(t, startLoop(t, nil), nil, "", echo)
		p.send(fin|opClose, status(1000, ""))
		p.Close()
		must(t, await(t, p.closed))
	})
}

func TestPauseHoldsBackMessagesAndTheClose(t *testing.T) {
	eachRole(t, func(t *testing.T, open role) {
		l := startLoop(t, nil)
		p := open(t, l, nil, "", func(c *evws.Conn) {
			c.OnMessage(func(kind evws.Kind, p []byte) {
				reply := slices.Clone(p)
				c.Pause()
				c.Loop().AfterFunc(time.Millisecond, func() {
					_ = c.Send(kind, reply)
					c.Resume()
				})
			})
		})
		p.put(slices.Concat(p.frame(fin|opText, "a"), p.frame(opText, "b"), p.frame(fin|opMore, "c"), p.frame(fin|opClose, "")))
		p.want(fin|opText, "a")
		p.want(fin|opText, "bc")
		p.want(fin|opClose, "")
	})
}

func TestMessagesWaitForOnMessage(t *testing.T) {
	l := startLoop(t, nil)
	p := asServer(t, l, nil, "", nil)
	p.put(slices.Concat(p.frame(fin|opText, "a"), p.frame(fin|opText, "b"), p.frame(fin|opPing, "")))
	p.want(fin|opPong, "")
	messages := make(chan string, 4)
	l.do(func() {
		p.conn.OnMessage(func(_ evws.Kind, m []byte) {
			p.conn.Pause()
			messages <- string(m)
		})
	})
	p.send(fin|opText, "c")
	for _, want := range []string{"a", "b", "c"} {
		wantMessages(t, messages, want)
		l.do(p.conn.Resume)
	}
	p.closeNormally()

	p = asServer(t, l, &evws.Options{MaxMessage: 1000}, "", nil)
	p.put(slices.Repeat(p.frame(fin|opText, ""), 100))
	p.wantRefusal(evws.StatusUnsupportedData)
}

func TestSlowConsumerIsClosedWithAnError(t *testing.T) {
	eachRole(t, func(t *testing.T, open role) {
		refused := make(chan error, 1)
		p := open(t, startLoop(t, nil), &evws.Options{MaxBacklog: 256 << 10}, "", func(c *evws.Conn) {
			var publish func()
			publish = func() {
				if err := c.Send(evws.Binary, make([]byte, 32<<10)); err != nil {
					refused <- err
					return
				}
				c.Loop().Immediate(publish)
			}
			c.Loop().AfterFunc(20*time.Millisecond, publish)
		})
		wantIs(t, await(t, refused), evloop.ErrBufferFull)
		wantIs(t, await(t, p.closed), evloop.ErrBufferFull)
	})
}

func TestClientThatNeverReadsIsSoonNotRead(t *testing.T) {
	l := startLoop(t, nil)
	p := asServer(t, l, nil, "", echo)
	pings := slices.Repeat(p.frame(fin|opPing, prose(125)), 1000)
	for sent := 0; ; sent += len(pings) {
		must(t, p.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		if _, err := p.Write(pings); err != nil {
			wantIs(t, err, os.ErrDeadlineExceeded)
			break
		} else if sent > 256<<20 {
			t.Fatal("the server never stops reading")
		}
	}
	l.do(func() {
		if n := p.conn.Buffered(); n > 1<<20 {
			t.Errorf("the backlog is %d bytes", n)
		}
	})
}

func TestPanicAbortsOneConnection(t *testing.T) {
	panics := make(chan *evloop.PanicError, 2)
	l := startLoop(t, &evloop.Options{OnPanic: func(err *evloop.PanicError) { panics <- err }})
	p := asServer(t, l, nil, "", func(c *evws.Conn) { c.OnMessage(func(evws.Kind, []byte) { panic("in OnMessage") }) })
	p.send(fin|opText, "x")
	wantIs(t, await(t, p.closed), await(t, panics))
	p = asClient(t, l, nil, "", func(*evws.Conn) { panic("in done") })
	_ = wantCode(t, await(t, p.closed), evws.StatusAbnormal)
	asServer(t, l, nil, "", echo).closeNormally()
}

func TestShutdownSendsGoingAway(t *testing.T) {
	l := startLoop(t, nil)
	messages := make(chan string, 2)
	first := asServer(t, l, nil, "", func(c *evws.Conn) { collect(c, messages) })
	all := []*pair{first, asClient(t, l, nil, "", echo), asServer(t, l, nil, "", (*evws.Conn).Pause)}
	l.Shutdown(patience)
	for _, p := range all {
		p.wantClose(1001)
	}
	first.send(fin|opText, "was on its way")
	for _, open := range []role{asServer, asClient} {
		late := open(t, l, nil, "", func(c *evws.Conn) { _ = c.Send(evws.Text, []byte("hello")) })
		late.want(fin|opText, "hello")
		late.wantClose(1001)
		all = append(all, late)
	}
	for _, p := range all {
		p.send(fin|opClose, status(1001, ""))
		p.wantEnd()
		_ = wantCode(t, await(t, p.closed), evws.StatusGoingAway)
	}
	must(t, await(t, l.ended))
	wantMessages(t, messages, "was on its way")
}

func TestLoopEndsWithItsLastConnection(t *testing.T) {
	server := startLoop(t, nil)
	address := serveStd(t, listen(t), echoHandler(server.Loop, nil))
	l, err := evloop.New(nil)
	must(t, err)
	var got []string
	evws.Dial(context.Background(), l, "ws://"+address, nil, func(c *evws.Conn, err error) {
		must(t, err)
		c.OnMessage(func(kind evws.Kind, p []byte) {
			got = append(got, kind.String(), string(p))
			must(t, c.Close(1000, ""))
		})
		c.OnClose(func(err error) { must(t, err) })
		must(t, c.Send(evws.Binary, []byte("x")))
	})
	evws.Dial(context.Background(), l, "ws://"+address, nil, nil)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	must(t, l.Run(ctx))
	must(t, l.Close())
	if !slices.Equal(got, []string{"binary", "x"}) {
		t.Errorf("got %q", got)
	}
}

func TestUnfinishedMessagesHaveALimitInSum(t *testing.T) {
	l := startLoop(t, nil)
	l.do(func() { evws.SetMaxHeld(l.Loop, 1<<20) })
	begin := func(n int) *pair {
		p := asServer(t, l, &evws.Options{MaxMessage: 256 << 10}, "", echo)
		p.send(opText, prose(n))
		p.send(fin|opPing, "")
		p.want(fin|opPong, "")
		return p
	}
	others := []*pair{begin(200 << 10), begin(200 << 10)}
	largest := begin(250 << 10)
	others = append(others, begin(200<<10), begin(1))
	largest.wantRefusal(evws.StatusTryAgainLater)
	for _, p := range others {
		p.closeNormally()
	}
	l.do(func() {
		if n := evws.Held(l.Loop); n != 0 {
			t.Errorf("%d bytes are still held", n)
		}
	})
}

func TestUseFromAnotherGoroutinePanics(t *testing.T) {
	testos.SkipIf(t, !goid.Fast, "goroutines are slow to tell apart here")
	p := asServer(t, startLoop(t, nil), nil, "", echo)
	defer p.closeNormally()
	defer func() {
		if text, _ := recover().(string); !strings.Contains(text, "Conn was used from another goroutine") {
			t.Errorf("the panic is %q", text)
		}
	}()
	_ = p.conn.Send(evws.Text, nil)
}
