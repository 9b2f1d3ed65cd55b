// Package evws is WebSocket (RFC 6455) on an [evloop.Loop], as server and as client.
// An idle connection holds no goroutine, no buffer and no timer of its own.
//
// [Handler] upgrades requests under package evhttp or net/http, and [Dial] connects to
// a server. Either gives a [Conn], which belongs to its loop like a stream: its
// callbacks run there, and other goroutines reach it through [evloop.Loop.Post].
//
// By default another site's origin is refused, a message is at most 16 MiB after
// inflating, pings find a dead peer, a peer that falls too far behind is closed with an
// error, and [evloop.Loop.Shutdown] closes every connection with code 1001.
// Compression (RFC 7692) is off. See [Options].
package evws
