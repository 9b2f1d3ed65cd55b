package main

var (
	withLibuv = []string{"evloop", "libuv"}
	withNode  = []string{"evloop", "node"}
)

var coreRows = []row{
	{
		name: "core/tick", title: "empty tick",
		method: alone, job: "tick", contenders: withLibuv,
		metrics: timed, targets: []target{beat(8, "libuv")}, allocs: atMost(0),
	},
	{
		name: "core/tick-watched", title: "empty tick, a descriptor watched",
		method: alone, job: "tick watch=1", contenders: withLibuv,
		metrics: timed, targets: []target{beat(0.9, "libuv")}, allocs: atMost(0),
	},
	{
		name: "core/readiness", title: "readiness event",
		method: alone, job: "readiness", contenders: withLibuv,
		metrics: timed, allocs: atMost(0),
	},
	{
		name: "core/timers", title: "start and fire 1M timers of 100 durations",
		method: alone, job: "timers n=1000000 durations=100", quick: "n=10000",
		contenders: []string{"evloop", "libuv", "node", "stdlib"},
		metrics:    timed, targets: []target{beat(2, "libuv", "node", "stdlib")}, allocs: atMost(1),
	},
	{
		name: "core/timers-distinct", title: "start and fire 1M timers, all different",
		method: alone, job: "timers n=1000000 durations=1000000", quick: "n=10000",
		contenders: []string{"evloop", "stdlib"},
		metrics:    timed, targets: []target{beat(2, "stdlib")}, allocs: atMost(1),
	},
	{
		name: "core/reset", title: "push back one of 100k timers",
		method: alone, job: "reset timers=100000", contenders: []string{"evloop", "libuv", "stdlib"},
		metrics: timed, targets: []target{beat(4, "libuv"), beat(2, "stdlib")}, allocs: atMost(0),
	},
	{
		name: "core/job", title: "one job there and back",
		method: alone, job: "jobs flight=1", contenders: withLibuv,
		metrics: timed, targets: []target{beat(20, "libuv")}, allocs: atMost(2),
	},
	{
		name: "core/job-watched", title: "one job there and back, a descriptor watched",
		method: alone, job: "jobs flight=1 watch=1", contenders: withLibuv,
		metrics: timed, targets: []target{beat(8, "libuv")}, allocs: atMost(2),
	},
	{
		// ants has no queue, so it runs both with the others' four workers and with one for each job.
		name: "core/jobs-1024", title: "empty jobs, 1,024 in flight",
		method: alone, job: "jobs flight=1024",
		contenders: []string{"evloop", "libuv", "ants+workers=4", "ants+workers=1024"},
		metrics:    timed, allocs: atMost(2),
		targets: []target{beat(2, "libuv"), beat(2, "ants+workers=4", "ants+workers=1024")},
	},
	{
		name: "core/pingpong", title: "loop to loop and back",
		method: alone, job: "pingpong", contenders: withLibuv,
		metrics: timed, targets: []target{beat(30, "libuv")}, allocs: atMost(0),
	},
	{
		name: "core/pingpong-watched", title: "loop to loop and back, descriptors watched",
		method: alone, job: "pingpong watch=1", contenders: withLibuv,
		metrics: timed, targets: []target{beat(6, "libuv")}, allocs: atMost(0),
	},
	{
		name: "core/post", title: "Post from 4 goroutines",
		method: alone, job: "post senders=4", contenders: []string{"evloop", "stdlib", "goja"},
		metrics: timed, targets: []target{beat(3, "stdlib"), beat(3, "goja")}, allocs: atMost(0),
	},
	{
		name: "core/immediates", title: "chain of immediates",
		method: alone, job: "immediates", contenders: withNode,
		metrics: timed, targets: []target{beat(8, "node")},
	},
	{
		name: "core/nextticks", title: "chain of ticks",
		method: alone, job: "nextticks", contenders: withNode,
		metrics: timed, targets: []target{beat(2, "node")},
	},
	{
		// A loop that spun would show nearly the whole 2 ms as CPU.
		name: "core/lateness", title: "median lateness of a 2 ms timer",
		method: alone, job: "lateness", contenders: withLibuv,
		metrics: []metric{p50, p99, cpuEach}, targets: []target{beat(3, "libuv")},
	},
	{
		name: "core/lag", title: "p99 loop lag beside four pbkdf2 jobs",
		method: alone, job: "lag jobs=4 iterations=1000000", quick: "iterations=50000", contenders: withNode,
		metrics: lagMetrics, targets: []target{beat(2, "node")},
	},
}
