package evloop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/debug"
)

var (
	// ErrClosed reports the use of a closed loop or handle, or work that closing
	// cut short. It matches [net.ErrClosed].
	ErrClosed error = closedError{}
	// ErrRunning reports an attempt to run or close a loop that is running.
	ErrRunning = errors.New("evloop: loop is running")
	// ErrQueueFull reports that a queue of posts, jobs or messages is at its limit.
	ErrQueueFull = errors.New("evloop: queue is full")
	// ErrBufferFull reports that buffered input or output passed its limit.
	ErrBufferFull = errors.New("evloop: buffer is full")
)

var errCallOnLoop = errors.New("evloop: Call from the loop's own callback or task would wait for itself; call the function directly, or use Post")

// errGoexit stands in for the panic value of a function that called runtime.Goexit.
var errGoexit = errors.New("runtime.Goexit was called")

// errSimulated refuses what a host of package evsim cannot do.
func errSimulated(what string) error {
	return fmt.Errorf("evloop: %s would reach outside the simulation or break its replay: %w", what, errors.ErrUnsupported)
}

type closedError struct{}

func (closedError) Error() string { return "evloop: closed" }
func (closedError) Unwrap() error { return net.ErrClosed }

// PanicError is a recovered panic.
type PanicError struct {
	Value any    // what was passed to panic
	Stack []byte // the panicking goroutine's stack
}

// Error describes the panic's value.
func (e *PanicError) Error() string { return fmt.Sprint("evloop: panic: ", e.Value) }

// Unwrap returns Value if it is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

func (e *PanicError) logArgs() []any { return []any{"panic", e.Value, "stack", string(e.Stack)} }

// newPanicError wraps the result of recover. It must be called while the deferred
// function is running, when the stack still shows the cause.
func newPanicError(recovered any) *PanicError {
	switch v := recovered.(type) {
	case *PanicError:
		return v // passed on from another stack, which is the one of interest
	case nil:
		recovered = errGoexit
	}
	return &PanicError{Value: recovered, Stack: debug.Stack()}
}

// catch calls fn, and then after, with nil if fn returned and otherwise with its panic
// or Goexit. The panic ends there; a Goexit goes on once after has returned.
func catch(fn func(), after func(*PanicError)) {
	returned := false
	defer func() {
		if returned {
			after(nil)
		} else {
			after(newPanicError(recover()))
		}
	}()
	fn()
	returned = true
}

// isCancellation reports whether err only says that work was called off.
func isCancellation(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrClosed)
}

// isFailure reports whether err, the result of work under ctx, is more than its cancellation.
// A deadline that is not that of ctx is the work's own, and missing it is a failure.
func isFailure(ctx context.Context, err error) bool {
	return err != nil && (!isCancellation(err) || errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil)
}

// logUnclaimed logs an error that no callback or waiter gets, unless it is nil or a cancellation.
func (l *Loop) logUnclaimed(at site, err error) {
	if err != nil && !isCancellation(err) {
		l.logFailure(at, err)
	}
}

func (l *Loop) logFailure(at site, err error) {
	args := []any{"error", err}
	if at.pc != 0 {
		args = append(args, "func", funcAt(at.pc).String())
	}
	var panicked *PanicError
	if errors.As(err, &panicked) {
		args = append(args, "stack", string(panicked.Stack))
	}
	l.logger().Error("evloop: "+at.kind+" failed, with no callback to tell", args...)
}

// noteLoss has a Close in progress return the first loss of written data.
func (l *Loop) noteLoss(format string, args ...any) {
	if l.isClosing() && l.teardown.dropped == nil {
		l.teardown.dropped = fmt.Errorf(format, args...)
	}
}

// require panics unless the argument called what was given to the function called where.
func require(given bool, where, what string) {
	if !given {
		panicNil(where, what)
	}
}

//go:noinline
func panicNil(where, what string) { panic("evloop: " + where + ": nil " + what) }
