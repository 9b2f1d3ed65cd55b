package evloop

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"time"
)

const defaultQueueLimit = 1 << 20

// Options configures a [Loop]. A zero field means its default.
type Options struct {
	// Pool runs the loop's jobs. By default the loop has one of its own.
	Pool *Pool
	// OnPanic receives a callback's panic, after which the loop carries on.
	// Without it the panic leaves Run, and Run and Close can still be called.
	OnPanic func(*PanicError)
	// Logger receives faults that no callback is there to be told of, also from
	// other goroutines.
	// The default is [slog.Default].
	Logger *slog.Logger
	// VirtualTime stops the clock until the loop would sleep for a timer with
	// nothing ready and no job outstanding. It then jumps to that deadline, unless
	// only a [Loop.Hold] keeps the loop alive.
	VirtualTime bool

	// MeasureLag fills in [Stats.Lag].
	MeasureLag bool
	// Watchdog, if not nil, reports callbacks that block the loop.
	Watchdog *Watchdog
	// Tracer, if not nil, is told of phases and callbacks.
	Tracer *Tracer

	// MaxReadFile limits the bytes that [Loop.ReadFile] returns. The default is 1 GiB.
	MaxReadFile int
	// MaxPosts limits the posts waiting to run. The default is 2^20.
	MaxPosts int
	// MaxGo limits the [Go] calls in flight. The default is 2^20.
	MaxGo int

	// HighWater is the write backlog above which a throttled stream, or a pipe's
	// source, stops reading. The default is 64 KiB, and the most is half of MaxBacklog.
	HighWater int
	// MaxBacklog limits the write backlog of a stream that is behind: one that was above
	// high water when the callback began. Past it the stream is aborted with
	// [ErrBufferFull]. The default is 64 MiB.
	MaxBacklog int
	// MaxLoopBacklog limits the sum of the backlogs. Past it the stream that is
	// furthest behind is aborted with ErrBufferFull. The default is 1 GiB.
	MaxLoopBacklog int
	// MaxInput limits the input that a stream keeps unconsumed. Past it the stream is
	// aborted with ErrBufferFull. The default is 64 MiB.
	MaxInput int
	// MaxLoopInput limits the sum of that input. Past it the stream that keeps the most
	// is aborted with ErrBufferFull. The default is 1 GiB, or MaxInput if that is more.
	MaxLoopInput int
	// CloseTimeout is how long a closing stream may go without progress, unless it is a
	// standard stream or leads to a child. The default is 30 s.
	CloseTimeout time.Duration
	// MaxHandshakes limits a listener's TLS handshakes in progress; further clients
	// wait. One that has not yet sent a whole record does not count. The default is 1024.
	MaxHandshakes int
	// HandshakeTimeout limits each TLS handshake. The default is 10 s.
	HandshakeTimeout time.Duration
	// MaxUDPQueue limits the datagrams that wait in a UDP socket for the kernel to take
	// them. Past it a send fails with [ErrQueueFull]. The default is 1024.
	MaxUDPQueue int
	// Dialer makes the connections of [Loop.Dial], [Loop.DialTLS] and [Loop.DialUDP].
	// The default is the zero Dialer.
	Dialer *net.Dialer
}

func (o *Options) applyDefaults() error {
	err := cmp.Or(
		defaultLimit("MaxReadFile", &o.MaxReadFile, 1<<30),
		defaultLimit("MaxPosts", &o.MaxPosts, defaultQueueLimit),
		defaultLimit("MaxGo", &o.MaxGo, defaultQueueLimit),
		defaultLimit("HighWater", &o.HighWater, 64<<10),
		defaultLimit("MaxBacklog", &o.MaxBacklog, 64<<20),
		defaultLimit("MaxLoopBacklog", &o.MaxLoopBacklog, 1<<30),
		defaultLimit("MaxInput", &o.MaxInput, 64<<20),
		defaultLimit("MaxLoopInput", &o.MaxLoopInput, max(1<<30, o.MaxInput)),
		defaultLimit("CloseTimeout", &o.CloseTimeout, 30*time.Second),
		defaultLimit("MaxHandshakes", &o.MaxHandshakes, 1024),
		defaultLimit("HandshakeTimeout", &o.HandshakeTimeout, 10*time.Second),
		defaultLimit("MaxUDPQueue", &o.MaxUDPQueue, 1024),
		o.Watchdog.validate(),
	)
	o.HighWater = min(o.HighWater, o.MaxBacklog/2)
	return err
}

// defaultLimit replaces a zero limit with def and rejects a negative one.
func defaultLimit[N int | time.Duration](name string, limit *N, def N) error {
	if *limit < 0 {
		return fmt.Errorf("evloop: %s is negative: %v", name, *limit)
	}
	*limit = cmp.Or(*limit, def)
	return nil
}

// features is the state that the things built on the core keep for each loop. The
// core only carries it, and reaches them through resource, source, flusher,
// requestOwner and pendingItem.
type features struct {
	jobs     jobState
	streams  streamShared
	udp      *udpShared // nil until the first socket
	tasks    taskState
	shutdown shutdown
	sim      *simulation // nil unless the loop is simulated
}

// openFeatures is the last step of New.
func (l *Loop) openFeatures() {
	if l.opts.Pool == nil {
		l.opts.Pool = newPool(PoolOptions{}, l.logger())
	}
	l.opts.Pool.attach()
	l.heartbeat.Init(deadlockAfter, l.working, l.logDeadlock)
}

// closeFeatures follows the last callback of Close.
func (l *Loop) closeFeatures() {
	l.tasks.coroutines.Empty()
	l.opts.Pool.detach()
}
