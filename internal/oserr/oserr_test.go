package oserr

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
	"testing"
)

func TestWindowsErrorMatchesBothCodesAndKeepsItsShape(t *testing.T) {
	const refused = syscall.Errno(10061)
	original := &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connectex", refused)}
	err := matchWindows(original)
	if !errors.Is(err, refused) || !errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("%#v matches the wrong codes", err)
	}
	if _, ok := err.(*net.OpError); !ok || err.Error() != original.Error() { //nolint:errorlint // the outermost type is the point
		t.Errorf("got %#v", err)
	}
	if errors.Is(original, syscall.ECONNREFUSED) {
		t.Error("the original was changed")
	}
}

func TestBrokenPipesAndTimeoutsAreRecognised(t *testing.T) {
	if err := matchWindows(&fs.PathError{Op: "write", Err: syscall.Errno(232)}); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("%v is not EPIPE", err)
	}
	if err := matchWindows(&net.OpError{Err: os.NewSyscallError("wsarecv", syscall.Errno(10060))}); !os.IsTimeout(err) {
		t.Errorf("%v is no timeout", err)
	}
}

func TestOtherErrorsAreLeftAlone(t *testing.T) {
	for _, err := range []error{nil, io.EOF, syscall.Errno(2)} {
		if got := matchWindows(err); got != err { //nolint:errorlint // identity is the point
			t.Errorf("%v became %#v", err, got)
		}
	}
}
