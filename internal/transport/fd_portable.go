//go:build !(linux || darwin) || portable

package transport

import (
	"context"
	"errors"
	"net/netip"
	"os"
)

// FD is always "no descriptor", since the portable back end polls none. So only the
// methods that ask about that are ever called, and the embedded transport stays nil.
type FD struct{ Transport }

func (*FD) Number() (fd int, ok bool) { return -1, false }
func (*FD) Peer() netip.AddrPort      { return netip.AddrPort{} }
func (*FD) Used() bool                { return false }
func (*FD) MarkUsed()                 {}
func (*FD) Lend() (fd int)            { return -1 }
func (*FD) Return()                   {}

// SendFile has no socket to send to, since no FD lends one. Files are copied instead.
func SendFile(context.Context, int, *os.File, int64, int64) (int64, error) {
	return 0, errors.ErrUnsupported
}

// WriteLast is Write.
func (f *FD) WriteLast(vec [][]byte) (int, error) { return f.Write(vec) }

// Connect leaves every dial to package net.
func Connect(_, _ string) (c Connection, ok bool) { return c, false }

// Connected is never asked.
func (*FD) Connected() error { return errors.ErrUnsupported }
