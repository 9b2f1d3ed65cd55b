package evloop

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func TestEagerPollingIsRareUnlessItFindsEvents(t *testing.T) {
	l, err := New(nil)
	var pipe [2]int
	if err = errors.Join(err, unix.Pipe(pipe[:])); err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := errors.Join(l.Close(), unix.Close(pipe[0]), unix.Close(pipe[1])); err != nil {
			t.Error(err)
		}
	}()
	if _, err := l.Watch(pipe[0], Readable, func(Events) {}); err != nil {
		t.Fatal(err)
	}
	const sleeps = 10_000
	tries := func() (n int) {
		for range sleeps {
			if l.eagerness.due() {
				l.pollEagerly(never)
				n++
			}
		}
		return n
	}

	if n := tries(); n != 0 {
		t.Errorf("%d tries with no event before them", n)
	}
	l.eagerness.afterEvent = true
	if n := tries(); n == 0 || n > sleeps/100 {
		t.Errorf("%d tries in %d sleeps while none succeeded", n, sleeps)
	}
	if _, err := unix.Write(pipe[1], []byte{1}); err != nil {
		t.Fatal(err)
	}
	tries() // to recover from the failures
	if n := tries(); n < sleeps/2 || n > sleeps-sleeps/(2*triesPerSleep) {
		t.Errorf("%d tries in %d sleeps while all succeeded, want most but not all", n, sleeps)
	}
}
