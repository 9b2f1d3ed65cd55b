package main

var simulationRows = []row{
	{
		name: "sim/message", title: "a 64 B message that takes simulated time",
		method: alone, job: "simulated hosts=2", contenders: []string{"evloop", "stdlib"},
		metrics: timed, targets: []target{beat(3, "stdlib")}, allocs: atMost(0),
	},
	simulationGrowth("hosts", "evsim beside idle hosts, a message (10, 1k)", "hosts=10", "hosts=1000"),
	simulationGrowth("connections", "evsim beside idle connections, a message (10, 100k)", "hosts=10+idle=10", "hosts=10+idle=100000"),
}

func simulationGrowth(name, title, small, large string) row {
	return row{
		name: "sim/" + name, title: title, method: alone, job: "simulated", quick: "hosts=10 idle=10",
		contenders: []string{"evloop+" + small, "evloop+" + large}, ours: "evloop+" + large,
		metrics: []metric{timeEach}, sheet: growthSheet,
	}
}
