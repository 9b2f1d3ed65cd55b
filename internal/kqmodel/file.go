//go:build linux

package kqmodel

import (
	"errors"
	"io"
	"math"

	"golang.org/x/sys/unix"
)

// standInError takes the place of the socket error that Darwin puts in Fflags.
// Linux cannot show that error without consuming it. No socket fails with EDOM,
// so a back end that passes it on is found out.
const standInError = uint32(unix.EDOM)

// A kind is a class of descriptors that the filters treat alike.
type kind uint8

const (
	other kind = iota // terminals and other devices
	regular
	pipe
	namedFIFO
	tcp
	unixStream
	messageSocket
)

// A file is a descriptor as one filter of one queue sees it.
type file struct {
	fd       int
	set      int // the epoll set it is in, unless it is regular
	kind     kind
	dev, ino uint64
}

// A state is what a filter finds when it looks at its source.
type state struct {
	fires, eof bool
	failed     bool // a socket error is pending
	data       int64
}

// watch checks that Darwin would accept k, and has set report its activity.
func watch(set int, k key, serial int32) (*file, unix.Errno) {
	fd := int(k.ident)
	var st unix.Stat_t
	if k.ident > math.MaxInt32 || unix.Fstat(fd, &st) != nil {
		return nil, unix.EBADF
	}
	if _, isQueue := queues.Load(fd); isQueue {
		if k.filter == EVFILT_READ {
			panic("kqmodel: not modelled: one queue watching another")
		}
		return nil, unix.EINVAL
	}
	if devTTY := unix.Mkdev(5, 0); st.Mode&unix.S_IFMT == unix.S_IFCHR && st.Rdev == devTTY {
		return nil, unix.EINVAL
	}
	f := &file{fd: fd, set: set, kind: kindOf(fd, st.Mode), dev: st.Dev, ino: st.Ino}
	if f.kind == regular {
		return f, 0
	}
	ev := unix.EpollEvent{Events: unix.EPOLLET | unix.EPOLLOUT, Fd: int32(fd), Pad: serial}
	if k.filter == EVFILT_READ {
		ev.Events = unix.EPOLLET | unix.EPOLLIN | unix.EPOLLRDHUP
	}
	err := unix.EpollCtl(set, unix.EPOLL_CTL_ADD, fd, &ev)
	if errors.Is(err, unix.EEXIST) { // left over from a close behind our back
		err = unix.EpollCtl(set, unix.EPOLL_CTL_MOD, fd, &ev)
	}
	errno, _ := errors.AsType[unix.Errno](err)
	if errno == unix.EPERM { // a directory, or a device such as /dev/null
		errno = unix.EINVAL
	}
	return f, errno
}

func kindOf(fd int, mode uint32) kind {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return regular
	case unix.S_IFIFO:
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.PIPEFS_MAGIC {
			return pipe
		}
		return namedFIFO
	case unix.S_IFSOCK:
		if typ, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); typ != unix.SOCK_STREAM {
			return messageSocket
		}
		if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); domain == unix.AF_UNIX {
			return unixStream
		}
		return tcp
	}
	return other
}

// unwatch takes the descriptor out of its set. That fails, harmlessly, if it is
// regular or already closed.
func (f *file) unwatch() {
	_ = unix.EpollCtl(f.set, unix.EPOLL_CTL_DEL, f.fd, nil)
}

// stillOpen reports whether the number still names the file that was watched.
// If not, the caller must call unwatch.
func (f *file) stillOpen() bool {
	if f.kind == regular {
		var st unix.Stat_t
		return unix.Fstat(f.fd, &st) == nil && st.Dev == f.dev && st.Ino == f.ino
	}
	// epoll knows an entry by number and open file together, which is more exact
	// than an inode: the two ends of a pipe share one, as do all eventfds.
	return errors.Is(unix.EpollCtl(f.set, unix.EPOLL_CTL_ADD, f.fd, &unix.EpollEvent{}), unix.EEXIST)
}

func (f *file) readState() state {
	if f.kind == regular {
		var st unix.Stat_t
		offset, err := unix.Seek(f.fd, 0, io.SeekCurrent)
		if err != nil || unix.Fstat(f.fd, &st) != nil {
			return state{}
		}
		return state{fires: offset < st.Size, data: st.Size - offset}
	}
	got := f.poll(unix.POLLIN)
	if f.kind == namedFIFO {
		got &^= unix.POLLHUP // Darwin does not notice the last writer leaving
	}
	if got == 0 {
		return state{}
	}
	return state{
		fires:  true,
		eof:    got&(unix.POLLRDHUP|unix.POLLHUP) != 0,
		failed: f.isStream() && got&unix.POLLERR != 0,
		data:   f.unread(),
	}
}

// writeState gives 1 for the free space, which on Linux says nothing about Darwin's.
func (f *file) writeState() state {
	got := f.poll(unix.POLLOUT)
	eof := got&unix.POLLHUP != 0 || f.kind == pipe && got&unix.POLLERR != 0 || f.shutForWriting()
	if !eof && got&(unix.POLLOUT|unix.POLLERR) == 0 {
		return state{}
	}
	return state{fires: true, eof: eof, failed: f.isStream() && got&unix.POLLERR != 0, data: 1}
}

// poll returns which of events and the error and hang-up conditions hold.
func (f *file) poll(events int16) int16 {
	fds := [...]unix.PollFd{{Fd: int32(f.fd), Events: events | unix.POLLRDHUP}}
	for {
		if _, err := unix.Poll(fds[:], 0); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	got := fds[0].Revents &^ unix.POLLNVAL
	if f.isStream() && got&(unix.POLLHUP|unix.POLLRDHUP|unix.POLLERR) == unix.POLLHUP {
		return 0 // never connected: Linux calls that a hang-up, Darwin is silent
	}
	return got
}

func (f *file) isStream() bool { return f.kind == tcp || f.kind == unixStream }

// unread returns the bytes or connections waiting, or 1 where Linux will not say.
func (f *file) unread() int64 {
	if n, err := unix.IoctlGetUint32(f.fd, unix.TIOCINQ); err == nil {
		return int64(n)
	}
	if info, err := unix.GetsockoptTCPInfo(f.fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
		return int64(info.Unacked) // a listener's backlog
	}
	return 1
}

// shutForWriting reports a half-close of our own, which poll does not show.
func (f *file) shutForWriting() bool {
	switch f.kind {
	case unixStream:
		return errors.Is(unix.Send(f.fd, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT), unix.EPIPE)
	case tcp:
		// An empty send would consume a pending error here, so ask for the
		// connection's state, which is the first byte of TCP_INFO.
		s, err := unix.GetsockoptByte(f.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err == nil && (s == unix.BPF_TCP_FIN_WAIT1 || s == unix.BPF_TCP_FIN_WAIT2)
	}
	return false
}
