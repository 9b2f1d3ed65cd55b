package coroutine

import (
	"runtime"
	"testing"

	"go.uber.org/goleak"

	"github.com/evloop/evloop/internal/testos"
)

type bodyFunc func()

func (f bodyFunc) Run() { f() }

func TestCacheReusesOnlyCoroutinesWhoseBodyReturned(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreAnyFunction(testos.JSEvents))
	var cache Cache
	defer cache.Empty()
	var first *Coroutine
	turns := 0
	first = cache.Get(bodyFunc(func() {
		turns++
		first.Suspend()
		turns++
	}))
	for want := 1; want <= 2; want++ {
		first.Resume()
		if turns != want {
			t.Fatalf("%d turns, want %d", turns, want)
		}
	}
	cache.Put(first, false)

	second := cache.Get(bodyFunc(runtime.Goexit))
	exited := second.ResumeAside()
	if second != first || !exited {
		t.Fatalf("reused: %v, exited: %v", second == first, exited)
	}
	cache.Put(second, false)
	if cache.Get(bodyFunc(func() {})) == second {
		t.Error("one that has exited was reused")
	}
}
