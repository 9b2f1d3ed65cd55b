package deflate

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Terms is what the two ends agreed, as one of them needs to know it. The zero Terms
// mean no compression. This end never takes over its own context, whatever is allowed.
type Terms struct {
	WindowBits       uint8 // how far back this end may refer
	PeerKeepsContext bool  // the peer's messages may refer to its earlier ones
}

const (
	name           = "permessage-deflate"
	serverForgets  = "server_no_context_takeover"
	clientForgets  = "client_no_context_takeover"
	serverBitsName = "server_max_window_bits"
	clientBitsName = "client_max_window_bits"

	minBits = 8
	maxBits = 15
)

// Offer is a client's Sec-WebSocket-Extensions. It demands nothing, since a server
// must decline a demand that it cannot meet.
const Offer = name + "; " + clientForgets + "; " + clientBitsName

// parameters is one offer, or the answer to it.
type parameters struct {
	serverForgets, clientForgets bool
	serverBits, clientBits       uint8 // 0 if absent
	clientBitsBare               bool  // present without a value
}

// Enabled reports whether messages may be compressed.
func (t Terms) Enabled() bool { return t.WindowBits != 0 }

// Accept picks the first valid offer among a request's extensions, and returns the
// server's terms and its answer. Neither end may keep its context, so that an idle
// connection holds no window.
func Accept(extensions []string) (terms Terms, answer string) {
	for _, extension := range extensions {
		offer, err := parse(extension)
		if err != nil {
			continue
		}
		terms, answer = Terms{WindowBits: maxBits}, name+"; "+serverForgets+"; "+clientForgets
		if offer.serverBits != 0 {
			terms.WindowBits = offer.serverBits
			answer += fmt.Sprintf("; %s=%d", serverBitsName, offer.serverBits)
		}
		return terms, answer
	}
	return Terms{}, ""
}

// Confirm returns the client's terms for the extensions that answer Offer.
func Confirm(extensions []string) (Terms, error) {
	if len(extensions) == 0 {
		return Terms{}, nil
	}
	answer, err := parse(extensions[0])
	switch {
	case err != nil:
		return Terms{}, err
	case len(extensions) > 1:
		return Terms{}, errors.New("more than one extension")
	case answer.clientBitsBare:
		return Terms{}, errors.New(clientBitsName + " lacks a value")
	}
	terms := Terms{WindowBits: maxBits, PeerKeepsContext: !answer.serverForgets}
	if answer.clientBits != 0 {
		terms.WindowBits = answer.clientBits
	}
	return terms, nil
}

func parse(extension string) (p parameters, err error) {
	first, rest, more := strings.Cut(extension, ";")
	if !strings.EqualFold(strings.TrimSpace(first), name) {
		return p, fmt.Errorf("unknown extension %q", first)
	}
	for more {
		var parameter string
		parameter, rest, more = strings.Cut(rest, ";")
		key, value, hasValue := strings.Cut(parameter, "=")
		key = strings.ToLower(strings.TrimSpace(key))
		bits := windowBits(value)
		switch {
		case key == serverForgets && !hasValue && !p.serverForgets:
			p.serverForgets = true
		case key == clientForgets && !hasValue && !p.clientForgets:
			p.clientForgets = true
		case key == serverBitsName && bits != 0 && p.serverBits == 0:
			p.serverBits = bits
		case key == clientBitsName && (bits != 0 || !hasValue) && p.clientBits == 0 && !p.clientBitsBare:
			p.clientBits, p.clientBitsBare = bits, !hasValue
		default:
			return p, fmt.Errorf("unknown, repeated or invalid parameter %q", parameter)
		}
	}
	return p, nil
}

// windowBits returns 0 for a value that is not valid.
func windowBits(value string) uint8 {
	value = strings.TrimSpace(value)
	for bits := minBits; bits <= maxBits; bits++ {
		if text := strconv.Itoa(bits); value == text || value == `"`+text+`"` {
			return uint8(bits)
		}
	}
	return 0
}
