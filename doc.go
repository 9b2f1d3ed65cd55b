// Package evloop is libuv's event loop in pure Go: timers, I/O readiness, a
// bounded thread pool and the callbacks that tie them together, all run one at
// a time so that the state they share needs no locks.
//
// # The tick
//
// [Loop.Run] fires the timers that are already due, then repeats this until
// nothing keeps the loop alive:
//
//	┌─> pending   posts, and the completions of requests
//	│   idle      idle hooks; while there is one, poll does not sleep
//	│   prepare   prepare hooks
//	│   poll      sleep until there is work, then I/O callbacks
//	│   pending   again, up to eight passes, for what poll produced
//	│   check     check hooks, then immediates
//	│   close     close callbacks
//	└── timers    timers that are due, earliest first
//
// After every callback the loop runs what [Loop.NextTick] queued, then what
// [Loop.Microtask] queued, until both are empty.
//
// # Five rules
//
//  1. One owner. Callbacks run one at a time, inside Run. A loop and its handles
//     are used from callbacks, or by one goroutine while the loop is not running.
//     Methods marked "any goroutine", such as [Loop.Post], are the only doors in.
//  2. One lifecycle. Everything long-lived is a [Handle]. Its close callback runs
//     once, in the close phase, after every completion that the handle still owed.
//  3. One way to finish. A request calls done, which may be nil, exactly once, from
//     the pending queue, never inside the call that started it. Refusal, failure,
//     cancellation and closing all arrive there. A context cancels it.
//  4. Bounded, and never silent. What other goroutines or the network can fill has
//     a limit, with a named error past it. Data is never dropped in a way that looks
//     like success.
//  5. A good guest. There is no global state and no default loop. An idle loop uses
//     no CPU, and a closed one leaves no goroutine, descriptor or zombie behind.
//
// A nil callback, other than a request's done, panics at the call.
//
// # Where to start
//
// [Loop.AfterFunc] sets a timer, [Loop.Listen] and [Loop.Dial] give a [Stream], and
// [Submit], [Compute] and [Go] take work that would block the loop. [Loop.Async] runs
// code that reads from top to bottom as a [Task]. The manual is in the module's docs
// directory.
//
// Three packages build on this one: [github.com/evloop/evloop/evhttp] serves any
// http.Handler, [github.com/evloop/evloop/evws] is a WebSocket server and client,
// and [github.com/evloop/evloop/evsim] runs a cluster of loops on a simulated
// clock and network.
//
// # Platforms
//
// Linux uses epoll, and macOS kqueue. Every other system, and a build with the tag
// portable, has a back end on the standard library alone. What that lacks, such as
// [Loop.Watch], fails with an error that matches [errors.ErrUnsupported].
//
// The tests have run only on Linux: on epoll, on the portable back end, on kqueue against
// a model, for Windows under Wine, which is not Windows, and in part for js/wasm under
// Node. For macOS, the BSDs, illumos and wasip1 the code is only compiled.
package evloop
