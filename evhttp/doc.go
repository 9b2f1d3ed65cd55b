// Package evhttp serves an unchanged [net/http.Handler] from an event loop. The loop holds
// the connections, so an idle one has no goroutine and no buffer.
//
// [ListenAndServe] is a whole server on every core. For a loop of your own, give
// [Server.Accept] to [evloop.Loop.Listen], ListenTLS or Serve, and end it with
// [evloop.Loop.Shutdown].
//
// # Where handlers run
//
// By default a handler runs on a goroutine and may block, as under net/http. With
// [Options.OnLoop] it is an [evloop.Task] instead. It then shares the loop's state without
// locks, and is suspended while it waits for the request's body or for room to write.
// Like any task it must not block in other ways; [TaskOf] gives it the means to wait.
//
// # Other protocols
//
// A TLS client that negotiates "h2" is served by net/http's HTTP/2 server, with the same
// handler, options and shutdown. A handler that switches protocols calls [TakeStream] to
// stay on the loop, or hijacks the connection as under net/http.
package evhttp
