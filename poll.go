package evloop

import (
	"fmt"
	"iter"
	"strings"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/queue"
)

// The build chooses one type called poller, in a poll_*.go file, with these methods. It
// only reports readiness; everything else is written once, here.
//
//	open() error
//	set(fd int, from, to Events) error
//		Changes a level-triggered interest at once. With no interest, fd is silent.
//	poll() ([]readiness, error)
//		Returns one event per ready descriptor, without blocking, and may stop once it
//		has pollBatch. They are valid until the next poll or wait.
//	wait(now, deadline instant) ([]readiness, error)
//		Is poll, but blocks until an event, the deadline or a wake. It may return
//		early. If the deadline is never, now is not meaningful.
//	wake()
//		Ends the wait in progress, or else the next one. Any goroutine may call
//		it, also after close.
//	close() error

// The portable back end and the kqueue model are poll_darwin.go over package standin. A
// file of that name builds nowhere else, so they get a copy.
//go:generate sh -c "{ printf '// Code generated from poll_darwin.go. DO NOT EDIT.\\n\\n'; sed -e s/kqueue/standin/g -e '1s/!portable/!(linux || darwin) || portable || (linux \\&\\& kqueuemodel)/' poll_darwin.go; } > poll_other.go"

const (
	pollBatch = 1024
	spinFor   = 30 * time.Microsecond
)

var errClosedWhileWatched = fmt.Errorf("evloop: descriptor was closed while watched: %w", syscall.EBADF)

// readiness is one event. An error or a hang-up shows as both directions.
type readiness struct {
	fd     int32
	events Events
}

// Events is a set of conditions on a descriptor.
type Events uint8

// The conditions that can be watched.
const (
	Readable Events = 1 << iota
	Writable

	allEvents = Readable | Writable
)

// String returns the names of the conditions, such as "Readable|Writable".
func (e Events) String() string {
	var names []string
	if e&Readable != 0 {
		names = append(names, "Readable")
	}
	if e&Writable != 0 {
		names = append(names, "Writable")
	}
	if names == nil {
		return "0"
	}
	return strings.Join(names, "|")
}

// A source is a handle that has claimed a descriptor.
type source interface {
	resource
	// ready is called in the poll phase with events that the source asked for.
	ready(Events)
}

// A newcomer is a source whose input is likely to have arrived with it.
type newcomer interface {
	source
	// readEarly keeps the input that has arrived, if any. It runs no callback.
	readEarly()
	// deliverEarly stands for ready(Readable), and reports whether readEarly found anything.
	deliverEarly() bool
}

// An arrival is a newcomer that waits for the next poll phase.
type arrival struct {
	newcomer
	fd int
}

// A newsItem is readiness that a goroutine has seen, and no poller can.
type newsItem interface {
	// deliver is called in the poll phase.
	deliver()
}

type descriptor struct {
	source source
	want   Events
	untold bool   // the poller has yet to hear of want
	since  uint32 // the batch that was current when fetched events last became void
}

// descriptorPage keeps the table from copying as it grows, and small when sparse.
type descriptorPage [256]descriptor

// descriptorTable maps descriptor numbers to their sources.
type descriptorTable struct {
	pages    []*descriptorPage
	claimed  int
	watching int    // descriptors with an interest
	batch    uint32 // counts the batches fetched
	arrivals queue.FIFO[arrival]
}

const pageLen = len(descriptorPage{})

func (t *descriptorTable) at(fd int) *descriptor {
	page := fd / pageLen
	for page >= len(t.pages) {
		t.pages = append(t.pages, nil)
	}
	if t.pages[page] == nil {
		t.pages[page] = new(descriptorPage)
	}
	return &t.pages[page][fd%pageLen]
}

func (t *descriptorTable) all() iter.Seq[source] {
	return func(yield func(source) bool) {
		left := t.claimed
		for _, page := range t.pages {
			for i := 0; page != nil && left > 0 && i < pageLen; i++ {
				if s := page[i].source; s != nil {
					left--
					if !yield(s) {
						return
					}
				}
			}
		}
	}
}

// claim routes fd's events to s, with no interest yet. Events already fetched for
// the number belong to an earlier owner and are dropped.
func (l *Loop) claim(fd int, s source) {
	d := l.descriptors.at(fd)
	if d.source != nil {
		// The kernel handed the number out again, so its owner closed it while watched.
		d.source.abort(errClosedWhileWatched)
	}
	*d = descriptor{source: s, since: l.descriptors.batch}
	l.descriptors.claimed++
	countHandle(s)
}

// tryBeforePolling has the next poll phase read fd, which has no interest yet, before the
// poller is told of it. A connection that ends with its first request then never needs that.
func (l *Loop) tryBeforePolling(fd int, s newcomer) {
	if d := l.descriptors.at(fd); d.want == 0 {
		d.untold = true
		l.descriptors.arrivals.Push(arrival{s, fd})
	}
}

func (l *Loop) isClaimed(fd int) bool { return l.descriptors.at(fd).source != nil }

// dropFetched voids the events that have been fetched for fd and not yet delivered.
func (l *Loop) dropFetched(fd int) { l.descriptors.at(fd).since = l.descriptors.batch }

