package evsim

import (
	"cmp"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/eventq"
	"github.com/evloop/evloop/internal/goid"
	"github.com/evloop/evloop/internal/inspect"
	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/seam"
	"github.com/evloop/evloop/internal/simnet"
)

// A host is a machine, on which one process at a time runs.
type host struct {
	sim     *Sim
	node    *simnet.Node
	start   func(*evloop.Loop) error
	process *process // nil while it is down
}

func (h *host) boot() {
	s := h.sim
	p := &process{Node: h.node, sim: s, host: h, deadline: seam.Never}
	opts := *s.opts.Loop
	opts.Logger = cmp.Or(opts.Logger, slog.Default()).With("host", h.node.Name())
	newLoop := seam.NewLoop.(func(*evloop.Options, seam.Host, *seam.World) (*evloop.Loop, seam.Loop, error))
	l, loop, err := newLoop(&opts, p, &s.world)
	if err != nil {
		h.report(err)
		return
	}
	p.loop, p.start = loop, func() error { return h.start(l) }
	p.alarm.Handler, p.watching.Value = eventq.Func(p.ring), p
	h.process = p
	p.WakeInTurn()
}

func (h *host) crash() {
	if p := h.process; p != nil {
		p.halt("crashes")
	}
}

func (h *host) report(err error) {
	s := h.sim
	s.fail(&Error{Seed: s.seed, Host: h.node.Name(), Time: s.Elapsed(), Err: err})
}

// A process is one life of a host, with one loop. It implements [seam.Host].
type process struct {
	*simnet.Node
	sim   *Sim
	host  *host
	loop  seam.Loop
	start func() error // until its first turn

	busy bool // its turn, or one of its jobs, is in progress
	over bool // it has crashed or exited

	queued    bool // for a turn
	nextReady *process
	woken     atomic.Bool

	alarm    eventq.Event
	deadline time.Duration // of the alarm
	watching queue.Node[*process]

	jobs    queue.List[*job] // not yet reported, oldest first
	lastJob time.Duration    // when the newest begins
	stuck   <-chan struct{}  // closes when work that Run gave up on returns
}

func (p *process) Wake() {
	already := p.woken.Swap(true)
	if already {
		return
	}
	s := p.sim
	s.mu.Lock()
	defer s.mu.Unlock()
	s.woken = append(s.woken, p)
	s.anyWoken.Store(true)
}

func (p *process) WakeInTurn() {
	if !p.queued {
		p.sim.ready.push(p)
	}
}

func (p *process) InTurn() bool {
	s := p.sim
	if runner := s.world.Runner.Load(); runner == 0 || runner == goid.Current() || s.inJob.Load() {
		return true
	}
	current := s.current.Load()
	return current != nil && current.loop.HasCaller() || inspect.InUntaggedCoroutine()
}

// turn runs the loop until it would sleep.
func (p *process) turn() {
	if p.over {
		return
	}
	start := p.start
	if start != nil {
		p.start = nil
		p.trace("starts")
	}
	p.enter()
	outcome := p.loop.Turn(start)
	p.leave()
	switch {
	case outcome.Err != nil:
		p.fail(outcome.Err)
	case p.over:
	case outcome.Stopped:
		if outcome.CutOff {
			p.trace("runs out of grace")
		}
		p.exit(false)
	default:
		p.setAlarm(outcome.Deadline)
		p.sim.contexts.set(p, outcome.Watching)
	}
}

// enter comes before the process's own code runs.
func (p *process) enter() {
	p.busy = true
	p.sim.current.Store(p)
}

// leave follows that code, which may have crashed its own host.
func (p *process) leave() {
	p.busy = false
	if p.over {
		p.release()
	}
}

func (p *process) setAlarm(deadline time.Duration) {
	if deadline == p.deadline {
		return
	}
	p.deadline = deadline
	if deadline == seam.Never {
		p.sim.timers.Cancel(&p.alarm)
	} else {
		p.sim.timers.Schedule(&p.alarm, deadline)
	}
}

func (p *process) ring() {
	p.deadline = seam.Never
	p.trace("timer")
	p.WakeInTurn()
}

// exit closes the loop.
func (p *process) exit(quiet bool) {
	p.enter()
	err := p.loop.Close(quiet)
	p.leave()
	if err != nil {
		p.host.report(err)
	}
	if !p.over {
		p.end("exits")
	}
}

func (p *process) fail(err error) {
	p.host.report(err)
	p.halt("fails")
}

// halt ends the process with no further callback.
func (p *process) halt(why string) {
	if p.over {
		return
	}
	p.loop.Halt()
	p.end(why)
	if !p.busy {
		p.release()
	}
}

// end takes the process out of the simulation.
func (p *process) end(why string) {
	p.trace(why)
	p.over, p.host.process = true, nil
	p.Reset()
	p.setAlarm(seam.Never)
	p.sim.contexts.set(p, false)
	p.dropJobs()
}

// release frees what a halted process holds, or leaves that to bury.
func (p *process) release() {
	remains := p.stuck != nil || p.loop.Release()
	if remains {
		p.sim.crashed = append(p.sim.crashed, p)
	}
}

// bury ends the goroutines that release left.
func (p *process) bury() {
	if p.stuck != nil {
		returned := p.sim.await(p.stuck, min(p.sim.opts.JobTimeout, time.Second))
		if !returned {
			p.host.report(errors.New("a job's work is still stuck, and keeps its goroutine"))
			return
		}
		p.loop.Release()
	}
	p.sim.current.Store(p)
	p.loop.Unwind()
}

func (p *process) trace(event string) {
	if p.sim.opts.Trace != nil {
		p.sim.trace(p.Name(), "%s", event)
	}
}

// processQueue is the processes that are owed a turn, in the order they asked.
type processQueue struct{ head, tail *process }

func (q *processQueue) empty() bool { return q.head == nil }

func (q *processQueue) push(p *process) {
	if q.empty() {
		q.head = p
	} else {
		q.tail.nextReady = p
	}
	q.tail, p.queued = p, true
}

// pop returns nil if the queue is empty.
func (q *processQueue) pop() *process {
	p := q.head
	if p != nil {
		q.head, p.nextReady, p.queued = p.nextReady, nil, false
	}
	return p
}

// A contextPoll finds the contexts that the test, or one host, has cancelled for another.
// Package context would tell of that only from a goroutine, at no fixed point.
type contextPoll struct {
	processes queue.List[*process] // that depend on a context which is not of their loop's making
	credit    int
}

// pollsPerAdvance keeps the cost of an event from growing with the number of such hosts.
const pollsPerAdvance = 8

func (c *contextPoll) set(p *process, watching bool) {
	switch {
	case watching == c.processes.Has(&p.watching):
	case watching:
		c.processes.PushBack(&p.watching)
	default:
		c.processes.Remove(&p.watching)
	}
}

// poll comes before each advance of the clock, of which last is a Run's last.
func (c *contextPoll) poll(last bool) {
	c.credit += pollsPerAdvance
	if last || c.credit >= c.processes.Len() {
		c.pollAll()
	}
}

func (c *contextPoll) pollAll() {
	c.credit = 0
	for node := c.processes.Front(); node != nil; node = node.Next() {
		node.Value.loop.NoticeCancellations()
	}
}
