package evws_test

import (
	"io"
	"os"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/evloop/evloop/evws"
)

const pingInterval = 100 * time.Millisecond

var pinging = &evws.Options{PingInterval: pingInterval}

// closeAmidPings is closeNormally for a connection that is being pinged.
func (p *pair) closeAmidPings() {
	p.t.Helper()
	p.send(fin|opClose, "")
	for first, _ := p.next(); first != fin|opClose; {
		first, _ = p.next()
	}
	p.wantEnd()
	must(p.t, await(p.t, p.closed))
}

func TestPingsFindADeadPeer(t *testing.T) {
	eachRole(t, func(t *testing.T, open role) {
		l := startLoop(t, nil)
		unpinged := open(t, l, &evws.Options{PingInterval: -1}, "", echo)
		stuck := open(t, l, pinging, "", func(c *evws.Conn) { _ = c.Send(evws.Binary, make([]byte, 16<<20)) })
		// Its kernel goes on taking these, which is no sign of life.
		ticked := open(t, l, pinging, "", func(c *evws.Conn) {
			c.Loop().Every(pingInterval/10, func() { _ = c.Send(evws.Text, []byte("tick")) })
		})
		idle := open(t, l, pinging, "", echo)
		for range 3 {
			idle.want(fin|opPing, "")
			idle.send(fin|opPong, "")
		}
		idle.want(fin|opPing, "")
		for _, p := range []*pair{idle, stuck, ticked} {
			wantIs(t, wantCode(t, await(t, p.closed), evws.StatusAbnormal), os.ErrDeadlineExceeded)
		}
		unpinged.closeNormally()
	})
}

func TestPingsSpareAPausedConnection(t *testing.T) {
	l := startLoop(t, nil)
	p := asServer(t, l, pinging, "", (*evws.Conn).Pause)
	for range 4 {
		p.want(fin|opPing, "")
	}
	l.do(p.conn.Resume)
	p.closeAmidPings()
}

func TestPingsSpareAPeerWhileTheLoopStalls(t *testing.T) {
	l := startLoop(t, nil)
	p := asServer(t, l, pinging, "", echo)
	p.want(fin|opPing, "")
	stalled := make(chan bool)
	l.do(func() {
		l.Immediate(func() { // the timers come next, before any poll
			close(stalled)
			time.Sleep(3 * pingInterval)
		})
	})
	await(t, stalled)
	p.send(fin|opPong, "")
	p.want(fin|opPing, "")
	p.closeAmidPings()
}

func TestSlowReaderOfALargeMessageIsSpared(t *testing.T) {
	const size, step = 12 << 20, 128 << 10
	l := startLoop(t, nil)
	opts := &evws.Options{PingInterval: pingInterval, CloseTimeout: pingInterval}
	send := func(c *evws.Conn) { _ = c.Send(evws.Binary, make([]byte, size)) }
	pinged := asServer(t, l, opts, "", send)
	closing := asServer(t, l, opts, "", func(c *evws.Conn) {
		send(c)
		_ = c.Close(1000, "")
	})
	for _, p := range []*pair{pinged, closing} {
		p.take(10)
	}
	for range size / step { // for ten intervals
		time.Sleep(pingInterval / 10)
		for _, p := range []*pair{pinged, closing} {
			_, err := io.CopyN(io.Discard, p.in, step)
			must(t, err)
		}
	}
	pinged.closeAmidPings()
	closing.closeAmidPings()
}

func TestClosedConnectionsAreNotKeptAmongOpenOnes(t *testing.T) {
	l, unpinged := startLoop(t, nil), &evws.Options{PingInterval: -1}
	before := asServer(t, l, unpinged, "", echo)
	var first weak.Pointer[evws.Conn]
	for i := range 3 {
		p := asServer(t, l, unpinged, "", echo)
		if i == 0 {
			first = weak.Make(p.conn)
		}
		p.closeNormally()
		p.conn = nil
	}
	after := asServer(t, l, unpinged, "", echo)
	for deadline := time.Now().Add(patience); first.Value() != nil; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("a closed connection is still in memory")
		}
	}
	l.Shutdown(patience)
	for _, p := range []*pair{before, after} {
		p.want(fin|opClose, status(evws.StatusGoingAway, "shutting down"))
		p.send(fin|opClose, "")
	}
}
