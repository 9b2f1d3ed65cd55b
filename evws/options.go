package evws

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// Options configures a [Handler] or a [Dial], which copy it. A zero field means its default.
type Options struct {
	// Subprotocols are those that this end speaks, the preferred first. A server picks
	// its first that the client offers. With none in common, [Conn.Subprotocol] is empty.
	Subprotocols []string
	// Compression offers or accepts permessage-deflate.
	Compression bool

	// MaxMessage limits the bytes of a message received, after inflating. Past it the
	// connection closes with [StatusTooBig]. The default is 16 MiB.
	MaxMessage int
	// MaxBacklog limits the output that waits for a slow peer. Past it the connection is
	// aborted with [evloop.ErrBufferFull]. The default is the loop's [evloop.Options.MaxBacklog].
	MaxBacklog int
	// PingInterval is how often a silent peer is pinged, and how long it has to answer
	// once it has had the time to read what came before. The default is 20 s, and a
	// negative value means never.
	PingInterval time.Duration
	// CloseTimeout is the same allowance for the answer to [Conn.Close]. The default is 5 s.
	CloseTimeout time.Duration

	// CheckOrigin decides whether a server takes a request. It runs where the HTTP
	// handler does, which may be off the loop. The default is [SameOrigin].
	CheckOrigin func(*http.Request) bool

	// Header is added to a client's request, for such as Authorization, Origin and Host.
	Header http.Header
	// TLSConfig is a client's, for wss. See [evloop.Loop.DialTLS].
	TLSConfig *tls.Config
	// HandshakeTimeout limits the whole of a Dial. The default is 30 s.
	HandshakeTimeout time.Duration
}

// withDefaults returns a copy of opts, which may be nil, with every limit set.
func (opts *Options) withDefaults() (Options, error) {
	var o Options
	if opts != nil {
		o = *opts
	}
	if o.MaxMessage < 0 || o.MaxBacklog < 0 || o.CloseTimeout < 0 || o.HandshakeTimeout < 0 {
		return o, errors.New("a limit or a timeout in Options is negative")
	}
	for i, name := range o.Subprotocols {
		if !isToken(name) || slices.Contains(o.Subprotocols[:i], name) {
			return o, fmt.Errorf("subprotocol %q is repeated, or is not an HTTP token", name)
		}
	}
	o.Subprotocols = slices.Clone(o.Subprotocols)
	o.MaxMessage = cmp.Or(o.MaxMessage, 16<<20)
	o.PingInterval = cmp.Or(o.PingInterval, 20*time.Second)
	o.CloseTimeout = cmp.Or(o.CloseTimeout, 5*time.Second)
	o.HandshakeTimeout = cmp.Or(o.HandshakeTimeout, 30*time.Second)
	if o.CheckOrigin == nil {
		o.CheckOrigin = SameOrigin
	}
	return o, nil
}

// settings returns the part of the options that an open connection needs.
func (opts *Options) settings() settings {
	return settings{
		maxMessage:   opts.MaxMessage,
		maxBacklog:   opts.MaxBacklog,
		pingInterval: opts.PingInterval,
		closeTimeout: opts.CloseTimeout,
	}
}
