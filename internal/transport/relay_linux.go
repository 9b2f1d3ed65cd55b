//go:build !portable

package transport

import "github.com/evloop/evloop/internal/sys"

// RelaySize is the most that a Relay moves at once.
const RelaySize = 1 << 20

// Relay moves bytes between two TCP sockets without copying them out of the kernel.
// One serves all of a loop's pipes, since each leaves it empty. The zero value is ready.
type Relay struct {
	pipe    *sys.Relay
	users   int
	refused bool // the system does not splice, so the users copy
}

// Join reports whether the relay can be used. If so, Leave must follow.
func (r *Relay) Join() bool {
	if r.users == 0 {
		pipe, err := sys.NewRelay(RelaySize)
		if err != nil {
			return false // out of descriptors, and copying needs none
		}
		r.pipe, r.refused = pipe, false
	}
	r.users++
	return true
}

// Leave releases the relay's descriptors along with its last user.
func (r *Relay) Leave() {
	r.users--
	if r.users == 0 {
		r.pipe.Close()
	}
}

// Fill moves up to n bytes from src into the relay. If it moves none and there is no
// error, src must be read instead: splicing also stops at urgent data, and may be refused.
func (r *Relay) Fill(src *FD, n int) (int, error) {
	if r.refused {
		return 0, nil
	}
	n, err := r.pipe.Fill(int(src.fd), n)
	return n, r.unlessRefused(err)
}

// Drain moves up to n bytes from the relay to dst, and none if the system refuses to splice.
func (r *Relay) Drain(dst *FD, n int) (int, error) {
	n, err := r.pipe.Drain(int(dst.fd), n)
	err = r.unlessRefused(err)
	dst.noteWrite(err)
	return n, err
}

// Read copies out what Drain left.
func (r *Relay) Read(p []byte) (int, error) { return r.pipe.Read(p) }

func (r *Relay) unlessRefused(err error) error {
	if !sys.Refused(err) {
		return err
	}
	r.refused = true
	return nil
}
