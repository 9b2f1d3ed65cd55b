//go:build !unix

package transport

import (
	"errors"
	"net"
	"os"
)

func shareDescriptor(uintptr, net.Addr) (*os.File, error) { return nil, errors.ErrUnsupported }

func isRefusal(error) bool { return false }

func isBound(*net.TCPAddr) bool { return false }
