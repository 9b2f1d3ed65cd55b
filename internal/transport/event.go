package transport

// Events is a set of conditions on an endpoint. Readable and Writable have the values
// of the loop's.
type Events uint8

// The conditions.
const (
	Readable Events = 1 << iota
	Writable
	Closed // a Close that had to wait has finished
)

// A Notifier hears from an endpoint whose readiness no poller can see.
type Notifier interface {
	// Notify says that events may hold. Any goroutine may call it, also the loop's own
	// from inside one of the endpoint's methods. It only queues the news.
	Notify(events Events)
}

// An Endpoint is something that a loop waits on: a stream's transport, a listener or a
// datagram socket. Only the loop calls its methods, and none blocks or runs a callback.
type Endpoint interface {
	// Start comes before any other call.
	Start(Notifier)
	// Want replaces the events that the owner waits for. It returns those for which the
	// descriptor beneath, if there is one, must be polled. An endpoint without one
	// notifies instead, as soon as a wanted event holds. Once is enough: the owner calls
	// Want again when it has dealt with the news.
	Want(Events) (poll Events)
}
