package evloop

import (
	"fmt"
	"syscall"

	"github.com/evloop/evloop/internal/sys"
)

// Watcher reports when a descriptor is ready. The descriptor stays the caller's,
// flags included; stop or close the watcher before closing it.
type Watcher struct {
	handle
	fd int
	fn func(Events)
}

// Watch calls fn in the poll phase of every tick in which fd is ready for some of
// events. An error or a hang-up shows as those events, so that the read or write
// names the cause. It fails for a regular file, a directory, a closed descriptor and
// one that this loop already watches. On the portable back end it always fails, with
// [errors.ErrUnsupported].
func (l *Loop) Watch(fd int, events Events, fn func(Events)) (*Watcher, error) {
	l.checkOwner("Watch")
	require(fn != nil, "Watch", "callback")
	if l.sim != nil {
		return nil, errSimulated("Watch")
	}
	if !l.isOpen() {
		return nil, ErrClosed
	}
	w := &Watcher{handle: l.newHandle(), fd: fd, fn: fn}
	if err := sys.CheckPollable(fd); err != nil {
		return nil, w.wrap(err)
	}
	if err := w.checkUnclaimed(); err != nil {
		return nil, w.wrap(err)
	}
	if err := w.SetEvents(events); err != nil {
		return nil, err
	}
	l.registry.add(w)
	return w, nil
}

func (w *Watcher) checkUnclaimed() error {
	if w.loop.isClaimed(w.fd) {
		return fmt.Errorf("it is already watched: %w", syscall.EEXIST)
	}
	return nil
}

// SetEvents replaces the events watched; 0 stops the watcher. Events that the loop
// has fetched but not yet delivered are dropped, and come again if they still hold.
func (w *Watcher) SetEvents(events Events) error {
	w.loop.checkOwner("Watcher.SetEvents")
	switch {
	case w.closed:
		return ErrClosed
	case events&^allEvents != 0:
		return w.wrap(fmt.Errorf("unknown events %#x: %w", uint8(events), syscall.EINVAL))
	case events == 0:
		w.stop()
		return nil
	}
	l := w.loop
	if !w.active {
		if err := w.checkUnclaimed(); err != nil {
			return w.wrap(err)
		}
		l.claim(w.fd, w)
	}
	if err := l.setInterest(w.fd, events); err != nil {
		if !w.active {
			l.unclaim(w.fd)
		}
		return w.wrap(err)
	}
	l.dropFetched(w.fd)
	w.setActive(true)
	return nil
}

// Close stops the watcher for good and leaves the descriptor open. See [Handle].
func (w *Watcher) Close() error { return closeNow(w) }

// stop gives up the number too, since the caller may now close the descriptor.
func (w *Watcher) stop() {
	if w.active {
		w.loop.unclaim(w.fd)
		w.setActive(false)
	}
}

func (w *Watcher) abort(cause error) {
	w.stop()
	w.finish(cause)
}

func (w *Watcher) ready(events Events) { w.loop.invoke(funcPC(w.fn), func() { w.fn(events) }) }

func (w *Watcher) site() site { return site{"watcher", funcPC(w.fn)} }

func (w *Watcher) wrap(err error) error {
	return fmt.Errorf("evloop: watch descriptor %d: %w", w.fd, err)
}
