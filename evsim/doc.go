// Package evsim runs a whole cluster of evloop programs on one goroutine, on a simulated
// clock and network, so that its faults are found fast and replayed exactly from a seed.
//
// Each host is a real [evloop.Loop]. TCP, TLS, UDP, name look-ups, timers, tasks, jobs and
// shutdown work unchanged, and so do evws and evhttp with OnLoop. Hosts reach each other by
// name. Writes arrive split and joined, buffers are finite, and datagrams are reordered,
// lost and duplicated. Between calls of [Sim.Run], or from a host's callback, a test
// partitions, crashes and restarts them. [Check] does that for many seeds.
//
// A seed is one history, as long as the program takes its time from [evloop.Loop.Now] and
// [evloop.Loop.WithTimeout] and its randomness from [Sim.Rand], starts no goroutines, and
// does not act on the order of a map. What would reach outside or break the replay, such as
// Spawn, Watch or Detach, gives an error that matches [errors.ErrUnsupported].
//
// Files are the real disk. The manual is docs/simulation.md.
package evsim
