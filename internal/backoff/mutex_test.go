package backoff

import (
	"runtime"
	"sync"
	"testing"
)

func TestMutexExcludesAlsoWhenItsHolderIsDescheduled(t *testing.T) {
	const goroutines, each = 8, 5000
	var m Mutex
	var wg sync.WaitGroup
	count := 0
	for range goroutines {
		wg.Go(func() {
			for i := range each {
				m.Lock()
				before := count
				if i%100 == 0 {
					runtime.Gosched()
				}
				count = before + 1
				m.Unlock()
			}
		})
	}
	if wg.Wait(); count != goroutines*each {
		t.Errorf("counted %d of %d", count, goroutines*each)
	}
}
