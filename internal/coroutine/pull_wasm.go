package coroutine

import (
	"iter"
	"runtime"
)

// pull is iter.Pull on channels, for a sequence that does not panic. WebAssembly has one
// thread, whose locking all goroutines share, so none would be safe to switch from.
func pull(seq iter.Seq[struct{}]) (next func() (struct{}, bool), stop func()) {
	resume, paused := make(chan bool), make(chan struct{})
	var ended, returned bool
	go func() {
		defer func() {
			ended = true
			close(paused)
		}()
		if <-resume {
			seq(func(struct{}) bool {
				paused <- struct{}{}
				return <-resume
			})
		}
		returned = true
	}()
	switchTo := func(wanted bool) {
		if ended {
			return
		}
		resume <- wanted
		<-paused
		if ended && !returned {
			runtime.Goexit()
		}
	}
	next = func() (struct{}, bool) {
		switchTo(true)
		return struct{}{}, !ended
	}
	return next, func() { switchTo(false) }
}
