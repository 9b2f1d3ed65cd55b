package transport

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	acceptAhead = 32 // clients that may wait for the owner, which takes them a batch a tick
	// maxRepeats of one error, with no client between them, mean that it is for good.
	maxRepeats = 7
	// closeWait is how long the owner stands still for a listener's Close, so that clients
	// are refused and the address is free by the time its own Close returns.
	closeWait = 100 * time.Millisecond
)

// Ended is an Accept error after which no client will come.
type Ended struct{ Err error }

func (e Ended) Error() string { return e.Err.Error() }

// Unwrap returns the listener's error.
func (e Ended) Unwrap() error { return e.Err }

// An acceptGuard accepts in a listener's place.
type acceptGuard interface {
	Accept() (net.Conn, error)
	// Interrupt ends the Accept in progress, and every later one.
	Interrupt()
	// Release follows the last Accept.
	Release()
}

// acceptor is the Listener of any net.Listener. A goroutine accepts while clients are wanted.
type acceptor struct {
	socket    net.Listener
	guard     acceptGuard // may be nil
	addr      net.Addr
	path      *socketPath   // nil unless socket is package net's own Unix listener
	shut      chan struct{} // nil until closing begins, and closed when socket is and Accept has returned
	accepting sync.WaitGroup

	mu        sync.Mutex
	notifier  Notifier
	wanted    bool
	running   bool
	closed    bool
	clients   []Connection
	err       error
	lastFault string
	repeats   int
}

func newAcceptor(socket net.Listener) *acceptor {
	a := &acceptor{socket: socket, addr: socket.Addr()}
	if unix, ok := socket.(*net.UnixListener); ok {
		a.path = newSocketPath(unix)
	}
	return a
}

func (a *acceptor) Start(n Notifier)        { a.notifier = n }
func (a *acceptor) Addr() net.Addr          { return a.addr }
func (*acceptor) Number() (fd int, ok bool) { return -1, false }

func (a *acceptor) Want(events Events) Events {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.wanted = events&Readable != 0
	if !a.running && a.mayAccept() {
		a.running = true
		a.accepting.Go(a.acceptAll)
	}
	a.announce()
	return 0
}

func (a *acceptor) Accept() (c Connection, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case len(a.clients) > 0:
		c, a.clients[0] = a.clients[0], Connection{}
		a.clients = a.clients[1:]
	case a.err != nil:
		err, a.err = a.err, nil
	default:
		err = ErrAgain
	}
	return c, err
}

// File implements [Sharer].
func (a *acceptor) File() (*os.File, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.shut != nil {
		return nil, net.ErrClosed
	}
	file, err := ShareListener(a.socket)
	if err == nil && a.path != nil {
		a.path.shared = true
	}
	return file, err
}

// Drain implements [Drainer].
func (a *acceptor) Drain() []Connection {
	a.closeSocket()
	return a.takeClients()
}

func (a *acceptor) Close(bool) (done bool) {
	done = a.closeSocket()
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	for _, c := range a.takeClients() {
		c.Discard(true) // as the kernel does with those in its own queue
	}
	if !done {
		go func() {
			awaitFor(a.shut, abandonAfter)
			a.notifier.Notify(Closed)
		}()
	}
	return done
}

// closeSocket reports whether the socket is closed and the goroutine has left it.
func (a *acceptor) closeSocket() bool {
	a.mu.Lock()
	again := a.shut != nil
	if !again {
		a.shut = make(chan struct{})
	}
	a.mu.Unlock()
	if again {
		return awaitFor(a.shut, 0)
	}
	go func() {
		defer close(a.shut)
		if a.guard != nil {
			a.guard.Interrupt()
			defer a.guard.Release()
		}
		if a.path != nil {
			a.path.remove()
		} else {
			_ = a.socket.Close() // a listener has no error left to report
		}
		a.accepting.Wait()
	}()
	switch a.socket.(type) {
	case *net.TCPListener, *net.UnixListener:
		return awaitFor(a.shut, abandonAfter)
	}
	return awaitFor(a.shut, closeWait)
}

func (a *acceptor) takeClients() (clients []Connection) {
	a.mu.Lock()
	defer a.mu.Unlock()
	clients, a.clients = a.clients, nil
	return clients
}

func (a *acceptor) mayAccept() bool {
	return a.wanted && a.shut == nil && a.err == nil && len(a.clients) < acceptAhead
}

func (a *acceptor) announce() {
	if a.wanted && a.shut == nil && (len(a.clients) > 0 || a.err != nil) {
		a.notifier.Notify(Readable)
	}
}

func (a *acceptor) acceptAll() {
	accept := a.socket.Accept
	if a.guard != nil {
		accept = a.guard.Accept
	}
	for more := true; more; {
		var c Connection
		conn, err := accept()
		if err == nil {
			c = fromAccepted(conn)
		}
		more = a.publish(c, err)
	}
}

// publish reports whether the goroutine is to go on.
func (a *acceptor) publish(c Connection, err error) (more bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case err != nil:
		a.err = a.classify(err)
	case a.closed:
		c.Discard(true)
	default:
		a.clients, a.lastFault = append(a.clients, c), ""
	}
	a.announce()
	a.running = a.mayAccept()
	return a.running
}

// classify tells the end of the listener from a shortage, or from one client's failure.
func (a *acceptor) classify(err error) error {
	if errors.Is(err, net.ErrClosed) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) {
		return Ended{err}
	}
	if a.lastFault != err.Error() {
		a.lastFault, a.repeats = err.Error(), 0
	}
	a.repeats++
	var temporary interface{ Temporary() bool }
	_, fromSystem := errors.AsType[syscall.Errno](err)
	if a.repeats > maxRepeats && !fromSystem && (!errors.As(err, &temporary) || !temporary.Temporary()) {
		return Ended{err}
	}
	return connError(err)
}
