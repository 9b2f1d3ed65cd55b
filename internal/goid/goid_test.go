package goid

import (
	"iter"
	"runtime"
	"testing"
)

func TestIDStaysWithAGoroutineAndDiffersFromAnothersAndACoroutines(t *testing.T) {
	mine, ids := Current(), make(chan ID)
	go func() { ids <- Current() }()
	next, stop := iter.Pull(func(yield func(ID) bool) { yield(Current()) })
	defer stop()
	coroutine, _ := next()
	other := <-ids
	runtime.GC()
	if mine == 0 || Current() != mine || other == mine || coroutine == mine {
		t.Errorf("mine was %#x and is %#x; another's is %#x, and a coroutine's %#x", mine, Current(), other, coroutine)
	}
}
