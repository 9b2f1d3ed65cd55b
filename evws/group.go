package evws

import (
	"math"
	"slices"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws/internal/deflate"
	"github.com/evloop/evloop/evws/internal/frame"
)

// group is a loop's open connections that have the same settings. They share one copy of
// those, and one timer: with the same interval, a queue keeps them in order.
type group struct {
	settings
	hub    *hub
	serial uint64
	rules  frame.Rules

	batches []batch       // in the order they are due
	timer   *evloop.Timer // nil without pings
	open    int
	closed  int // since the last purge
}

// A batch is a list of connections that are checked together. One that closes stays in it
// until the next check or purge, so a connection needs one link, and no time of its own.
type batch struct {
	first, last *Conn
	checkedAt   time.Duration
}

// settings is what the options and the handshake fixed for a connection.
type settings struct {
	client      bool
	subprotocol string
	compression deflate.Terms

	maxMessage, maxBacklog     int
	pingInterval, closeTimeout time.Duration
}

// sweepsPerInterval limits how often the timer wakes the loop, and so the number of batches.
const sweepsPerInterval = 32

func newGroup(h *hub, set settings, serial uint64) *group {
	g := &group{settings: set, hub: h, serial: serial}
	g.rules = frame.Rules{Masked: !set.client, Compression: set.compression.Enabled(), MaxMessage: set.maxMessage, Buffers: &h.buffers}
	if set.pingInterval > 0 {
		g.timer = h.loop.AfterFunc(set.pingInterval, g.sweep)
		g.timer.Unref()
	}
	return g
}

// add may bring c's first check a little forward, which at worst sends an early ping.
func (g *group) add(c *Conn) {
	c.group = g
	g.open++
	slack := time.Duration(math.MaxInt64)
	if g.timer != nil {
		slack = g.pingInterval / sweepsPerInterval
	}
	g.enqueue(c, g.hub.now(), slack)
}

// enqueue puts c in the last batch, or in a new one if that is older than slack.
func (g *group) enqueue(c *Conn, now, slack time.Duration) {
	if len(g.batches) == 0 || now-g.batches[len(g.batches)-1].checkedAt > slack {
		g.batches = append(g.batches, batch{checkedAt: now})
	}
	g.batches[len(g.batches)-1].push(c)
}

// noteClosed is called when one of the connections is no longer open.
func (g *group) noteClosed() {
	g.open--
	g.closed++
	if g.closed > g.open {
		g.purge()
	}
	if g.open > 0 {
		return
	}
	delete(g.hub.groups, g.settings)
	if g.timer != nil {
		g.timer.Stop()
	}
}

func (g *group) purge() {
	g.closed = 0
	for i, old := range g.batches {
		g.batches[i] = batch{checkedAt: old.checkedAt}
		old.drain(g.batches[i].push)
	}
}

// sweep checks the connections that are due.
func (g *group) sweep() {
	now := g.hub.now()
	for g.open > 0 && now-g.batches[0].checkedAt >= g.pingInterval {
		due := g.batches[0]
		g.batches = slices.Delete(g.batches, 0, 1)
		// After a stall of the loop, the answer may be waiting unread.
		late := now-due.checkedAt-g.pingInterval > max(g.pingInterval/2, 10*time.Millisecond)
		due.drain(func(c *Conn) {
			g.enqueue(c, now, 0)
			c.checkPeer(late)
		})
	}
	if g.open > 0 {
		g.timer.Reset(max(g.pingInterval-(now-g.batches[0].checkedAt), g.pingInterval/sweepsPerInterval))
	}
}

func (g *group) appendOpen(conns []*Conn) []*Conn {
	for _, b := range g.batches {
		for c := b.first; c != nil; c = c.next {
			if c.state == stateOpen {
				conns = append(conns, c)
			}
		}
	}
	return conns
}

func (b *batch) push(c *Conn) {
	if b.last == nil {
		b.first = c
	} else {
		b.last.next = c
	}
	b.last = c
}

// drain unlinks the connections, and gives fn those that are open.
func (b *batch) drain(fn func(*Conn)) {
	for b.first != nil {
		c := b.first
		b.first, c.next = c.next, nil
		if c.state == stateOpen {
			fn(c)
		}
	}
}
