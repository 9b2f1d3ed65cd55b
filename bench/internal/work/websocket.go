package work

// RegisterWebSocket registers the WebSocket workloads:
//
//	ws-echo       send back each message
//	ws-broadcast  greet each connection, and send it every message, framed once if the library can
func RegisterWebSocket(serve func(broadcast bool)) {
	Register("ws-echo", func() { serve(false) })
	Register("ws-broadcast", func() { serve(true) })
}

// FrameRoom returns a buffer size that holds one message of the workload with its header, so that a
// peer needs one system call for it and no more memory.
func FrameRoom() int { return max(Int("size")+64, 1024) }
