package main

var (
	webServers = []string{"evloop", "evloop+onloop", "stdlib", "fasthttp", "node", "bun"}
	webMetrics = []metric{rate, serverCPU, p99, allocs}
)

var webRows = []row{
	webRow("small", "a small reply through ServeMux, 256 connections", "", webServers,
		beat(2, "stdlib"), beat(2, "node"), beat(1, "bun"), beat(0.95, "fasthttp")),
	{
		name: "http/pipelined", title: "a small reply, 16 pipelined",
		method: loadedWeb, job: "web conns=256 warm=1 depth=16", quick: "warm=0 conns=8", contenders: webServers,
		metrics: []metric{rate, serverCPU, allocs}, // wrk's latencies are wrong for a pipeline
		targets: []target{beat(7, "stdlib"), beat(3, "bun")},
	},
	webRow("browser", "a small reply to a browser's headers", "browser=1", withStdlib, beat(1.5, "stdlib")),
	webRow("json", "a 4 KiB JSON POST", "route=json", withStdlib, beat(1.5, "stdlib")),
	webRow("tls", "a small reply over TLS, 32 connections", "tls=1 conns=32", withStdlib, beat(1.5, "stdlib")),
	webRow("sleep", "a handler that sleeps 1 ms", "route=sleep", withStdlib, beat(1.5, "stdlib")),
	webRow("large", "a 1 MiB reply", "route=large", withStdlib, beat(1, "stdlib")),
	{
		name: "http/idle", title: "resident bytes per idle HTTP connection, at 10,000",
		method: idleWeb, job: "web conns=10000", quick: "conns=200", contenders: webServers,
		metrics: []metric{resident}, targets: []target{beat(30, "stdlib"), beat(2, "bun")},
	},
}

func webRow(name, title, params string, contenders []string, targets ...target) row {
	return row{
		name: "http/" + name, title: title, method: loadedWeb, job: "web conns=256 warm=1 " + params, quick: "warm=0 conns=8",
		contenders: contenders, metrics: webMetrics, targets: targets,
	}
}
