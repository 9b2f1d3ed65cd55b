package evloop

import (
	"fmt"
	"os"
	"time"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/transport"
)

// The kernel announces neither a peer's reading nor, once the input has ended, its
// reset. So a stream that depends on either asks, ever less often while nothing changes.
const (
	minProbeGap = 50 * time.Millisecond
	maxProbeGap = time.Second
)

var errOutputWait = fmt.Errorf("%w, and the loop was told to stop while Write waited", ErrBufferFull)

// backlog is the state of a stream that has fallen behind, or is closing.
//
// A reply is what one callback writes from the write on that passes high water. A stream
// that was not behind takes it whole, however large.
type backlog struct {
	delivery keepAlive // while there is output to deliver
	since    instant   // when it last fell behind
	sent     int64     // bytes that the transport has taken; places in the output count from there

	callback             uint64 // that is writing the latest reply
	replyStart, replyEnd int64
	earlierEnd           int64 // of the reply before
	oversized            bool  // the replies passed the stream's limit, and so do not count towards it
	mayReply             bool  // input was let in while it was behind

	probe     *Timer
	probeGap  time.Duration
	taken     int64 // by the peer, at the last probe; negative before the first
	peerReads bool  // it took some between the last two
}

// SetMaxBacklog replaces [Options.MaxBacklog] for this stream, from its next Write on.
// Its high water is at most half of that. Zero or less means the loop's limit again.
func (s *Stream) SetMaxBacklog(n int) {
	s.loop.checkOwner("Stream.SetMaxBacklog")
	if s.closed || n <= 0 && s.more == nil {
		return
	}
	s.flushNow() // what is only gathered must not count as above the new high water
	held := s.aboveHighWater()
	s.extras().maxBacklog = max(n, 0)
	if held && !s.aboveHighWater() {
		s.drained()
	}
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

func (s *Stream) maxBacklog() int {
	if s.more != nil && s.more.maxBacklog > 0 {
		return s.more.maxBacklog
	}
	return s.loop.opts.MaxBacklog
}

func (s *Stream) highWater() int { return min(s.loop.opts.HighWater, s.maxBacklog()/2) }

// aboveHighWater implies that a send is to come, which will call drained.
func (s *Stream) aboveHighWater() bool { return s.out.Len() > s.highWater() || s.out.Barriers() > 0 }

// safeWriteSize returns how much a producer that stops at high water may write at once.
func (s *Stream) safeWriteSize() int { return min(max(s.maxBacklog()/4, 1), 1<<20) }

// queuedAfter returns how many of the queue's bytes come after a place in the output.
func (s *Stream) queuedAfter(place int64) int {
	return s.out.Len() - int(max(place-s.more.backlog.sent, 0))
}

// inReply reports whether the running callback has begun a reply.
func (s *Stream) inReply() bool {
	return s.more != nil && s.more.backlog != nil && s.more.backlog.callback != 0 &&
		s.more.backlog.callback == s.loop.callbackNumber()
}

// beginReply is called before output that may pass high water, and reports whether that
// begins a reply.
func (s *Stream) beginReply() bool {
	b := s.backlog()
	switch {
	case !s.aboveHighWater():
		b.since, b.earlierEnd, b.oversized = s.loop.clock.real(), 0, false
	case b.mayReply:
		b.earlierEnd = b.replyEnd
	default:
		return false
	}
	b.callback, b.mayReply = s.loop.callbackNumber(), false
	b.replyStart = b.sent + int64(s.out.Len())
	b.replyEnd = b.replyStart
	return true
}

// reserve makes the limits allow n more bytes, unless they abort the stream.
func (s *Stream) reserve(n int) {
	reply := s.inReply()
	if !reply && s.flow == flowBlocked && s.aboveHighWater() && s.hasOnlyUncounted() {
		s.send(nil) // what has left, and is not counted yet, does not put it behind
	}
	if !reply && s.sinceReply()+n > s.highWater() {
		reply = s.beginReply()
	}
	if !s.hasRoom(n, reply) {
		s.makeRoom(n, reply)
	}
	if reply {
		b := s.more.backlog
		b.replyEnd = b.sent + int64(s.out.Len()+n)
		b.oversized = b.oversized || s.out.Len()+n > s.maxBacklog()
	}
}

// sinceReply returns the backlog that counts towards beginning another reply.
func (s *Stream) sinceReply() int {
	if s.more == nil || s.more.backlog == nil || !s.more.backlog.mayReply {
		return s.out.Len()
	}
	return s.queuedAfter(s.more.backlog.replyEnd)
}

func (s *Stream) hasRoom(n int, reply bool) bool {
	l := s.loop
	return (reply || s.withinLimit(n)) && n <= l.opts.MaxLoopBacklog-l.streams.buffered
}

func (s *Stream) withinLimit(n int) bool {
	counted := s.out.Len()
	if s.more != nil && s.more.backlog != nil && s.more.backlog.oversized {
		counted = s.queuedAfter(s.more.backlog.replyEnd)
	}
	return n <= s.maxBacklog()-counted
}

// makeRoom aborts streams until n more bytes fit the limits, or s itself is aborted.
func (s *Stream) makeRoom(n int, reply bool) {
	l := s.loop
	l.flush() // bytes that were merely gathered do not put a stream behind
	for s.writing == writeOpen && !s.hasRoom(n, reply) {
		if !reply && !s.withinLimit(n) || n > l.opts.MaxLoopBacklog-s.out.Len() {
			s.reset(ErrBufferFull)
		} else {
			l.streamWithMost(s, (*Stream).arrears).reset(ErrBufferFull)
		}
	}
}

// arrears says how far behind the stream is: by its backlog, and the more the longer it
// has had one. The reply that is being written has had no chance to leave.
func (s *Stream) arrears() float64 {
	if s.out.Len() == 0 || s.more == nil || s.more.backlog == nil || s.more.waitsAtLimit {
		return 0
	}
	b, bytes := s.more.backlog, s.out.Len()
	if s.inReply() {
		bytes -= s.queuedAfter(b.replyStart)
	}
	return float64(bytes) * (1 + time.Duration(s.loop.clock.real()-b.since).Seconds())
}

// streamWithMost returns the stream whose measure is the largest, or fallback if all are 0.
func (l *Loop) streamWithMost(fallback *Stream, measure func(*Stream) float64) *Stream {
	found, most := fallback, 0.0
	for r := range l.resources() {
		if s, ok := r.(*Stream); ok && measure(s) > most {
			found, most = s, measure(s)
		}
	}
	return found
}

// writeWaiting is write for standard output, which waits at the limit instead of being aborted.
func (s *Stream) writeWaiting(p []byte) (written int, err error) {
	const spell = 10 * time.Millisecond
	limit := min(s.maxBacklog(), s.loop.opts.MaxLoopBacklog)
	// A file ahead in the queue needs the loop to run, so nothing can be waited for.
	if len(p) <= limit-s.out.Len() || s.out.Barriers() > 0 {
		return s.output(p)
	}
	stop, release := s.loop.interruptible()
	defer release()
	undone, progressAt := -1, instant(0)
	for written < len(p) && err == nil {
		if room := limit - s.out.Len(); room >= min(len(p)-written, limit/2+1) {
			var n int
			n, err = s.output(p[written:min(len(p), written+room)])
			written += n
			continue
		}
		select {
		case <-stop:
			s.loop.logger().Warn("evloop: standard output was cut short", "error", errOutputWait)
			s.more.closeCause = errOutputWait
			return written, errOutputWait
		default:
		}
		// No timer fires meanwhile, so the write timeout is checked here.
		left, now := len(p)-written+s.out.Len()+s.transport.Outstanding(transport.Unread), s.loop.clock.real()
		if left != undone {
			undone, progressAt = left, now
		} else if t := s.more.timeouts; t != nil && t.write > 0 && now >= progressAt.add(t.write) {
			s.reset(os.ErrDeadlineExceeded)
			return written, os.ErrDeadlineExceeded
		}
		if w, ok := s.transport.(transport.Waiter); ok {
			w.AwaitWritable(spell)
		}
		s.send(nil)
		err = s.writeError()
	}
	return written, err
}

// letsInputIn reports whether a throttled stream that is behind may take input all the
// same: its peer is reading one large reply, and little has been written since.
func (s *Stream) letsInputIn() bool {
	b := s.more.backlog
	if b == nil || !b.peerReads || b.earlierEnd > b.sent {
		return false
	}
	files, large := s.out.Barriers(), b.replyEnd-b.replyStart > int64(s.highWater()) && b.replyEnd > b.sent
	return (large && files == 0 || !large && files == 1) && s.queuedAfter(b.replyEnd) <= s.highWater()
}

// needsProbe reports whether the stream depends on what only asking the kernel can show.
func (s *Stream) needsProbe() bool {
	return s.life == lifeOpen && (s.more.closesWhenIdle || s.throttled && s.onData != nil && s.aboveHighWater())
}

// startProbing needs the extras.
func (s *Stream) startProbing() {
	if !s.needsProbe() {
		return
	}
	b := s.backlog()
	if b.probe == nil {
		b.probe = s.loop.newInternalTimer(realTimeTimer, s.probePeer)
	}
	if !b.probe.active {
		b.taken, b.probeGap = -1, minProbeGap
		b.probe.Reset(b.probeGap)
	}
}

func (s *Stream) probePeer() {
	b := s.more.backlog
	taken := max(b.sent-int64(s.transport.Outstanding(transport.Unread)), 0)
	first := b.taken < 0
	b.peerReads = !first && taken != b.taken && s.needsProbe()
	b.taken = taken
	if !s.needsProbe() {
		return
	}
	if err := s.lateError(); err != nil {
		s.failWrite(err)
		return
	}
	if first || b.peerReads {
		b.probeGap = 0
	}
	b.probeGap = backoff.Next(b.probeGap, minProbeGap, maxProbeGap)
	b.probe.Reset(b.probeGap)
	if b.peerReads {
		s.resumeInput()
	}
}
