// Package soak holds the tests that put the whole library under load.
//
// TestSoak runs one loop after another. Each serves prompt, slow, silent, half-closing
// and resetting peers over TCP, TLS and Unix sockets, beside datagrams, timers, jobs,
// tasks, child processes, terminals (on Linux), posts, cancellations and stalls, while
// other loops hand a listening socket on. It also serves HTTP, with and without OnLoop,
// and WebSocket, and connections that start TLS, are detached and adopted again, or pass
// through an IPC channel, from a listener that is replaced all the time. At a random
// moment it is left to run out of work, shut down or closed. Every byte must be accounted
// for, every callback must come once, and memory, goroutines and descriptors must end
// where they began.
//
//	go test ./internal/soak
//	go test ./internal/soak -v -timeout 15m -duration 10m -conns 5000 -seed 7
//
// The second needs 20,000 descriptors. Either takes -race, the tag kqueuemodel or
// portable for another back end, and the tag faults, under which system calls fail and fall
// short at random.
//
// The seed fixes what each peer and activity chooses, but not how they interleave.
// Under -race the second needs about 13 GiB, nearly all outside the Go heap, and starts
// fewer tasks.
//
// TestLimits pushes each default limit past its edge, in a child process with capped
// memory. It needs Linux, 5 GiB and a little over 30 seconds, and does not suit -race:
//
//	go test ./internal/soak -v -run Limits -limits
package soak
