// Package oserr makes the errors of every system match the same targets. On Windows
// syscall.ECONNRESET and its like are numbers that Go made up, which no call returns.
package oserr

import (
	"io/fs"
	"net"
	"os"
	"runtime"
	"syscall"
)

// Match returns err, or on Windows a copy that also matches the syscall.Errno which Unix
// has for the same cause. Its text and the types that wrap the cause stay as they are.
func Match(err error) error {
	if runtime.GOOS != "windows" {
		return err
	}
	return matchWindows(err)
}

//nolint:errorlint // it rebuilds the chain, link by link
func matchWindows(err error) error {
	switch e := err.(type) {
	case syscall.Errno:
		if unix, ok := unixErrnos[uintptr(e)]; ok {
			return windowsErrno{e, unix}
		}
	case *os.SyscallError:
		return &os.SyscallError{Syscall: e.Syscall, Err: matchWindows(e.Err)}
	case *fs.PathError:
		return &fs.PathError{Op: e.Op, Path: e.Path, Err: matchWindows(e.Err)}
	case *net.OpError:
		matched := *e
		matched.Err = matchWindows(e.Err)
		return &matched
	}
	return err
}

// windowsErrno is one of Windows' codes, together with Unix's.
type windowsErrno struct{ own, unix syscall.Errno }

func (e windowsErrno) Error() string   { return e.own.Error() }
func (e windowsErrno) Unwrap() []error { return []error{e.own, e.unix} }
func (e windowsErrno) Timeout() bool   { return e.unix.Timeout() }
func (e windowsErrno) Temporary() bool { return e.unix.Temporary() }

// unixErrnos leaves out the codes that os.IsNotExist and its like know, since those
// functions do not unwrap.
var unixErrnos = map[uintptr]syscall.Errno{
	64:    syscall.ECONNRESET,   // ERROR_NETNAME_DELETED
	109:   syscall.EPIPE,        // ERROR_BROKEN_PIPE
	112:   syscall.ENOSPC,       // ERROR_DISK_FULL
	232:   syscall.EPIPE,        // ERROR_NO_DATA
	233:   syscall.EPIPE,        // ERROR_PIPE_NOT_CONNECTED
	1225:  syscall.ECONNREFUSED, // ERROR_CONNECTION_REFUSED
	1231:  syscall.ENETUNREACH,  // ERROR_NETWORK_UNREACHABLE
	1232:  syscall.EHOSTUNREACH, // ERROR_HOST_UNREACHABLE
	1234:  syscall.ECONNREFUSED, // ERROR_PORT_UNREACHABLE
	1236:  syscall.ECONNRESET,   // ERROR_CONNECTION_ABORTED
	10013: syscall.EACCES,       // Winsock's, from here on, have Unix's names after WSA
	10022: syscall.EINVAL,
	10024: syscall.EMFILE,
	10039: syscall.EDESTADDRREQ,
	10040: syscall.EMSGSIZE,
	10042: syscall.ENOPROTOOPT,
	10043: syscall.EPROTONOSUPPORT,
	10045: syscall.ENOTSUP,
	10047: syscall.EAFNOSUPPORT,
	10048: syscall.EADDRINUSE,
	10049: syscall.EADDRNOTAVAIL,
	10050: syscall.ENETDOWN,
	10051: syscall.ENETUNREACH,
	10052: syscall.ENETRESET,
	10053: syscall.ECONNRESET, // WSAECONNABORTED, which a write gets after the peer has closed
	10054: syscall.ECONNRESET,
	10055: syscall.ENOBUFS,
	10056: syscall.EISCONN,
	10057: syscall.ENOTCONN,
	10058: syscall.EPIPE, // WSAESHUTDOWN
	10060: syscall.ETIMEDOUT,
	10061: syscall.ECONNREFUSED,
	10065: syscall.EHOSTUNREACH,
}