// checkPollable returns why the poller refuses fd, which is not claimed.
func (l *Loop) checkPollable(fd int) error {
	if err := l.poller.set(fd, 0, Readable); err != nil {
		return err
	}
	return l.poller.set(fd, Readable, 0)
}

// setInterest changes which events a claimed descriptor reports.
func (l *Loop) setInterest(fd int, want Events) error {
	d := l.descriptors.at(fd)
	if want == d.want {
		return nil
	}
	if !d.untold {
		// Removal fails only if the descriptor is gone already, and its interest with it.
		if err := l.poller.set(fd, d.want, want); err != nil && want != 0 {
			return err
		}
	}
	if d.want == 0 {
		l.descriptors.watching++
	} else if want == 0 {
		l.descriptors.watching--
	}
	d.want = want
	return nil
}

// unclaim must come before closing fd: epoll keeps reporting a closed descriptor
// for as long as a duplicate lives, and cannot be told to stop.
func (l *Loop) unclaim(fd int) {
	if h := l.descriptors.at(fd).source.base(); !h.registered() {
		h.uncount()
	}
	_ = l.setInterest(fd, 0) // removal never fails
	*l.descriptors.at(fd) = descriptor{}
	l.descriptors.claimed--
}

// sleep waits for an event, the deadline or a wake-up, and may return early.
func (l *Loop) sleep(now, deadline instant) (ready []readiness) {
	if deadline == never && l.descriptors.watching == 0 {
		l.pending.Sleep(l.shouldSleep, l.publish())
		return nil
	}
	asleep := l.pending.BeginPoll(l.shouldSleep, l.publish())
	if !asleep {
		return nil
	}
	spins := l.clock.pins == 0 && l.bubble == nil && l.spinner.Begin()
	switch {
	case spins:
		ready = l.spin(deadline)
	case l.bubble != nil && l.descriptors.watching == 0:
		l.bubble.Sleep(time.Duration(deadline - now))
	default:
		l.descriptors.batch++
		ready, l.fault = l.poller.wait(now, deadline)
	}
	l.spinner.End(len(ready) > 0)
	l.pending.EndPoll()
	return ready
}

// wakePoller ends a sleep that is not on the mailbox's own channel, from any goroutine.
func (l *Loop) wakePoller() {
	if l.bubble != nil {
		l.bubble.Wake()
	}
	l.poller.wake()
}

// spin polls for a moment, in place of a sleep.
func (l *Loop) spin(deadline instant) (ready []readiness) {
	deadline = min(deadline, l.clock.real().add(spinFor))
	for len(ready) == 0 && l.shouldSleep() && l.clock.real() < deadline {
		ready = l.fetch()
	}
	return ready
}

// yieldSoon is for work just handed to a goroutine, which may have no processor but the loop's.
func (l *Loop) yieldSoon() { l.yielder.Hurry() }

// fetch returns the events that are ready, without blocking.
func (l *Loop) fetch() []readiness {
	l.descriptors.batch++
	ready, err := l.poller.poll()
	if err != nil {
		l.fault = err
	}
	return ready
}

// dispatchWithArrivals is dispatch for what is ready now. The order is the poller's: every
// descriptor is looked at before any callback runs, and the newest have their turn last.
func (l *Loop) dispatchWithArrivals() (delivered bool) {
	t := &l.descriptors
	ready, count := l.fetch(), t.arrivals.Len()
	for a := range t.arrivals.All() {
		a.readEarly()
	}
	l.spinner.End(false) // a new client is no sign that another event is on its way
	delivered = l.dispatch(ready)
	for range count {
		hadInput := l.deliverArrival(t.arrivals.Pop())
		if hadInput {
			delivered = true
			l.counts.events++
		}
	}
	return delivered
}

func (l *Loop) deliverArrival(a arrival) (hadInput bool) {
	defer l.tellPoller(a) // also when a callback's panic leaves the run
	return a.deliverEarly()
}

func (l *Loop) tellPoller(a arrival) {
	d := l.descriptors.at(a.fd)
	if d.source != a.newcomer {
		return
	}
	d.untold = false
	if d.want == 0 {
		return
	}
	if err := l.poller.set(a.fd, 0, d.want); err != nil {
		a.abort(err)
	}
}

// dispatch delivers a batch and reports whether any event found its source. After a
// full batch it fetches more, until every descriptor can have had a turn.
func (l *Loop) dispatch(ready []readiness) (delivered bool) {
	t := &l.descriptors
	for left := t.watching; len(ready) > 0; ready = l.fetch() {
		for _, r := range ready {
			// An earlier callback may have dropped the interest or reused the number.
			d := t.at(int(r.fd))
			if events := r.events & d.want; events != 0 && d.since != t.batch {
				delivered = true
				l.counts.events++
				d.source.ready(events)
			}
		}
		// A full batch may have held one entry of the poller's own.
		left -= len(ready)
		if left <= 0 || len(ready) < pollBatch-1 {
			break
		}
	}
	if delivered {
		l.yielder.Turn() // a wait that always finds an event never sleeps
	}
	return delivered
}
