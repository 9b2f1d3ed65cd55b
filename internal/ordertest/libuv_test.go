package ordertest

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// TestOrderMatchesLibuv covers the phases, the handle lifecycle and the run modes.
func TestOrderMatchesLibuv(t *testing.T) {
	compare(t, peer{name: "libuv", recorded: 500, generate: libuvProgram, interpret: interpretLibuv, build: buildLibuv})
}

// A program for libuv keeps its handles in numbered slots. testdata/libuv.c has the same constants.
const (
	slots     = 8     // how many an op can name at random
	guardSlot = slots // one more, for the timer that keeps poll from sleeping for ever
	self      = -1    // as a target: the slot whose callback is running
)

// libuvProgram generates a program of these ops:
//
//	timer, interval, idle, prepare, check, watch   fill an empty slot with a started handle
//	start, stop, ref, unref                        act on the handle in a slot; start resets a timer to ms
//	close, drop                                    close it, with and without a callback, and empty the slot
//	write, read                                    put a byte in the watched pipe; take one out
//	halt                                           stop the loop
func libuvProgram(seed uint64) program {
	d := newDice(seed)
	kinds := append(d.bag("timer", "interval", "idle", "prepare", "check", "watch"), "timer")
	names := slices.Concat(kinds, d.bag("start", "start", "stop", "stop", "ref", "unref", "close", "drop", "write", "read"))
	if d.oneIn(2) {
		names = append(names, "halt")
	}
	used := 2 + d.IntN(slots-1)
	longest := pick(d, 1, 3, 3, 9) // short delays make ties

	p := make(program, 30+d.IntN(40))
	for i := range p {
		p[i].mode = pick(d, runDefault, runOnce, runOnce, runNoWait)
		count, from := d.IntN(4), names
		if i == 0 {
			count, from = used, kinds
		}
		for range count {
			o := op{pick(d, from...), d.IntN(used), d.IntN(longest + 1)}
			if d.oneIn(5) {
				o.target = self
			}
			p[i].ops = append(p[i].ops, o)
		}
	}
	// These keep a loop alive without ever waking it. Programs without them may have no timer at all.
	if slices.ContainsFunc(kinds, func(k string) bool { return k == "prepare" || k == "check" || k == "watch" }) {
		p[0].ops = append(p[0].ops, op{"interval", guardSlot, 50}, op{"unref", guardSlot, 0})
	}
	return p
}

// libuvMachine does on evloop what testdata/libuv.c does on libuv.
type libuvMachine struct {
	*machine
	handles [slots + 1]evloop.Handle
	pipe    [2]*os.File // nil where nothing can watch it
	unread  int         // bytes in the pipe
	watched bool
}

func interpretLibuv(base *machine) {
	m := &libuvMachine{machine: base}
	if !testos.Portable {
		r, w, err := os.Pipe()
		m.must(err)
		defer r.Close()
		defer w.Close()
		m.pipe = [2]*os.File{r, w}
	}
	defer m.close() // the watcher must go before its descriptor

	for len(m.program) > 0 && !m.stuck.Load() {
		mode := m.callback("main", 0)
		m.logf("run %d", mode)
		m.run(mode)
	}
	m.callback("exit", 0)
}

// callback traces the state of the loop and performs the next step, whose mode it returns. When no step is left it
// stops the loop.
func (m *libuvMachine) callback(what string, slot int) (mode int) {
	states := make([]byte, len(m.handles))
	for i, h := range m.handles {
		states[i] = '-'
		if h != nil {
			states[i] = bit(h.Active())
		}
	}
	m.logf("%s%d %s alive=%c %s", what, slot, m.clock(), bit(m.loop.Alive()), states)

	s, ok := m.program.next()
	if !ok {
		m.loop.Stop()
	}
	for _, o := range s.ops {
		if o.target == self {
			o.target = slot % slots // never the guard
		}
		m.perform(o)
	}
	return s.mode
}

func (m *libuvMachine) perform(o op) {
	switch o.name {
	case "halt":
		m.loop.Stop()
	case "write":
		m.unread++
		m.moveByte(m.pipe[1].Write)
	case "read":
		m.logf("read %c", bit(m.unread > 0))
		if m.unread > 0 {
			m.unread--
			m.moveByte(m.pipe[0].Read)
		}
	case "timer", "interval", "idle", "prepare", "check", "watch":
		if m.handles[o.target] == nil {
			m.handles[o.target] = m.create(o)
		}
	default:
		if h := m.handles[o.target]; h != nil {
			m.change(h, o)
		}
	}
}

func (m *libuvMachine) moveByte(move func([]byte) (int, error)) {
	if !testos.Portable {
		_, err := move([]byte{0})
		m.must(err)
	}
}

func (m *libuvMachine) create(o op) evloop.Handle {
	fn := func() { m.callback(o.name, o.target) }
	switch o.name {
	case "timer":
		return m.loop.AfterFunc(o.delay(), fn)
	case "interval":
		return m.loop.Every(o.delay(), fn)
	case "idle":
		return m.loop.NewIdle(fn)
	case "prepare":
		return m.loop.NewPrepare(fn)
	case "check":
		return m.loop.NewCheck(fn)
	}
	if m.watched {
		return nil
	}
	w, err := m.loop.Watch(int(m.pipe[0].Fd()), evloop.Readable, func(evloop.Events) { fn() })
	m.must(err)
	m.watched = true
	return w
}

func (m *libuvMachine) change(h evloop.Handle, o op) {
	switch o.name {
	case "start":
		m.start(h, o.delay())
	case "stop":
		m.stop(h)
	case "ref":
		h.Ref()
	case "unref":
		h.Unref()
	case "close":
		h.OnClose(func(err error) {
			m.must(err)
			m.callback("closed", o.target)
		})
		fallthrough
	case "drop":
		m.must(h.Close())
		m.handles[o.target] = nil
		if _, ok := h.(*evloop.Watcher); ok {
			m.watched = false
		}
	default:
		m.must(fmt.Errorf("unknown op %q", o.name))
	}
}

func (m *libuvMachine) start(h evloop.Handle, d time.Duration) {
	switch h := h.(type) {
	case *evloop.Timer:
		m.logf("reset %c", bit(h.Reset(d)))
	case *evloop.Hook:
		h.Start()
	case *evloop.Watcher:
		m.must(h.SetEvents(evloop.Readable))
	}
}

func (m *libuvMachine) stop(h evloop.Handle) {
	switch h := h.(type) {
	case *evloop.Timer:
		m.logf("stop %c", bit(h.Stop()))
	case *evloop.Hook:
		h.Stop()
	case *evloop.Watcher:
		m.must(h.SetEvents(0))
	}
}

func bit(b bool) byte {
	if b {
		return '1'
	}
	return '0'
}
