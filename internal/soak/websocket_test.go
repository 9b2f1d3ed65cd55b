package soak

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/evloop/evloop/evws"
)

// The first byte of a frame, from RFC 6455 and 7692.
const (
	opContinuation = 0x0
	opText         = 0x1
	opBinary       = 0x2
	opClose        = 0x8
	opPing         = 0x9
	opPong         = 0xa
	opBits         = 0x0f
	deflatedBit    = 0x40
	finalBit       = 0x80
)

// The ways in which a WebSocket ends. The client names one in its request.
const (
	clientCloses = "client"
	serverCloses = "server" // when it gets closeRequest
	clientLeaves = "leaving"

	closeRequest = "please close" // no payload is spelt like this
	closeCode    = 4321
)

type message struct {
	op byte
	p  []byte
}

// webSocketHandler echoes messages, and pauses now and then.
func (r *round) webSocketHandler() http.Handler {
	opts := &evws.Options{Compression: true, PingInterval: patience, CloseTimeout: patience}
	return evws.Handler(r.loop, opts, func(ws *evws.Conn, req *http.Request) {
		ending, closed, pay := req.URL.RawQuery, false, r.owe("a WebSocket's OnClose")
		ws.OnMessage(func(kind evws.Kind, p []byte) {
			if closed {
				r.failf("a message came after OnClose")
			}
			if string(p) == closeRequest {
				_ = ws.Close(closeCode, "") // a failure reaches OnClose
				return
			}
			_ = ws.Send(kind, p) // as does this one
			if r.rng.IntN(8) == 0 {
				ws.Pause()
				r.loop.AfterFunc(upTo(r.rng, 2*time.Millisecond), ws.Resume)
			}
		})
		ws.OnClose(func(err error) {
			pay()
			closed = true
			want := closeCode
			if ending == clientLeaves {
				want = evws.StatusAbnormal
			}
			if code, _ := ws.CloseStatus(); code != want && !r.cutting.Load() {
				r.failf("a WebSocket (ending: %s) closed with %d, want %d: %v", ending, code, want, err)
			}
		})
	})
}

// webSocket is the client's side. It does its own framing, so that evws is not its own witness.
type webSocket struct {
	*client
	deflater *flate.Writer // nil without compression
	out      []byte
	pings    int // that have no pong yet
}

func (c *client) talkWebSocket() error {
	ending := [...]string{clientCloses, serverCloses, clientLeaves}[c.rng.IntN(3)]
	ws := &webSocket{client: c}
	if err := ws.open(ending, c.rng.IntN(2) == 0); err != nil {
		return err
	}
	for range 1 + c.rng.IntN(4) {
		if err := ws.echo(); err != nil {
			return err
		}
	}
	code := binary.BigEndian.AppendUint16(nil, closeCode)
	switch ending {
	case clientLeaves:
		defer c.leave()
		ws.queue(ws.newMessage())
		_, err := c.conn.Write(ws.out[:c.rng.IntN(len(ws.out)+1)])
		return err
	case serverCloses:
		ws.queue(message{opText, []byte(closeRequest)})
		if err := ws.flush(message{opClose, code}); err != nil {
			return err
		}
		ws.queueFrame(finalBit|opClose, code)
		if err := ws.flush(); err != nil {
			return err
		}
	default:
		last := ws.newMessage()
		ws.queue(last)
		ws.queueFrame(finalBit|opClose, code)
		if err := ws.flush(last, message{opClose, code}); err != nil {
			return err
		}
	}
	if ws.pings != 0 {
		return fmt.Errorf("%d pings had no pong", ws.pings)
	}
	return expectEnd(c.in)
}

func (ws *webSocket) open(ending string, compress bool) error {
	request := "GET /ws?" + ending + " HTTP/1.1\r\nHost: soak\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
	if compress {
		request += "Sec-WebSocket-Extensions: permessage-deflate; server_no_context_takeover; client_no_context_takeover\r\n"
		ws.deflater, _ = flate.NewWriter(nil, flate.BestSpeed) // the level is valid
	}
	return ws.exchange([]byte(request+"\r\n"), false, func() error {
		res, err := http.ReadResponse(ws.in, nil)
		if err != nil {
			return err
		}
		agreed := strings.HasPrefix(res.Header.Get("Sec-WebSocket-Extensions"), "permessage-deflate")
		if res.StatusCode != http.StatusSwitchingProtocols || agreed != compress {
			return fmt.Errorf("the upgrade got %s and %v", res.Status, res.Header)
		}
		return res.Body.Close()
	})
}

