package evhttp

import (
	"iter"
	"math"
	"time"

	"github.com/evloop/evloop"
)

// A waitQueue closes the connections that stay in it for too long. They all have the same
// timeout, so the oldest is first, and one timer does for any number of them.
type waitQueue struct {
	srv     *Server
	ring    conn          // the head of a circular list, and no connection itself
	timeout time.Duration // less than 0 for none
	cutoff  time.Duration // when they all close, whatever the timeout
	timer   *evloop.Timer
}

func (q *waitQueue) init(srv *Server, timeout time.Duration) {
	q.srv, q.timeout, q.cutoff = srv, timeout, math.MaxInt64
	q.ring.prev, q.ring.next = &q.ring, &q.ring
	q.timer = newIdleTimer(srv.loop, q.expireAfterPoll)
}

// push moves c to the end of q. Since must be no earlier than that of the others.
func (q *waitQueue) push(c *conn, since time.Duration) {
	c.leaveQueue()
	c.since, c.prev, c.next = since, q.ring.prev, &q.ring
	c.prev.next, q.ring.prev = c, c
	if !q.timer.Active() {
		q.arm()
	}
}

func (c *conn) leaveQueue() {
	if c.next != nil {
		c.prev.next, c.next.prev = c.next, c.prev
		c.prev, c.next = nil, nil
	}
}

// all yields the connections, oldest first. The one in hand may leave.
func (q *waitQueue) all() iter.Seq[*conn] {
	return func(yield func(*conn) bool) {
		for c := q.ring.next; c != &q.ring; {
			next := c.next
			if !yield(c) {
				return
			}
			c = next
		}
	}
}

func (q *waitQueue) shorten(timeout time.Duration) {
	if q.timeout < 0 || timeout < q.timeout {
		q.timeout = timeout
	}
	q.arm()
}

func (q *waitQueue) arm() {
	if oldest := q.ring.next; oldest != &q.ring && q.timeout >= 0 {
		q.timer.Reset(q.left(oldest, q.srv.elapsed()))
	}
}

func (q *waitQueue) left(c *conn, now time.Duration) time.Duration {
	return min(max(c.since, q.srv.lastCall)+min(q.timeout, math.MaxInt64/2), q.cutoff) - now
}

// expireAfterPoll lets the loop read first, so that a request which arrived in time is
// served even if the loop is late.
func (q *waitQueue) expireAfterPoll() {
	now := q.srv.elapsed()
	q.srv.loop.Immediate(func() {
		for c := range q.all() {
			if q.left(c, now) > 0 {
				break
			}
			c.close()
		}
		q.arm()
	})
}
