package ordertest

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// TestOrderMatchesNode covers ticks, microtasks and immediates, among themselves and beside timeouts.
func TestOrderMatchesNode(t *testing.T) {
	compare(t, peer{name: "node", recorded: 300, generate: nodeProgram, interpret: interpretNode, build: buildNode})
}

// nodeProgram generates a program of these ops:
//
//	tick, microtask, immediate, timeout            queue a callback
//	clearImmediate, refImmediate, unrefImmediate   act on an immediate: target 0 is the newest, 1 the one before...
//	clearTimeout, refTimeout, unrefTimeout         the same for timeouts
//
// Intervals and resets are left to the libuv programs, since evloop follows libuv there: Node re-arms an interval after
// its callback rather than before.
func nodeProgram(seed uint64) program {
	d := newDice(seed)
	queues := append(d.bag("tick", "microtask", "immediate", "timeout", "timeout"), "tick", "microtask", "immediate")
	// Difference: Node may still wake at the deadline of a cleared timeout, and evloop does not. Only an unreferenced
	// immediate can see that, so no program has both.
	either := pick(d, "clearTimeout", "unrefImmediate")
	names := slices.Concat(queues, d.bag("clearImmediate", "refImmediate", "refTimeout", "unrefTimeout", either, either))

	p := make(program, 20+d.IntN(40))
	for i := range p {
		count := d.IntN(5)
		if i == 0 {
			count += 3
		}
		for range count {
			// Difference: Node turns a delay of 0 into 1 ms, so delays start at 1.
			p[i].ops = append(p[i].ops, op{pick(d, names...), pick(d, 0, 0, 0, 1, 1, 2, 3, 5), 1 + d.IntN(4)})
		}
	}
	return p
}

// A task is an immediate or a timeout.
type task struct{ clear, ref, unref func() }

// nodeMachine does on evloop what testdata/node.js does on Node.
type nodeMachine struct {
	*machine
	queued               int // numbers the callbacks
	immediates, timeouts []task
	delayAt              map[time.Duration]time.Duration // by deadline
}

func interpretNode(base *machine) {
	m := &nodeMachine{machine: base, delayAt: map[time.Duration]time.Duration{}}
	defer m.close()
	m.callback("main")()
	m.run(runDefault)
	m.logf("exit %s", m.clock())
}

// callback returns a newly numbered function that traces its call and performs the next step, if there is one.
func (m *nodeMachine) callback(what string) func() {
	id := m.queued
	m.queued++
	return func() {
		m.logf("%s%d %s", what, id, m.clock())
		s, _ := m.program.next()
		for _, o := range s.ops {
			m.perform(o)
		}
	}
}

func (m *nodeMachine) perform(o op) {
	switch o.name {
	case "tick":
		m.loop.NextTick(m.callback(o.name))
	case "microtask":
		m.loop.Microtask(m.callback(o.name))
	case "immediate":
		im := m.loop.Immediate(m.callback(o.name))
		m.immediates = append(m.immediates, task{func() { im.Stop() }, im.Ref, im.Unref})
	case "timeout":
		m.timeout(o.delay())
	case "clearImmediate":
		recent(m.immediates, o.target).clear()
	case "refImmediate":
		recent(m.immediates, o.target).ref()
	case "unrefImmediate":
		recent(m.immediates, o.target).unref()
	case "clearTimeout":
		recent(m.timeouts, o.target).clear()
	case "refTimeout":
		recent(m.timeouts, o.target).ref()
	case "unrefTimeout":
		recent(m.timeouts, o.target).unref()
	default:
		m.must(fmt.Errorf("unknown op %q", o.name))
	}
}

// timeout starts a timer, unless it would tie with one of another delay; testdata/node.js says why.
func (m *nodeMachine) timeout(d time.Duration) {
	deadline := m.elapsed() + d
	if other, ok := m.delayAt[deadline]; ok && other != d {
		return
	}
	m.delayAt[deadline] = d
	t := m.loop.AfterFunc(d, m.callback("timeout"))
	m.timeouts = append(m.timeouts, task{func() { t.Stop() }, t.Ref, t.Unref})
}

// recent counts back from the newest task. Past the oldest it gives one that does nothing.
func recent(tasks []task, back int) task {
	if back >= len(tasks) {
		return task{func() {}, func() {}, func() {}}
	}
	return tasks[len(tasks)-1-back]
}
