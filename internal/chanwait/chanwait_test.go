package chanwait

import (
	"runtime"
	"testing"
)

func TestAValueIsEitherHeldOrStillInTheChannel(t *testing.T) {
	ch := make(chan int, 1)
	w := New(ch)
	for i := range 1000 {
		called := false
		w.Start(func() { called = true })
		ch <- i
		if i%2 == 0 {
			runtime.Gosched()
		}
		calledOff := w.Stop()
		if called == calledOff || w.Holding() != called {
			t.Fatalf("called off: %t, ready called: %t, holding: %t", calledOff, called, w.Holding())
		}
		if w.Holding() {
			ch <- w.Take()
		}
		if got := <-ch; got != i {
			t.Fatalf("got %d, want %d", got, i)
		}
	}
}

func TestTheEndIsReportedButNotHeld(t *testing.T) {
	ch, ready := make(chan int), make(chan struct{})
	w := New(ch)
	w.Start(func() { close(ready) })
	close(ch)
	<-ready
	if w.Stop() || w.Holding() {
		t.Error("the end was missed, or taken for a value")
	}
}
