package evws

import (
	"cmp"
	crand "crypto/rand"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws/internal/deflate"
	"github.com/evloop/evloop/evws/internal/frame"
)

// hub is what all the connections of a loop share.
type hub struct {
	loop  *evloop.Loop
	start time.Time

	groups         map[settings]*group
	groupsMade     uint64
	awaitsShutdown bool

	scratch    []byte // for a frame on its way to a stream
	buffers    frame.Buffers
	maxHeld    int // limits the buffers of unfinished messages, unless MaxMessage needs more
	compressor deflate.Compressor
	inflater   deflate.Inflater
	keys       *rand.ChaCha8 // nil until a client sends
}

func hubOf(l *evloop.Loop) *hub {
	h := evloop.Local[hub](l)
	if h.loop == nil {
		h.loop, h.start, h.groups = l, l.Now(), make(map[settings]*group)
		h.maxHeld = 1 << 30
	}
	return h
}

// now is the loop's clock in a third of the space.
func (h *hub) now() time.Duration { return h.loop.Now().Sub(h.start) }

// join puts c in the group that has the settings.
func (h *hub) join(c *Conn, set settings) {
	g := h.groups[set]
	if g == nil {
		h.groupsMade++
		g = newGroup(h, set, h.groupsMade)
		h.groups[set] = g
	}
	g.add(c)
	// During a shutdown the function is called at once, so it also meets those who come late.
	if !h.awaitsShutdown {
		h.awaitsShutdown = true
		h.loop.OnShutdown(h.goAway)
	}
}

func (h *hub) goAway() {
	h.awaitsShutdown = false
	for _, c := range h.openConns() {
		c.goAway()
	}
}

// openConns returns the connections that are not closing, in an order that a simulation can repeat.
func (h *hub) openConns() (all []*Conn) {
	groups := slices.SortedFunc(maps.Values(h.groups), func(a, b *group) int { return cmp.Compare(a.serial, b.serial) })
	for _, g := range groups {
		all = g.appendOpen(all)
	}
	return all
}

// limitHeld follows the growth of c's unfinished message. Past the loop's limit, the
// connection that holds the most has to go.
func (h *hub) limitHeld(c *Conn) {
	if h.buffers.Lent() <= h.maxHeld || h.buffers.Lent()/4 <= c.group.maxMessage {
		return
	}
	most := slices.MaxFunc(append([]*Conn{c}, h.openConns()...), func(a, b *Conn) int { return a.reader.Held() - b.reader.Held() })
	most.fail(&CloseError{Code: StatusTryAgainLater, Reason: "too many unfinished messages", Err: evloop.ErrBufferFull})
}

// newKey returns a masking key that cannot be predicted.
func (h *hub) newKey() frame.Key {
	if h.keys == nil {
		var seed [32]byte
		crand.Read(seed[:])
		h.keys = rand.NewChaCha8(seed)
	}
	return frame.Key(h.keys.Uint64())
}
