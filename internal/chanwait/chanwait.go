// Package chanwait waits on a Go channel for an owner that must not block, in a way that
// can be called off without losing a value.
package chanwait

// A Waiter takes one value from a channel, on a goroutine that then ends. Waiting means
// taking, so it holds that value until its owner asks. Only the owner calls its methods.
type Waiter[T any] struct {
	ch      <-chan T
	recall  chan struct{} // unbuffered: a send succeeds only if the goroutine took nothing
	arrived chan receipt[T]
	waiting bool // the goroutine has neither been recalled nor heard from
	held    receipt[T]
}

// A receipt is the result of a receive. The end needs no keeping: it can be received again.
type receipt[T any] struct {
	value T
	ok    bool
}

// New returns a waiter that is not waiting.
func New[T any](ch <-chan T) Waiter[T] {
	return Waiter[T]{ch: ch, recall: make(chan struct{}), arrived: make(chan receipt[T], 1)}
}

// Start waits for a value or the channel's end, and then calls ready, which must not
// block. The waiter must not be waiting, or holding a value.
func (w *Waiter[T]) Start(ready func()) {
	w.waiting = true
	go func() {
		select {
		case <-w.recall:
		case v, ok := <-w.ch:
			ready() // first, so that it has returned when Stop does
			w.arrived <- receipt[T]{v, ok}
		}
	}()
}

// Stop returns once nothing more can be taken from the channel. It reports whether it
// called off a wait, whose ready is then never called.
func (w *Waiter[T]) Stop() (calledOff bool) {
	if !w.waiting {
		return false
	}
	w.waiting = false
	select {
	case w.recall <- struct{}{}:
		return true
	case w.held = <-w.arrived:
		return false
	}
}

// Holding reports whether a waiter that has been stopped has a value.
func (w *Waiter[T]) Holding() bool { return w.held.ok }

// Take gives up the value that a stopped waiter holds.
func (w *Waiter[T]) Take() T {
	v := w.held.value
	w.held = receipt[T]{}
	return v
}