func (ws *webSocket) echo() error {
	messages := make([]message, 1+ws.rng.IntN(8))
	for i := range messages {
		messages[i] = ws.newMessage()
		ws.queue(messages[i])
	}
	return ws.flush(messages...)
}

// newMessage returns bytes that do not compress, or text that does.
func (ws *webSocket) newMessage() message {
	_, p := ws.payload(ws.rng, 17)
	if ws.rng.IntN(2) == 0 {
		return message{opBinary, p}
	}
	return message{opText, hex.AppendEncode(nil, p)}
}

// queue frames m, sometimes in fragments with a ping between them.
func (ws *webSocket) queue(m message) {
	first, p := m.op, m.p
	if ws.deflater != nil && ws.rng.IntN(4) > 0 {
		var b bytes.Buffer
		ws.deflater.Reset(&b)
		_, _ = ws.deflater.Write(p) // to memory
		_ = ws.deflater.Flush()
		first, p = first|deflatedBit, b.Bytes()[:b.Len()-4]
	}
	for ws.rng.IntN(4) == 0 {
		n := ws.rng.IntN(len(p) + 1)
		ws.queueFrame(first, p[:n])
		first, p = opContinuation, p[n:]
		if ws.pings == 0 { // several may share one pong
			ws.queueFrame(finalBit|opPing, nil)
			ws.pings++
		}
	}
	ws.queueFrame(finalBit|first, p)
}

func (ws *webSocket) queueFrame(first byte, p []byte) {
	ws.out = appendMaskedFrame(ws.out, first, p, ws.rng)
}

func appendMaskedFrame(out []byte, first byte, p []byte, rng *rand.Rand) []byte {
	const masked = 0x80
	switch n := len(p); {
	case n < 126:
		out = append(out, first, masked|byte(n))
	case n < 1<<16:
		out = binary.BigEndian.AppendUint16(append(out, first, masked|126), uint16(n))
	default:
		out = binary.BigEndian.AppendUint64(append(out, first, masked|127), uint64(n))
	}
	key := binary.BigEndian.AppendUint32(nil, rng.Uint32())
	out = append(out, key...)
	for i, b := range p {
		out = append(out, b^key[i%4])
	}
	return out
}

// flush sends what is queued, and expects the messages.
func (ws *webSocket) flush(want ...message) error {
	out := ws.out
	ws.out = nil
	return ws.exchange(out, false, func() error {
		for _, m := range want {
			got, err := ws.readMessage()
			switch {
			case err != nil:
				return err
			case got.op == m.op && bytes.Equal(got.p, m.p):
				ws.count("WebSocket messages", 1)
			case got.op == opClose:
				return fmt.Errorf("the server closed with %q", got.p)
			default:
				return fmt.Errorf("%w message: kind %d and %d bytes, want %d and %d", errWrong, got.op, len(got.p), m.op, len(m.p))
			}
		}
		return nil
	})
}

func (ws *webSocket) readMessage() (m message, err error) {
	first, p, err := ws.readFrame()
	for err == nil && first&opBits == opPong {
		ws.pings--
		first, p, err = ws.readFrame()
	}
	if err == nil && first&deflatedBit != 0 {
		const tail = "\x00\x00\xff\xff" + "\x01\x00\x00\xff\xff" // what the sender cut off, and a final block
		p, err = io.ReadAll(flate.NewReader(bytes.NewReader(append(p, tail...))))
		if err != nil {
			return m, fmt.Errorf("%w compression: %w", errWrong, err)
		}
		ws.count("WebSocket messages that came compressed", 1)
	}
	return message{first & opBits, p}, err
}

func (ws *webSocket) readFrame() (first byte, p []byte, err error) {
	var head [2]byte
	if _, err := io.ReadFull(ws.in, head[:]); err != nil {
		return 0, nil, err
	}
	size := uint64(head[1])
	switch size {
	case 126:
		var short uint16
		err = binary.Read(ws.in, binary.BigEndian, &short)
		size = uint64(short)
	case 127:
		err = binary.Read(ws.in, binary.BigEndian, &size)
	}
	if err != nil {
		return 0, nil, err
	}
	if head[0]&finalBit == 0 || head[1] > 127 || size > 1<<20 {
		return 0, nil, fmt.Errorf("%w frame header % x, of %d bytes", errWrong, head, size)
	}
	p = make([]byte, size)
	_, err = io.ReadFull(ws.in, p)
	return head[0], p, err
}
