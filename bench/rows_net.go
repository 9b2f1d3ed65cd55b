package main

var (
	echoServers = []string{"evloop", "epoll", "libuv", "gnet", "netpoll", "nbio", "stdlib"}
	withStdlib  = []string{"evloop", "stdlib"}
	noGoPeer    = beat(1, "gnet", "netpoll", "nbio", "stdlib")
)

var netRows = []row{
	{
		name: "net/echo-1", title: "64 B echo, 1 connection",
		method: served, job: "echo conns=1 size=64", contenders: echoServers,
		metrics: serving, targets: []target{noGoPeer, beatByCPU(1, noGoPeer.peers...)}, allocs: atMost(0),
	},
	{
		name: "net/echo-1k", title: "64 B echo, 1,000 connections",
		method: served, job: "echo conns=1000 size=64", contenders: echoServers,
		metrics: serving, allocs: atMost(0),
		targets: []target{noGoPeer, beat(1.2, "gnet"), beatByCPU(1, "libuv"), beat(0.95, "epoll")},
	},
	{
		name: "net/echo-10k", title: "64 B echo, 10,000 connections",
		method: served, job: "echo conns=10000 size=64", quick: "conns=200", contenders: echoServers,
		metrics: serving, targets: []target{noGoPeer}, allocs: atMost(0),
	},
	{
		name: "net/echo-16k", title: "16 KiB echo, 64 connections",
		method: served, job: "echo conns=64 size=16384", contenders: echoServers,
		metrics: serving, targets: []target{noGoPeer}, allocs: atMost(0),
	},
	{
		name: "net/pipelined", title: "16 pipelined requests, a write per reply",
		method: served, job: "reply conns=100 size=64 depth=16",
		contenders: []string{"evloop", "libuv", "gnet", "libuv+batch", "gnet+batch"},
		metrics:    serving, allocs: atMost(0),
		targets: []target{beat(8, "libuv"), beat(8, "gnet"), beat(1, "libuv+batch"), beat(1, "gnet+batch")},
	},
	{
		name: "net/fanout", title: "bursts of 8 messages to 1,000 subscribers",
		method: served, job: "fanout conns=1000 size=64 depth=8", quick: "conns=100",
		contenders: []string{
			"evloop", "libuv", "gnet", "netpoll", "nbio", "stdlib",
			"libuv+batch", "gnet+batch", "netpoll+batch", "nbio+batch", "stdlib+batch",
		},
		metrics: serving, allocs: atMost(0),
		targets: []target{
			beat(2, "libuv", "gnet", "netpoll", "nbio", "stdlib"),
			beat(1, "libuv+batch", "gnet+batch", "netpoll+batch", "nbio+batch", "stdlib+batch"),
		},
	},
	{
		name: "net/idle", title: "resident bytes per idle connection, at 10,000",
		method: served, job: "echo load=idle conns=10000 size=64", quick: "conns=1000",
		contenders: []string{"evloop", "libuv", "gnet", "netpoll", "nbio", "stdlib"},
		metrics:    []metric{resident, allocs}, targets: []target{beat(1, "libuv"), beat(2, "gnet")},
	},
	{
		name: "net/proxy", title: "bulk proxy",
		method: served, job: "proxy", contenders: withStdlib,
		metrics: []metric{byteRate, {"cpu", "server CPU per MiB", duration}, loadBusy, {"allocs", "allocations per MiB", allocs.format}},
		targets: []target{beat(1, "stdlib")},
	},
	{
		name: "net/accept", title: "accept, echo, close",
		method: served, job: "once conns=16 size=64", contenders: []string{"evloop", "gnet", "stdlib"},
		metrics: serving, targets: []target{beat(1, "gnet"), beatByCPU(1, "gnet")},
	},
	{
		name: "net/tls", title: "64 B TLS echo, 100 connections",
		method: served, job: "echo tls=1 conns=100 size=64", contenders: withStdlib,
		metrics: serving, targets: []target{beat(1.1, "stdlib")}, allocs: atMost(0),
	},
	{
		name: "net/starttls", title: "64 B echo after StartTLS, against ListenTLS",
		method: served, job: "echo tls=1 conns=100 size=64", contenders: []string{"evloop+starttls", "evloop"}, ours: "evloop+starttls",
		metrics: serving, targets: []target{beatByCPU(0.97, "evloop")},
	},
	{
		name: "net/handshake", title: "TLS handshake, echo, close",
		method: served, job: "once load=handshakes tls=1 conns=16 size=64", contenders: withStdlib,
		metrics: []metric{rate, serverCPU, loadBusy, allocs}, targets: []target{beatByCPU(1, "stdlib")},
	},
	{
		name: "net/tls-bulk", title: "60 KiB TLS echo, 8 connections",
		method: served, job: "echo tls=1 conns=8 size=61440", contenders: withStdlib,
		metrics: serving, targets: []target{beatByCPU(1, "stdlib")},
	},
	{
		// The peer's buffer is io.Copy's size, since one that fits the message would count against it.
		name: "net/tls-idle", title: "resident bytes per idle TLS connection after 60 KiB, at 2,000",
		method: served, job: "echo load=idle tls=1 conns=2000 size=61440 buffer=32768", quick: "conns=20", contenders: withStdlib,
		metrics: []metric{resident}, targets: []target{beat(1, "stdlib")},
	},
	{
		name: "net/dial", title: "dial and close, 16 at once",
		method: alone, job: "dials flight=16", contenders: withStdlib,
		metrics: []metric{rate, cpuEach, allocs}, targets: []target{beat(1, "stdlib")},
	},
	{
		name: "net/half-load", title: "p99 of 64 B echo on 100 connections, at half of net's top rate",
		method: atHalfLoad, job: "echo conns=100 size=64", contenders: withStdlib,
		metrics: []metric{p99, p50, serverCPU}, targets: []target{beat(1, "stdlib")},
	},
	{
		name: "net/udp", title: "64 B UDP datagrams",
		method: served, job: "udp conns=8 size=64 depth=16", contenders: withStdlib,
		metrics: serving, targets: []target{beat(1.3, "stdlib")}, allocs: atMost(0),
	},
	servedByGoroutines("net/portable-echo", "portable back end: 64 B echo, 1,000 connections", "echo conns=1000 size=64", "portable", 0.7),
	servedByGoroutines("net/portable-pipelined", "portable back end: 16 pipelined requests", "reply conns=100 size=64 depth=16", "portable", 5),
	servedByGoroutines("net/adopted-echo", "adopted tls.Conn: 64 B echo, 1,000 connections", "echo tls=1 conns=1000 size=64", "evloop+adopted", 0.7),
	servedByGoroutines("net/adopted-pipelined", "adopted tls.Conn: 16 pipelined requests", "reply tls=1 conns=100 size=64 depth=16", "evloop+adopted", 5),
	kvRow("kv/get", "GET", "GET depth=1 requests=60000"),
	kvRow("kv/set", "SET", "SET depth=1 requests=60000"),
	kvRow("kv/get-pipelined", "GET, 16 pipelined", "GET depth=16 requests=640000"),
	kvRow("kv/set-pipelined", "SET, 16 pipelined", "SET depth=16 requests=640000"),
}

// servedByGoroutines holds the transport of connections that the loop cannot poll to a multiple of plain net.
func servedByGoroutines(name, title, job, ours string, ratio float64) row {
	return row{
		name: name, title: title,
		method: served, job: job, quick: "conns=50", contenders: []string{ours, "stdlib"}, ours: ours,
		metrics: serving, targets: []target{beat(ratio, "stdlib")},
	}
}

func kvRow(name, title, job string) row {
	return row{
		name: name, title: "kv under redis-benchmark: " + title,
		method: underRedisBenchmark, job: job, quick: "requests=8000",
		contenders: []string{"kv", "redis-server"}, ours: "kv",
		metrics: []metric{rate, serverCPU, p99, loadBusy}, targets: []target{beat(1, "redis-server")},
	}
}
