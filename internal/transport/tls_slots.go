package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"runtime"
	"sync"

	"github.com/evloop/evloop/internal/queue"
)

// Slots bounds the handshakes that compute at once, so that a loop keeps a processor:
// Go's scheduler has no priorities. The zero value is ready.
type Slots struct {
	mu      sync.Mutex
	taken   int
	waiting queue.List[chan struct{}]
}

// take waits in line for a slot.
func (s *Slots) take(ctx context.Context) error {
	limit := max(1, runtime.GOMAXPROCS(0)-1)
	s.mu.Lock()
	if s.taken < limit && s.waiting.Len() == 0 {
		s.taken++
		s.mu.Unlock()
		return nil
	}
	place := &queue.Node[chan struct{}]{Value: make(chan struct{})}
	s.waiting.PushBack(place)
	s.mu.Unlock()
	select {
	case <-place.Value:
		return nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.waiting.Has(place) {
		return nil // it was given one meanwhile
	}
	s.waiting.Remove(place)
	return ctx.Err()
}

// give hands a slot to the first in line.
func (s *Slots) give() {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.waiting.Front()
	if next == nil {
		s.taken--
		return
	}
	s.waiting.Remove(next)
	close(next.Value)
}

// takeSlot and giveSlot run on the handshake's goroutine. One that has been interrupted
// goes on without a slot, as far as its next read.
func (h *Handshake) takeSlot() { h.hasSlot = h.ctx.Err() == nil && h.config.Slots.take(h.ctx) == nil }

func (h *Handshake) giveSlot() {
	if h.hasSlot {
		h.hasSlot = false
		h.config.Slots.give()
	}
}

// withoutSlot gives up the slot, if there is one, until the function that it returns is called.
func (h *Handshake) withoutSlot() (again func()) {
	if !h.hasSlot {
		return func() {}
	}
	h.giveSlot()
	return h.takeSlot
}

// adapt returns c, or a copy whose callbacks run without a slot, since they may wait for
// anything. The copy also refuses renegotiation, which would need a goroutine again.
func (h *Handshake) adapt(c *tls.Config) *tls.Config {
	if c == nil || c.Renegotiation == tls.RenegotiateNever && !hasCallbacks(c) && !h.config.FixedRecords {
		return c
	}
	if !h.config.Client && c == h.config.TLS {
		// This makes c create or rotate its ticket keys. A copy would otherwise make its
		// own, and no session could be resumed.
		_, _ = c.DecryptTicket(nil, tls.ConnectionState{})
	}
	c = c.Clone()
	c.Renegotiation = tls.RenegotiateNever
	c.DynamicRecordSizingDisabled = c.DynamicRecordSizingDisabled || h.config.FixedRecords
	unslot(h, &c.GetCertificate)
	unslot(h, &c.GetClientCertificate)
	unslot(h, &c.GetEncryptedClientHelloKeys)
	unslot2(h, &c.WrapSession)
	unslot2(h, &c.UnwrapSession)
	unslotCheck(h, &c.VerifyConnection)
	unslotCheck(h, &c.EncryptedClientHelloRejectionVerify)
	if verify := c.VerifyPeerCertificate; verify != nil {
		c.VerifyPeerCertificate = func(raw [][]byte, chains [][]*x509.Certificate) error {
			defer h.withoutSlot()()
			return verify(raw, chains)
		}
	}
	if choose := c.GetConfigForClient; choose != nil {
		c.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			defer h.withoutSlot()()
			chosen, err := choose(hello)
			return h.adapt(chosen), err
		}
	}
	if c.ClientSessionCache != nil {
		c.ClientSessionCache = sessionCache{h, c.ClientSessionCache}
	}
	return c
}

func hasCallbacks(c *tls.Config) bool {
	return c.GetCertificate != nil || c.GetClientCertificate != nil || c.GetConfigForClient != nil ||
		c.GetEncryptedClientHelloKeys != nil || c.EncryptedClientHelloRejectionVerify != nil ||
		c.VerifyConnection != nil || c.VerifyPeerCertificate != nil ||
		c.WrapSession != nil || c.UnwrapSession != nil || c.ClientSessionCache != nil
}

func unslot[A, R any](h *Handshake, callback *func(A) (R, error)) {
	if fn := *callback; fn != nil {
		*callback = func(a A) (R, error) {
			defer h.withoutSlot()()
			return fn(a)
		}
	}
}

func unslot2[A, B, R any](h *Handshake, callback *func(A, B) (R, error)) {
	if fn := *callback; fn != nil {
		*callback = func(a A, b B) (R, error) {
			defer h.withoutSlot()()
			return fn(a, b)
		}
	}
}

func unslotCheck(h *Handshake, callback *func(tls.ConnectionState) error) {
	if fn := *callback; fn != nil {
		*callback = func(state tls.ConnectionState) error {
			defer h.withoutSlot()()
			return fn(state)
		}
	}
}

type sessionCache struct {
	handshake *Handshake
	cache     tls.ClientSessionCache
}

func (c sessionCache) Get(key string) (*tls.ClientSessionState, bool) {
	defer c.handshake.withoutSlot()()
	return c.cache.Get(key)
}

func (c sessionCache) Put(key string, session *tls.ClientSessionState) {
	defer c.handshake.withoutSlot()()
	c.cache.Put(key, session)
}
