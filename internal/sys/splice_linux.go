//go:build !portable

package sys

import (
	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// A Relay is a pipe through which bytes pass between descriptors without being
// copied to the process. If Fill or Drain fails in a way that Refused recognizes, it has
// moved nothing: Read gives what the relay holds, and the rest can be copied.
type Relay struct{ r, w int }

// NewRelay returns a relay that holds up to size bytes.
func NewRelay(size int) (*Relay, error) {
	var fds [2]int
	if _, err := try(fault.Open, func() (int, error) { return 0, unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK) }); err != nil {
		return nil, err
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, size) // a smaller pipe only moves less at a time
	return &Relay{fds[0], fds[1]}, nil
}

// Fill moves up to n bytes from fd into the relay. It returns 0 and nil at the end.
func (r *Relay) Fill(fd, n int) (int, error) {
	KeepNonblocking(fd) // SPLICE_F_NONBLOCK covers only the pipe
	return splice(fault.SpliceIn, fd, r.w, n)
}

// Drain moves up to n bytes from the relay to fd.
func (r *Relay) Drain(fd, n int) (int, error) {
	KeepNonblocking(fd)
	return splice(fault.SpliceOut, r.r, fd, n)
}

// Read copies bytes out of the relay.
func (r *Relay) Read(p []byte) (int, error) { return Read(r.r, false, p) }

// Close releases the relay.
func (r *Relay) Close() {
	_, _ = unix.Close(r.r), unix.Close(r.w) // closing a pipe cannot fail
}

func splice(kind fault.Call, from, to, n int) (int, error) {
	return try(kind, func() (int, error) {
		moved, err := unix.Splice(from, nil, to, nil, fault.Size(kind, n), unix.SPLICE_F_NONBLOCK|unix.SPLICE_F_MOVE)
		return int(moved), err //nolint:unconvert // an int64 on 64-bit systems
	})
}
