package evws

import (
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws/internal/deflate"
	"github.com/evloop/evloop/evws/internal/frame"
)

// group is a loop's open connections that have the same settings. They share one copy of
// those, and one timer: with the same interval, a queue keeps them in the order they are due.
type group struct {
	settings
	hub    *hub
	serial uint64
	rules  frame.Rules

	first, last *Conn
	timer       *evloop.Timer // nil without pings
}

// settings is what the options and the handshake fixed for a connection.
type settings struct {
	client      bool
	subprotocol string
	compression deflate.Terms

	maxMessage, maxBacklog     int
	pingInterval, closeTimeout time.Duration
}

// sweepsPerInterval limits how often the timer wakes the loop.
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

func (g *group) add(c *Conn) {
	c.group, c.checkedAt = g, g.hub.now()
	g.link(c)
}

func (g *group) remove(c *Conn) {
	g.unlink(c)
	if g.first != nil {
		return
	}
	delete(g.hub.groups, g.settings)
	if g.timer != nil {
		g.timer.Stop()
	}
}

// sweep checks the connections that are due.
func (g *group) sweep() {
	now := g.hub.now()
	for g.first != nil && now-g.first.checkedAt >= g.pingInterval {
		c := g.first
		// After a stall of the loop, the answer may be waiting unread.
		late := now-c.checkedAt-g.pingInterval > max(g.pingInterval/2, 10*time.Millisecond)
		c.checkedAt = now
		g.unlink(c)
		g.link(c)
		c.checkPeer(late)
	}
	if g.first != nil {
		g.timer.Reset(max(g.pingInterval-(now-g.first.checkedAt), g.pingInterval/sweepsPerInterval))
	}
}

func (g *group) link(c *Conn) {
	if g.last == nil {
		g.first = c
	} else {
		g.last.next = c
	}
	c.prev, g.last = g.last, c
}

func (g *group) unlink(c *Conn) {
	if c.prev == nil {
		g.first = c.next
	} else {
		c.prev.next = c.next
	}
	if c.next == nil {
		g.last = c.prev
	} else {
		c.next.prev = c.prev
	}
	c.prev, c.next = nil, nil
}
