//go:build !kqueuemodel && !portable

package evloop

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// poller is the epoll back end. It never blocks in epoll_wait. It parks the loop's
// goroutine on the epoll descriptor in Go's own network poller, which frees the
// processor and makes a wake-up a scheduler operation instead of a thread switch.
type poller struct {
	epoll int
	file  *os.File // owns epoll; its read deadline is the wake-up
	conn  syscall.RawConn
	past  time.Time          // an expired deadline; being monotonic saves the runtime a clock read
	try   func(uintptr) bool // fetch, bound once so that waiting does not allocate

	// The runtime's own timers round up to a millisecond, so deadlines use a timerfd.
	timer int
	armed instant

	events [pollBatch]unix.EpollEvent
	ready  []readiness
	err    error
}

func (p *poller) open() (err error) {
	p.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	// NewFile registers only what is non-blocking, and only a deadline shows whether it did.
	err = os.NewSyscallError("fcntl", unix.SetNonblock(p.epoll, true))
	p.file = os.NewFile(uintptr(p.epoll), "epoll")
	err = errors.Join(err, p.file.SetReadDeadline(time.Time{}))
	if err == nil {
		p.conn, err = p.file.SyscallConn()
	}
	if err == nil {
		err = p.openTimer()
	}
	if err != nil {
		return errors.Join(err, p.file.Close())
	}
	p.past = time.Now().Add(-time.Second)
	p.try = func(uintptr) bool { return p.fetch() }
	return nil
}

func (p *poller) openTimer() (err error) {
	if errno := fault.Errno(fault.Open); errno != 0 {
		return os.NewSyscallError("timerfd_create", errno)
	}
	p.timer, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("timerfd_create", err)
	}
	// Edge-triggered, so that an expiry needs no read.
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: int32(p.timer)}
	if err := unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, p.timer, &event); err != nil {
		return errors.Join(os.NewSyscallError("epoll_ctl", err), unix.Close(p.timer))
	}
	return nil
}

func (p *poller) set(fd int, from, to Events) error {
	op := unix.EPOLL_CTL_MOD
	if from == 0 {
		op = unix.EPOLL_CTL_ADD
	} else if to == 0 {
		op = unix.EPOLL_CTL_DEL // an empty mask would still report hang-ups
	}
	event := unix.EpollEvent{Fd: int32(fd)}
	if to&Readable != 0 {
		event.Events |= unix.EPOLLIN
	}
	if to&Writable != 0 {
		event.Events |= unix.EPOLLOUT
	}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.epoll, op, fd, &event))
}

func (p *poller) poll() ([]readiness, error) {
	p.fetch()
	return p.ready, p.err
}

// fetch fills p.ready and reports whether the kernel had anything to say.
func (p *poller) fetch() bool {
	p.ready = p.ready[:0]
	// With a zero timeout the call cannot block, so the scheduler need not be told.
	n, errno := uintptr(0), fault.Errno(fault.Poll)
	if errno == 0 {
		n, _, errno = syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll),
			uintptr(unsafe.Pointer(&p.events[0])), pollBatch, 0, 0, 0)
	}
	if errno == unix.EINTR {
		return p.fetch() // it must not pass for "nothing is ready", on which a virtual clock would jump
	} else if errno != 0 {
		p.err = os.NewSyscallError("epoll_wait", errno)
		return true
	}
	for i := range n {
		e := &p.events[i]
		if int(e.Fd) == p.timer {
			continue
		}
		var events Events
		if e.Events&(unix.EPOLLIN|unix.EPOLLERR|unix.EPOLLHUP) != 0 {
			events |= Readable
		}
		if e.Events&(unix.EPOLLOUT|unix.EPOLLERR|unix.EPOLLHUP) != 0 {
			events |= Writable
		}
		p.ready = append(p.ready, readiness{e.Fd, events})
	}
	return n > 0
}

func (p *poller) wait(now, deadline instant) ([]readiness, error) {
	// A timer that is set too early is left alone: one needless wake-up is cheaper
	// than a system call each time the first deadline is pushed back.
	if deadline != never && (deadline < p.armed || p.armed <= now) {
		const longest = 24 * time.Hour // fits a 32-bit timespec
		d := min(time.Duration(deadline-now), longest)
		spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}
		if err := unix.TimerfdSettime(p.timer, 0, &spec, nil); err != nil {
			return nil, os.NewSyscallError("timerfd_settime", err)
		}
		p.armed = now.add(d)
	}
	// The runtime watches by edge and forgets earlier edges on entering Read, so the
	// look that comes before parking has to be made inside it.
	if err := p.conn.Read(p.try); err != nil {
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, err
		}
		if err := p.file.SetReadDeadline(time.Time{}); err != nil {
			return nil, err
		}
		return nil, nil
	}
	return p.ready, p.err
}

func (p *poller) wake() {
	_ = p.file.SetReadDeadline(p.past) // fails only once closed
}

func (p *poller) close() error {
	return errors.Join(os.NewSyscallError("close", unix.Close(p.timer)), p.file.Close())
}
