//go:build !unix

package transport

import "net"

// guardAccept returns nil, since no other process can make a socket blocking here.
func guardAccept(net.Listener) acceptGuard { return nil }
