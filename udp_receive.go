package evloop

import (
	"bytes"
	"errors"
	"net/netip"

	"github.com/evloop/evloop/internal/sys"
)

// ErrTruncated comes with the start of a datagram that was longer than [UDP.SetMaxSize] allows.
var ErrTruncated = errors.New("evloop: datagram was truncated")

const (
	// The inbox grows to this many places as batches fill it. Each fits any datagram,
	// but small ones touch only its first page.
	maxInbox = 16
	// datagramsPerEvent keeps one busy socket from starving the rest of the loop.
	datagramsPerEvent = 64
)

// udpReceiver is the receiving half of a UDP.
type udpReceiver struct {
	onDatagram func([]byte, netip.AddrPort, error)
	maxSize    int
	paused     bool
	kept       []sys.Incoming // the rest of a batch that Pause or a panic cut short
	unreported error          // the latest that the kernel gave
	scheduled  bool           // those two have a delivery in the pending queue
}

// OnDatagram starts receiving, or replaces the function that gets each datagram. p may
// be empty, and is valid during the call only. An IPv4 sender has an IPv4 address, also
// on a dual-stack socket.
//
// With [ErrTruncated], p is the start of the datagram. With any other error there is no
// datagram: a connected socket gets [syscall.ECONNREFUSED], say, after sending to a
// closed port. Receiving goes on in either case.
func (u *UDP) OnDatagram(fn func(p []byte, from netip.AddrPort, err error)) {
	require(fn != nil, "OnDatagram", "callback")
	if !u.closing {
		u.onDatagram = fn
		u.update()
	}
}

// SetMaxSize cuts datagrams that are longer than n bytes, and delivers them with
// [ErrTruncated]. With zero or less, as at first, every datagram arrives whole.
func (u *UDP) SetMaxSize(n int) {
	if u.maxSize = n; n <= 0 {
		u.maxSize = sys.MaxDatagram
	}
}

// Pause stops receiving. Datagrams wait in the kernel, which drops those it has no room for.
func (u *UDP) Pause() {
	u.paused = true
	u.update()
}

// Resume undoes Pause.
func (u *UDP) Resume() {
	u.paused = false
	u.update()
	u.scheduleKept()
}

func (u *UDP) receiving() bool { return u.onDatagram != nil && !u.paused && !u.closing }

// receive handles a readable event. Anything kept goes first, from the pending queue.
func (u *UDP) receive() {
	shared := u.loop.udp
	if shared.inbox == nil {
		shared.growInbox()
	}
	for left := datagramsPerEvent; left > 0 && u.receiving() && u.kept == nil; {
		inbox := shared.inbox
		n, err := shared.batcher.Receive(u.fd, inbox)
		if outOfBuffers(err) {
			u.awaitBuffers(Readable)
		} else if err != nil && !wouldBlock(err) {
			u.report(err)
		}
		if n > 0 && u.shortage != nil && !u.blocked() {
			u.shortage.progress() // but input must not keep a datagram waiting for ever
		}
		u.deliver(inbox[:n], true)
		u.sendGathered() // the peers can work on their replies meanwhile
		if left -= n; n < len(inbox) {
			return
		}
		shared.growInbox()
	}
}

func (sh *udpShared) growInbox() {
	if len(sh.inbox) < maxInbox {
		sh.inbox = append(sh.inbox, sys.Incoming{Data: make([]byte, sys.MaxDatagram)})
	}
}

// deliver calls OnDatagram for as long as the socket is receiving, and keeps the rest.
func (u *UDP) deliver(batch []sys.Incoming, lent bool) {
	defer func() { // also when a panic leaves the run
		if len(batch) == 0 || u.closing {
			return
		}
		for _, d := range batch {
			if lent {
				d.Data = bytes.Clone(d.Data)
			}
			u.kept = append(u.kept, d)
		}
		u.scheduleKept()
	}()
	for len(batch) > 0 && u.receiving() {
		p, from, size := batch[0].Data, batch[0].From, min(len(batch[0].Data), u.maxSize)
		batch = batch[1:]
		var err error
		if size < len(p) {
			err = ErrTruncated
		}
		if u.remote.IsValid() {
			from = u.remote // with its zone as the application spelled it
		}
		u.loop.invoke(funcPC(u.onDatagram), func() { u.onDatagram(p[:size:size], from, err) })
	}
}

// report passes on an error that belongs to the socket, and not to a datagram at hand.
func (u *UDP) report(err error) {
	err = u.opError("read", u.remote, err)
	if u.onDatagram == nil || u.closing {
		u.complain("evloop: UDP socket received an error", err)
		return
	}
	u.unreported = err
	u.scheduleKept()
}

func (u *UDP) scheduleKept() {
	if !u.scheduled && u.receiving() && (u.kept != nil || u.unreported != nil) {
		u.scheduled = true
		u.later(u.deliverKept)
	}
}

func (u *UDP) deliverKept() {
	kept := u.kept
	u.kept, u.scheduled = nil, false
	defer u.scheduleKept() // a panic may have left the error behind
	u.deliver(kept, false)
	if err := u.unreported; err != nil && u.receiving() {
		u.unreported = nil
		u.loop.invoke(funcPC(u.onDatagram), func() { u.onDatagram(nil, u.remote, err) })
	}
}
