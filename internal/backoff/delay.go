package backoff

import "time"

// Next returns the delay that follows last: twice as long, within the bounds.
// After a success, start again from 0.
func Next(last, shortest, longest time.Duration) time.Duration {
	return min(max(2*last, shortest), longest)
}
