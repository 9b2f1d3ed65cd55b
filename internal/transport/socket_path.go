package transport

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

// socketPath is the file of a Unix listener.
type socketPath struct {
	original *net.UnixListener // only it knows whether the file is to be removed
	made     bool              // by Listen, so it is
	shared   bool              // another process may have the socket
	absolute string
	file     fs.FileInfo // nil if there is none
}

func newSocketPath(original *net.UnixListener) *socketPath {
	p := &socketPath{original: original}
	p.absolute, _ = filepath.Abs(original.Addr().String()) // empty on failure, which finds no file
	p.file, _ = os.Lstat(p.absolute)
	return p
}

// remove spares a path that a successor has taken over, with this socket or with another.
func (p *socketPath) remove() {
	if p.shared {
		p.original.SetUnlinkOnClose(false)
		_ = p.original.Close() // so that only other holders of the socket count
		p.made = p.made && isAbandoned(p.absolute)
	}
	if p.made || !p.isAt(p.original.Addr().String()) {
		p.original.SetUnlinkOnClose(false)
	}
	if p.made && p.isAt(p.absolute) {
		_ = os.Remove(p.absolute) // as in package net, a failure is nobody's to handle
	}
	_ = p.original.Close() // its first owner may have closed it too
}

func (p *socketPath) isAt(name string) bool {
	now, err := os.Lstat(name)
	return err == nil && p.file != nil && os.SameFile(now, p.file)
}
