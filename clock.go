package evloop

import (
	"math"
	"time"
)

// instant is a time on a loop's clock, in nanoseconds since the loop was made.
type instant int64

// never is later than every deadline.
const never instant = math.MaxInt64

// add returns the instant d after t. A negative d is 0, and a huge one saturates.
func (t instant) add(d time.Duration) instant {
	return t + min(instant(max(d, 0)), never-1-t)
}

// clock is a loop's source of time.
type clock struct {
	start     time.Time
	isVirtual bool
	virtual   instant
}

// real reads the monotonic clock. It is safe from any goroutine.
func (c *clock) real() instant { return instant(time.Since(c.start)) }

// now reads the clock that users' timers follow.
func (c *clock) now() instant {
	if c.isVirtual {
		return c.virtual
	}
	return c.real()
}
