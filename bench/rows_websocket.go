package main

var (
	websocketServers = []string{"evloop", "gorilla", "gws", "nbio", "bun"}
	noWebSocketPeer  = beat(1, "gorilla", "gws", "nbio", "bun")
)

var websocketRows = []row{
	{
		name: "ws/echo", title: "64 B WebSocket echo, 256 connections",
		method: served, job: "ws-echo load=echo ws=1 conns=256 size=64", contenders: websocketServers,
		metrics: serving, targets: []target{noWebSocketPeer}, allocs: atMost(0),
	},
	{
		name: "ws/echo-16k", title: "16 KiB WebSocket echo, 64 connections",
		method: served, job: "ws-echo load=echo ws=1 conns=64 size=16384", contenders: websocketServers,
		metrics: serving, targets: []target{noWebSocketPeer}, allocs: atMost(0),
	},
	{
		name: "ws/broadcast", title: "bursts of 8 WebSocket messages to 1,000 subscribers",
		method: served, job: "ws-broadcast load=fanout ws=1 conns=1000 size=64 depth=8", quick: "conns=100", contenders: websocketServers,
		metrics: serving, targets: []target{beat(4, "gorilla"), noWebSocketPeer}, allocs: atMost(0),
	},
	{
		name: "ws/idle", title: "resident bytes per idle WebSocket, at 10,000",
		method: served, job: "ws-echo load=idle ws=1 conns=10000 size=64", quick: "conns=1000", contenders: websocketServers,
		metrics: []metric{resident, allocs}, targets: []target{beat(2, "gorilla", "gws", "nbio", "bun")},
	},
}
