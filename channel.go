package evloop

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"time"

	"github.com/evloop/evloop/internal/chanwait"
	"github.com/evloop/evloop/internal/signals"
)

// This file brings the values of Go channels onto the loop: the user's, and those of package signal.

// Receiver delivers the values of a Go channel on the loop. It keeps no queue of its
// own, so the channel's capacity is the back-pressure on its senders.
//
// Waiting on a channel means taking its next value, so a receiver can hold one value
// that it has not delivered yet. That value is never lost: it is delivered after
// Resume, or else between Close and the close callback.
type Receiver[T any] struct {
	handle
	pump  pump[T]
	fn    func(T)
	onEnd func()
}

// Receive calls fn on l with each value from ch, in order, from the pending queue.
// Once ch is closed and empty, the receiver closes.
func Receive[T any](l *Loop, ch <-chan T, fn func(T)) *Receiver[T] {
	l.checkOwner("Receive")
	require(ch != nil, "Receive", "channel")
	require(fn != nil, "Receive", "callback")
	r := &Receiver[T]{handle: l.newHandle(), fn: fn}
	r.pump = newPump(&r.handle, ch, r.deliver, r.end)
	switch {
	case r.closed:
	case l.sim != nil:
		err := errSimulated("Receive")
		l.logger().Error("evloop: the receiver has closed", "error", err)
		r.finish(err)
	default:
		l.registry.add(r)
		r.Resume()
	}
	return r
}

// OnEnd sets a callback for when the channel is closed and its last value has been
// delivered. The close callback follows.
func (r *Receiver[T]) OnEnd(fn func()) {
	r.loop.checkOwner("Receiver.OnEnd")
	require(fn != nil, "OnEnd", "callback")
	r.onEnd = fn
}

// Pause holds back values and the end alike. Once it returns, nothing more is taken
// from the channel. A paused receiver does not keep the loop alive.
func (r *Receiver[T]) Pause() {
	r.loop.checkOwner("Receiver.Pause")
	r.setActive(false)
	r.pump.stopWaiting()
}

// Resume undoes Pause.
func (r *Receiver[T]) Resume() {
	r.loop.checkOwner("Receiver.Resume")
	if !r.active && !r.closed {
		r.setActive(true)
		r.pump.schedule()
	}
}

// Close stops receiving, and leaves the channel open with its values in it. If one
// was already taken, the callback still gets it. See [Handle].
func (r *Receiver[T]) Close() error { return closeNow(r) }

func (r *Receiver[T]) abort(cause error) {
	r.pump.stopWaiting()
	if r.pump.waiter.Holding() {
		r.pump.schedule()
	}
	r.finish(cause)
}

func (r *Receiver[T]) deliver(v T) { r.loop.invoke(funcPC(r.fn), func() { r.fn(v) }) }

func (r *Receiver[T]) end() {
	r.finish(nil)
	if r.onEnd != nil {
		r.loop.call(r.onEnd)
	}
}

func (r *Receiver[T]) site() site { return site{"receiver", funcPC(r.fn)} }

// signalBacklog is how many deliveries of one signal can wait for the loop. More
// merge with those, as they may in the kernel.
const signalBacklog = 64

// Signal delivers operating system signals on the loop. It keeps the loop alive
// unless it is unreferenced.
type Signal struct {
	handle
	fn    func(os.Signal)
	feeds map[os.Signal]*signalFeed
}

// Each signal has a channel to itself, or a flood of one could crowd out another.
type signalFeed struct {
	pump[os.Signal]
	notified chan os.Signal
}

// Notify calls fn, from the pending queue, each time the process gets one of sigs.
// Every handle for a signal gets it, on every loop, and so do the program's own
// [signal.Notify] channels. Deliveries of one signal may merge, and different signals
// come in no fixed order.
//
// It fails with [syscall.EINVAL] for no signals, and for one that a Go program cannot
// catch, such as SIGKILL, SIGSTOP and SIGPROF, and on macOS SIGPIPE. Windows has only
// [os.Interrupt] and SIGTERM, and WebAssembly none.
func (l *Loop) Notify(fn func(os.Signal), sigs ...os.Signal) (*Signal, error) {
	l.checkOwner("Loop.Notify")
	require(fn != nil, "Notify", "callback")
	if l.sim != nil {
		return nil, errSimulated("Notify")
	}
	if !l.isOpen() {
		return nil, ErrClosed
	}
	if err := signals.Check(sigs); err != nil {
		return nil, fmt.Errorf("evloop: Notify: %w", err)
	}
	s := &Signal{handle: l.newHandle(), fn: fn, feeds: make(map[os.Signal]*signalFeed)}
	l.registry.add(s)
	s.setActive(true)
	for _, sig := range sigs {
		if s.feeds[sig] == nil {
			ch := make(chan os.Signal, signalBacklog)
			s.feeds[sig] = &signalFeed{newPump(&s.handle, ch, s.deliver, nil), ch} // ch is never closed
			signal.Notify(ch, sig)
			s.feeds[sig].startWaiting()
		}
	}
	return s, nil
}

