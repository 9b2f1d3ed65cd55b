package coroutine

// MaxIdle is how many coroutines a [Cache] keeps. The collector shrinks their stacks.
const MaxIdle = 256

// Cache keeps coroutines that have no body. The zero value is empty.
type Cache struct {
	idle []*Coroutine // most recent last, since its stack is still warm
}

// Get returns a coroutine whose next Resume begins body.
func (c *Cache) Get(body Body) *Coroutine {
	last := len(c.idle) - 1
	if last < 0 {
		return newCoroutine(body)
	}
	co := c.idle[last]
	c.idle[last] = nil
	c.idle = c.idle[:last]
	co.body = body
	return co
}

// Put takes back a coroutine whose body has ended. Locked says whether the caller is locked
// to its thread.
func (c *Cache) Put(co *Coroutine, locked bool) {
	switch {
	case co.body != nil: // a Goexit has ended it
	case len(c.idle) < MaxIdle:
		c.idle = append(c.idle, co)
	case locked:
		aside(co.stop)
	default:
		co.stop()
	}
}

// Empty ends the coroutines that the cache holds.
func (c *Cache) Empty() {
	idle := c.idle
	c.idle = nil
	if len(idle) == 0 {
		return
	}
	aside(func() {
		for _, co := range idle {
			co.stop()
		}
	})
}
