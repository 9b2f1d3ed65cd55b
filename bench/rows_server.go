package main

var serverRows = []row{
	{
		name: "server/task-switch", title: "suspend and resume a task, against goroutines on channels",
		method: alone, job: "switch", contenders: []string{"evloop", "stdlib", "stdlib+pull"},
		metrics: timed, targets: []target{beat(2, "stdlib")},
	},
	{
		name: "server/task-start", title: "start and finish a task that uses 8 KiB of stack, against a goroutine",
		method: alone, job: "start", contenders: []string{"evloop", "stdlib"},
		metrics: timed, targets: []target{beat(2, "stdlib")},
	},
	{
		name: "server/task-chan", title: "a value through a Chan and back, against goroutines on channels",
		method: alone, job: "switch chan=1", contenders: []string{"evloop", "stdlib"},
		metrics: timed, targets: []target{beat(2, "stdlib")}, allocs: atMost(0),
	},
	{
		name: "server/task-echo", title: "64 B echo in tasks, 1,000 connections",
		method: served, job: "echo conns=1000 size=64",
		contenders: []string{"evloop+tasks", "evloop", "stdlib"}, ours: "evloop+tasks",
		metrics: serving, targets: []target{beat(0.9, "evloop"), beat(1, "stdlib")},
	},
	{
		name: "server/cluster", title: "cluster under wrk, two workers",
		method: underWrk, job: "http conns=64 workers=2 warm=1", quick: "warm=0",
		contenders: []string{"cluster", "cluster+processes", "stdlib", "node"}, ours: "cluster",
		metrics: []metric{rate, p50, p99}, targets: []target{beat(1.2, "stdlib"), beat(2, "node")},
	},
	{
		name: "server/two-loops", title: "CPU-bound handlers on two loops, against one",
		method: served, job: "hash load=echo unpinned=1 conns=64 size=64 hashes=4000", quick: "hashes=10",
		contenders: []string{"evloop+loops=2", "evloop+loops=1"}, ours: "evloop+loops=2",
		metrics: serving, targets: []target{beat(1.8, "evloop+loops=1")},
	},
	guestRow("server/guest", "", "http conns=8"),
	guestRow("server/guest-1", ", GOMAXPROCS=1", "http conns=8 procs=1"),
}

// guestRow takes a p99 within a tenth of the plain server's as unchanged.
func guestRow(name, suffix, job string) row {
	return row{
		name: name, title: "p99 of net/http beside an idle loop" + suffix,
		method: underWrk, job: job + " watch=1", contenders: withStdlib,
		metrics: []metric{p99, p50, rate}, targets: []target{beat(0.9, "stdlib")},
	}
}