// Close stops the handle and discards the deliveries that are still waiting. A signal
// that nobody else listens for goes back to Go's default action. See [Handle].
func (s *Signal) Close() error { return closeNow(s) }

func (s *Signal) abort(cause error) {
	for _, feed := range s.feeds {
		signal.Stop(feed.notified)
		feed.discard()
	}
	s.finish(cause)
}

func (s *Signal) deliver(sig os.Signal) { s.loop.invoke(funcPC(s.fn), func() { s.fn(sig) }) }

func (s *Signal) site() site { return site{"signal", funcPC(s.fn)} }

// pumpBatch is how many values one turn in the pending queue delivers, so that a
// channel that never empties leaves room for timers and I/O.
const pumpBatch = 32

// A pump moves values from a channel to the loop while its owner is active. The loop
// itself receives for as long as that does not block. Only an empty channel gets a
// goroutine, the waiter, which takes one value and ends.
type pump[T any] struct {
	owner   *handle
	ch      <-chan T
	deliver func(T)
	end     func()

	waiter chanwait.Waiter[T]
	wake   func() // for the waiter to call
	due    bool   // in the pending queue, or the waiter is going to put it there

	nextYield instant // see yieldToSender
}

func newPump[T any](owner *handle, ch <-chan T, deliver func(T), end func()) pump[T] {
	return pump[T]{owner: owner, ch: ch, deliver: deliver, end: end, waiter: chanwait.New(ch)}
}

func (p *pump[T]) setDue(due bool) {
	p.due = due
	if due {
		p.owner.owed++
	} else {
		p.owner.owed--
	}
}

// schedule gives the pump a turn in the pending queue.
func (p *pump[T]) schedule() {
	if !p.due {
		p.setDue(true)
		p.owner.loop.enqueue(p)
	}
}

// startWaiting gives the pump a turn once the channel is ready.
func (p *pump[T]) startWaiting() {
	if p.due {
		return
	}
	p.setDue(true)
	if p.wake == nil {
		p.wake = func() { p.owner.loop.enqueue(p) }
	}
	p.waiter.Start(p.wake)
}

// stopWaiting returns once the waiter can take nothing more.
func (p *pump[T]) stopWaiting() {
	calledOff := p.waiter.Stop()
	if calledOff {
		p.setDue(false)
	}
}

// discard is stopWaiting for an owner that does not want the value that may be held.
func (p *pump[T]) discard() {
	p.stopWaiting()
	p.waiter.Take()
}

func (p *pump[T]) run(*Loop) {
	p.waiter.Stop() // if it gave this turn, to get its value
	p.setDue(false)
	owner, empty := p.owner, false
	defer func() { // also if a callback panics
		switch {
		case !owner.active:
		case empty || owner.unref: // a turn in the queue would keep the loop alive
			p.startWaiting()
		default:
			p.schedule()
		}
	}()
	if p.waiter.Holding() && (owner.active || owner.closed) {
		p.deliver(p.waiter.Take())
	}
	for i, took := 0, false; i < pumpBatch && owner.active && !empty; i++ {
		select {
		case v, ok := <-p.ch:
			took = true
			if ok {
				p.deliver(v)
			} else {
				p.end()
			}
		default:
			empty = !took || !p.yieldToSender()
			took = false
		}
	}
}

// yieldToSender reports whether it let other goroutines run. Taking a value from a
// channel with next to no buffer unblocks a sender that may have more, and a yield
// costs a fraction of a waiter and a wake-up. But it can lose the loop a whole time
// slice to a busy goroutine, so a slow one is not repeated for several times as long.
func (p *pump[T]) yieldToSender() bool {
	const smallBuffer, slow, restFactor = 8, 50 * time.Microsecond, 4
	if cap(p.ch) > smallBuffer {
		return false
	}
	clock := &p.owner.loop.clock
	before := clock.real()
	if before < p.nextYield {
		return false
	}
	runtime.Gosched()
	if took := time.Duration(clock.real() - before); took > slow {
		p.nextYield = before.add(restFactor * took)
	}
	return true
}
