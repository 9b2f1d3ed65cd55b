package evloop

// features is the state that the things built on the core keep for each loop. The
// core only carries it, and reaches them through resource, source, flusher,
// requestOwner and pendingItem.
type features struct {
	streams  streamShared
	udp      *udpShared // nil until the first socket
	tasks    taskState
	shutdown shutdown
}
