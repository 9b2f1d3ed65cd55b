package evloop

import (
	"fmt"
	"os"
	"os/signal"

	"github.com/evloop/evloop/internal/signals"
)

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
