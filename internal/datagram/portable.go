//go:build !(linux || darwin) || portable

package datagram

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/oserr"
	"github.com/evloop/evloop/internal/transport"
)

const (
	readAhead  = 256 << 10        // bytes of datagrams, beyond which the rest wait in the kernel
	retryDelay = time.Millisecond // between two tries of a socket that is full, or that fails
)

var errSource = fmt.Errorf("the portable back end cannot choose a wildcard socket's source: %w", errors.ErrUnsupported)

// portable is a Socket on package net. A goroutine reads ahead while the owner wants input.
// Sending happens in place, so that what has been sent when the loop ends is as elsewhere.
type portable struct {
	conn     *net.UDPConn
	raw      syscall.RawConn
	addrs    Addrs
	notifier transport.Notifier
	retry    *time.Timer
	reader   sync.WaitGroup
	started  bool

	mu       sync.Mutex
	changed  sync.Cond // wakes the reader
	wanted   bool
	closed   bool
	received []Incoming
	size     int   // of received, in bytes
	err      error // what came after received
}

// Adopt takes over conn with its options and waiting datagrams. On failure it is left as it was.
func Adopt(conn *net.UDPConn, _ *Buffers) (Socket, error) {
	local, ok := conn.LocalAddr().(*net.UDPAddr)
	if !ok {
		return nil, syscall.EINVAL
	}
	addrs := Addrs{Local: addrPort(local), Remote: addrPort(conn.RemoteAddr()), IPv6: isIPv6(local)}
	own, err := takeOver(conn)
	if err != nil {
		return nil, err
	}
	raw, _ := own.SyscallConn() // it fails only for a nil connection
	s := &portable{conn: own, raw: raw, addrs: addrs}
	s.changed.L = &s.mu
	return s, nil
}

func (s *portable) Start(n transport.Notifier) { s.notifier = n }
func (*portable) Descriptor() int              { return -1 }
func (s *portable) Addrs() Addrs               { return s.addrs }

func (s *portable) Want(events transport.Events) transport.Events {
	if events&transport.Writable != 0 && s.retry == nil {
		s.retry = time.AfterFunc(retryDelay, func() { s.notifier.Notify(transport.Writable) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wanted = events&transport.Readable != 0
	switch {
	case !s.wanted:
	case !s.started:
		s.started = true
		s.reader.Go(s.read)
	case len(s.received) > 0 || s.err != nil:
		s.notifier.Notify(transport.Readable)
	default:
		s.changed.Signal()
	}
	return 0
}

func (s *portable) Receive(batch []Incoming) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Signal()
	n = min(len(batch), len(s.received))
	for i, d := range s.received[:n] {
		s.size -= len(d.Data)
		batch[i] = Incoming{Data: append(batch[i].Data[:0], d.Data...), From: d.From}
	}
	clear(s.received[:n])
	s.received = s.received[n:]
	switch {
	case len(s.received) == 0 && s.err != nil:
		err, s.err = s.err, nil
	case n == 0:
		err = syscall.EAGAIN
	}
	return n, err
}

func (s *portable) Send(batch []Outgoing) (int, error) {
	s.stopRetry()
	for n, d := range batch {
		if d.Route.Source.IsValid() {
			return n, errSource
		}
		if err := s.send(d); err != nil {
			return n, cause(err)
		}
	}
	return len(batch), nil
}

func (s *portable) Control(fn func(fd int) error) (err error) {
	closed := s.raw.Control(func(fd uintptr) { err = fn(int(fd)) })
	return cmp.Or(closed, err)
}

func (s *portable) Close() {
	s.stopRetry()
	s.mu.Lock()
	s.closed = true
	s.changed.Signal()
	s.mu.Unlock()
	_ = s.conn.Close() // a UDP socket has no error left to report
	s.reader.Wait()
}

func (s *portable) stopRetry() {
	if s.retry != nil {
		s.retry.Stop()
		s.retry = nil
	}
}

// read runs on a goroutine until the socket is closed.
func (s *portable) read() {
	buf := make([]byte, MaxSize)
	for failures := 0; s.awaitRoom(); {
		n, from, err := s.conn.ReadFromUDPAddrPort(buf)
		s.mu.Lock()
		if err == nil {
			s.received = append(s.received, Incoming{Data: bytes.Clone(buf[:n]), From: unmapped(from)})
			s.size += n
			failures = 0
		} else {
			s.err = cause(err)
			failures++
		}
		if s.wanted && !s.closed {
			s.notifier.Notify(transport.Readable)
		}
		s.mu.Unlock()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if failures > 1 {
			time.Sleep(retryDelay)
		}
	}
}

// awaitRoom returns false once the socket is closed.
func (s *portable) awaitRoom() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.closed && (!s.wanted || s.err != nil || len(s.received) >= MaxBatch || s.size >= readAhead) {
		s.changed.Wait()
	}
	return !s.closed
}

// cause takes away the wrappers of package net, since the owner adds its own.
func cause(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		err = call.Err
	}
	return oserr.Match(err)
}

// isIPv6 tells the family of a socket by its address, which is mapped if it is dual-stack
// and connected over IPv4. That has one peer, so its family does not matter.
func isIPv6(local *net.UDPAddr) bool { return local.IP.To4() == nil }
