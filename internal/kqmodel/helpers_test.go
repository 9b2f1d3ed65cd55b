//go:build linux

package kqmodel

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	noWait  = &unix.Timespec{}
	patient = &unix.Timespec{Sec: 20}
)

// A rig is a queue and the descriptors of one test. At the end it closes those
// still open and checks that the process holds no more than before.
type rig struct {
	*testing.T
	kq   int
	open map[int]bool
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, open: make(map[int]bool)}
	before := r.countDescriptors()
	t.Cleanup(func() {
		for fd := range r.open {
			r.close(fd)
		}
		if after := r.countDescriptors(); after != before {
			t.Errorf("%d descriptors open, %d before the test", after, before)
		}
	})
	r.kq = r.own(Kqueue())
	return r
}

func (r *rig) countDescriptors() int {
	entries, err := os.ReadDir("/proc/self/fd")
	r.ok(err)
	return len(entries)
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) own(fd int, err error) int {
	r.Helper()
	r.ok(err)
	r.open[fd] = true
	return fd
}

func (r *rig) close(fd int) {
	r.Helper()
	delete(r.open, fd)
	r.ok(Close(fd))
}

func (r *rig) pipe() (rd, wr int) {
	var p [2]int
	err := unix.Pipe2(p[:], unix.O_NONBLOCK)
	return r.own(p[0], err), r.own(p[1], err)
}

func (r *rig) unixPair() (a, b int) {
	p, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	return r.own(p[0], err), r.own(p[1], err)
}

// bound returns a socket on a free loopback port, and its address.
func (r *rig) bound(typ int) (int, unix.Sockaddr) {
	fd := r.own(unix.Socket(unix.AF_INET, typ, 0))
	r.ok(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	addr, err := unix.Getsockname(fd)
	r.ok(err)
	return fd, addr
}

func (r *rig) dial(typ int, addr unix.Sockaddr) int {
	fd := r.own(unix.Socket(unix.AF_INET, typ|unix.SOCK_NONBLOCK, 0))
	if err := unix.Connect(fd, addr); !errors.Is(err, unix.EINPROGRESS) {
		r.ok(err)
	}
	return fd
}

func (r *rig) tcpPair() (a, b int) {
	ln, addr := r.bound(unix.SOCK_STREAM)
	r.ok(unix.Listen(ln, 1))
	a = r.dial(unix.SOCK_STREAM, addr)
	b, _, err := unix.Accept4(ln, unix.SOCK_NONBLOCK)
	return a, r.own(b, err)
}

func (r *rig) write(fd int, s string) {
	r.Helper()
	_, err := unix.Write(fd, []byte(s))
	r.ok(err)
}

func (r *rig) drain(fd int) {
	for buf := make([]byte, 1<<16); ; {
		if n, _ := unix.Read(fd, buf); n <= 0 {
			return
		}
	}
}

func reading(fd int, flags uint16) Kevent_t {
	return Kevent_t{Ident: uint64(fd), Filter: EVFILT_READ, Flags: flags}
}

func writing(fd int, flags uint16) Kevent_t {
	return Kevent_t{Ident: uint64(fd), Filter: EVFILT_WRITE, Flags: flags}
}

func user(id int, flags uint16) Kevent_t {
	return Kevent_t{Ident: uint64(id), Filter: EVFILT_USER, Flags: flags}
}

func trigger(id int, flags uint16) Kevent_t {
	c := user(id, flags)
	c.Fflags = NOTE_TRIGGER
	return c
}

func (r *rig) change(changes ...Kevent_t) {
	r.Helper()
	r.refuse(nil, changes...)
}

// refuse applies changes with no room for echoes and expects the error want.
func (r *rig) refuse(want error, changes ...Kevent_t) {
	r.Helper()
	if _, err := Kevent(r.kq, changes, nil, nil); !errors.Is(err, want) {
		r.Fatalf("changes %+v: got error %v, want %v", changes, err, want)
	}
}

// call is Kevent with room for so many events, carried on past stray signals.
func (r *rig) call(room int, timeout *unix.Timespec, changes ...Kevent_t) ([]Kevent_t, error) {
	events := make([]Kevent_t, room)
	for {
		n, err := Kevent(r.kq, changes, events, timeout)
		if !errors.Is(err, unix.EINTR) {
			return events[:max(n, 0)], err
		}
		changes = nil
	}
}

func (r *rig) take(room int, timeout *unix.Timespec, changes ...Kevent_t) []Kevent_t {
	r.Helper()
	events, err := r.call(room, timeout, changes...)
	r.ok(err)
	return events
}

// same compares keys, order and the EV_EOF and EV_ERROR flags.
func (r *rig) same(got []Kevent_t, want ...Kevent_t) {
	r.Helper()
	if !slices.EqualFunc(got, want, func(g, w Kevent_t) bool {
		return g.Ident == w.Ident && g.Filter == w.Filter && g.Flags&(EV_EOF|EV_ERROR) == w.Flags
	}) {
		r.Fatalf("got events %+v, want %+v", got, want)
	}
}

// expect waits for exactly the events want, and returns the first.
func (r *rig) expect(want ...Kevent_t) Kevent_t {
	r.Helper()
	got := r.take(16, patient)
	r.same(got, want...)
	return got[0]
}

func (r *rig) expectNothing() {
	r.Helper()
	r.same(r.take(16, noWait))
}

func (r *rig) queue() *queue {
	v, _ := queues.Load(r.kq)
	return v.(*queue)
}

// sleeper starts a wait without a timeout and returns once it is asleep.
func (r *rig) sleeper() (result func() ([]Kevent_t, error)) {
	q := r.queue()
	sleepers := func() int {
		q.mu.Lock()
		defer q.mu.Unlock()
		return q.sleepers
	}
	var events []Kevent_t
	done := make(chan error, 1)
	before := sleepers()
	go func() {
		var err error
		events, err = r.call(1, nil)
		done <- err
	}()
	for sleepers() <= before && len(done) == 0 {
		runtime.Gosched()
	}
	return func() ([]Kevent_t, error) {
		err := <-done
		return events, err
	}
}

func (r *rig) panics(what string, fn func()) {
	r.Helper()
	defer func() {
		if recover() == nil {
			r.Errorf("%s did not panic", what)
		}
	}()
	fn()
}
