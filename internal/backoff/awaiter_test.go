package backoff

import "testing"

func TestAwaiterThatIsNeverAnsweredSeldomTries(t *testing.T) {
	const waits = 10_000
	var a Awaiter
	looks := 0
	for range waits {
		a.Await(func() bool {
			looks++
			return false
		})
	}
	if looks == 0 || looks > waits/10 {
		t.Errorf("it looked %d times in %d waits", looks, waits)
	}
}
