package evloop

import (
	"os"
	"time"

	"github.com/evloop/evloop/internal/transport"
)

// timeouts is pushed back by all progress.
type timeouts struct {
	timer   *Timer
	idle    time.Duration
	unacked int // when the timer last fired
}

// backlog is the state of a stream that has fallen behind, or is closing.
type backlog struct {
	delivery keepAlive // while there is output to deliver
}

// SetIdleTimeout aborts the stream with [os.ErrDeadlineExceeded] once it has made no
// progress in either direction for d. Zero or less switches that off. A peer that
// stops with output still in the kernel may take up to twice d to be noticed.
func (s *Stream) SetIdleTimeout(d time.Duration) {
	if d <= 0 || s.closed {
		s.stopTimeouts()
	} else {
		x := s.extras()
		if x.timeouts == nil {
			x.timeouts = &timeouts{timer: s.loop.newInternalTimer(internalTimer, s.checkIdle)}
		}
		x.timeouts.idle = d
		x.timeouts.timer.Reset(d)
	}
	s.updateActive()
}

func (s *Stream) hasTimeout() bool { return s.more != nil && s.more.timeouts != nil }

func (s *Stream) stopTimeouts() {
	if s.hasTimeout() {
		s.more.timeouts.timer.Stop()
		s.more.timeouts = nil
	}
}

// noteProgress needs the extras.
func (s *Stream) noteProgress(direction Events) {
	x := s.more
	x.shortage.progress()
	if x.timeouts != nil {
		x.timeouts.timer.Reset(x.timeouts.idle)
	}
	if x.linger != nil && direction == Writable {
		x.linger.progressAt = s.loop.clock.real()
	}
}

func (s *Stream) checkIdle() {
	// A slow peer can take megabytes from the kernel before the loop hears of it.
	t := s.more.timeouts
	if n := s.transport.Outstanding(transport.Unread); n > 0 && n != t.unacked {
		t.unacked = n
		t.timer.Reset(t.idle)
		return
	}
	s.reset(os.ErrDeadlineExceeded)
}

func (s *Stream) backlog() *backlog {
	x := s.extras()
	if x.backlog == nil {
		x.backlog = new(backlog)
	}
	return x.backlog
}

// updateDelivery keeps the loop alive while the stream has output to deliver.
func (s *Stream) updateDelivery() {
	if !s.closed && (s.flow == flowBlocked || s.life != lifeOpen) {
		s.backlog().delivery.start(s, site{"Write", funcPC(s.onData)})
	} else if s.more != nil && s.more.backlog != nil {
		s.more.backlog.delivery.stop()
	}
}

// safeWriteSize returns how much a producer that stops at high water may write at once.
func (s *Stream) safeWriteSize() int { return min(max(s.loop.opts.MaxBacklog/4, 1), 1<<20) }

func (s *Stream) hasRoom(n int) bool {
	l := s.loop
	return n <= l.opts.MaxBacklog-s.out.Len() && int64(n) <= int64(l.opts.MaxLoopBacklog)-l.streams.buffered.Load()
}

// makeRoom aborts streams until n more bytes fit the limits, or s itself is aborted.
func (s *Stream) makeRoom(n int) {
	l := s.loop
	l.flush() // bytes that were merely gathered do not put a stream behind
	for s.writing == writeOpen && !s.hasRoom(n) {
		furthest := s
		if n <= l.opts.MaxBacklog-s.out.Len() {
			most := s.out.Len() + n
			for _, other := range l.allStreams() {
				if other.out.Len() > most {
					furthest, most = other, other.out.Len()
				}
			}
		}
		furthest.reset(ErrBufferFull)
	}
}

func (l *Loop) allStreams() (all []*Stream) {
	for r := range l.resources() {
		if s, ok := r.(*Stream); ok {
			all = append(all, s)
		}
	}
	return all
}
