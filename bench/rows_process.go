package main

var processRows = []row{
	{
		name: "process/spawn", title: "spawn and reap /bin/true",
		method: alone, job: "spawn", contenders: withAll,
		metrics: timed, targets: []target{beat(1, "libuv")},
	},
	{
		// Each side decodes the message and encodes its answer. The CPU time is the parent's alone.
		name: "process/messages", title: "message to a forked child and back",
		method: alone, job: "messages", contenders: []string{"evloop", "node", "stdlib"},
		metrics: timed, targets: []target{beat(2, "node")},
	},
}
