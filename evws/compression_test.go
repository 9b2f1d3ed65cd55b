package evws_test

import (
	"bytes"
	"compress/flate"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/evloop/evloop/evws"
)

const syncMarker = "\x00\x00\xff\xff"

var compressing = &evws.Options{Compression: true}

// deflater keeps its context from one message to the next.
type deflater struct {
	out bytes.Buffer
	w   *flate.Writer
}

func (d *deflater) message(t testing.TB, text string) string {
	if d.w == nil {
		d.w, _ = flate.NewWriter(&d.out, 2)
	}
	d.out.Reset()
	_, err := io.WriteString(d.w, text)
	must(t, err)
	must(t, d.w.Flush())
	return strings.TrimSuffix(d.out.String(), syncMarker)
}

func deflated(t testing.TB, text string) string { return new(deflater).message(t, text) }

// wantInflated returns the message's size on the wire.
func (w *wire) wantInflated(op byte, want string) int {
	w.t.Helper()
	first, payload := w.next()
	got := []byte(payload)
	if first&rsv1 != 0 {
		var err error
		got, err = io.ReadAll(flate.NewReader(strings.NewReader(payload + syncMarker + "\x01" + syncMarker)))
		must(w.t, err)
	}
	if first&^rsv1 != fin|op || string(got) != want {
		w.t.Fatalf("got frame %#x with %d bytes %.40q, want %d bytes %.40q", first, len(got), got, len(want), want)
	}
	return len(payload)
}

func noise(n int) string {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return string(p)
}

func TestCompressedEcho(t *testing.T) {
	eachRole(t, func(t *testing.T, open role) {
		p := open(t, startLoop(t, nil), compressing, "permessage-deflate", echo)
		for _, n := range []int{0, 1, 127, 128, 256, 4096, 70000, 1 << 20} {
			p.send(fin|rsv1|opText, deflated(t, prose(n)))
			if size := p.wantInflated(opText, prose(n)); n >= 4096 && size > n/2 {
				t.Errorf("%d bytes took %d", n, size)
			}
			first := byte(rsv1 | opBinary)
			for piece := range slices.Chunk([]byte(deflated(t, noise(n))), 1000) {
				p.send(first, string(piece))
				first = opMore
			}
			p.send(fin|opMore, "")
			p.want(fin|opBinary, noise(n)) // it would only grow
			p.send(fin|opText, "plain")
			p.wantInflated(opText, "plain")
		}
		p.closeNormally()
	})
}

func TestEveryOfferIsAnsweredAndItsWindowKept(t *testing.T) {
	l := startLoop(t, nil)
	// Noise that repeats after 600 bytes shrinks only by matches, which a window of 9 bits rules out.
	repeating := strings.Repeat(noise(600), 20)
	for bits := 8; bits <= 15; bits++ {
		for _, takeover := range []string{"", "; server_no_context_takeover", "; client_no_context_takeover"} {
			limit := fmt.Sprintf("server_max_window_bits=%d", bits)
			server := asServer(t, l, compressing, "x-unknown, permessage-deflate; bad, permessage-deflate; client_max_window_bits; "+limit+takeover, echo)
			want := "permessage-deflate; server_no_context_takeover; client_no_context_takeover; " + limit
			if got := server.answer.Get("Sec-WebSocket-Extensions"); got != want {
				t.Fatalf("the answer is %q, want %q", got, want)
			}
			client := asClient(t, l, compressing, fmt.Sprintf(`permessage-deflate; client_max_window_bits="%d"%s`, bits, takeover), echo)
			for _, p := range []*pair{server, client} {
				p.send(fin|opBinary, repeating)
				if matched := p.wantInflated(opBinary, repeating) < len(repeating)/2; matched != (len(repeating) <= 1<<bits) {
					t.Errorf("with %d bits, the use of matches is %v", bits, matched)
				}
				p.closeNormally()
			}
		}
	}
}

func TestOffersThatAreDeclined(t *testing.T) {
	l := startLoop(t, nil)
	for offer, opts := range map[string]*evws.Options{
		"permessage-deflate":                                                         nil,
		"permessage-deflate; server_max_window_bits":                                 compressing,
		"permessage-deflate; server_max_window_bits=7":                               compressing,
		"permessage-deflate; client_max_window_bits=016":                             compressing,
		"permessage-deflate; server_no_context_takeover=1":                           compressing,
		"permessage-deflate; client_no_context_takeover; client_no_context_takeover": compressing,
	} {
		p := asServer(t, l, opts, offer, echo)
		if got := p.answer.Get("Sec-WebSocket-Extensions"); got != "" {
			t.Errorf("%q got the answer %q", offer, got)
		}
		p.send(fin|rsv1|opText, deflated(t, "x"))
		p.wantRefusal(1002)
	}
}

func TestServerMayKeepItsContext(t *testing.T) {
	p := asClient(t, startLoop(t, nil), compressing, "permessage-deflate", echo)
	var d deflater
	for _, n := range []int{300, 300, 20000, 20000, 100000, 50, 31000, 31000} {
		p.send(fin|rsv1|opBinary, d.message(t, noise(n)))
		p.wantInflated(opBinary, noise(n))
		p.send(fin|opText, "no part of the window")
		p.wantInflated(opText, "no part of the window")
	}
	p.closeNormally()
}

func TestFinalBlocksAndOtherForms(t *testing.T) {
	const hello = "\xf3\x48\xcd\xc9\xc9\x07\x00" // in a final block
	eachRole(t, func(t *testing.T, open role) {
		p := open(t, startLoop(t, nil), compressing, "permessage-deflate", echo)
		for payload, want := range map[string]string{
			"": "", "\x00": "", hello: "Hello", hello + "\x00": "Hello", hello + hello + "\x00": "HelloHello",
			"\x00\x05\x00\xfa\xffHello\x00": "Hello",
		} {
			p.send(fin|rsv1|opText, payload)
			p.want(fin|opText, want)
		}
		p.closeNormally()
	})
}

func TestBadCompressedMessages(t *testing.T) {
	const limit = 1 << 20
	full, bomb := deflated(t, strings.Repeat("a", limit)), strings.Repeat(deflated(t, strings.Repeat("a", limit))+syncMarker, 500)
	cases := map[string]struct {
		first   byte
		payload string
		code    int
	}{
		"a byte too many": {fin | rsv1 | opText, deflated(t, strings.Repeat("a", limit+1)), 1009},
		"bomb":            {fin | rsv1 | opBinary, bomb + "\x00", 1009},
		"bad text":        {fin | rsv1 | opText, deflated(t, "\xff"), 1007},
		"corrupt":         {fin | rsv1 | opBinary, "\x07\x07", 1007},
		"cut":             {fin | rsv1 | opBinary, "\x01\x05\x00\xfa\xffHe", 1007},
		"endless restart": {fin | rsv1 | opBinary, strings.Repeat("\x03\x00", 1000), 1007},
		"compressed ping": {fin | rsv1 | opPing, "", 1002},
	}
	eachRole(t, func(t *testing.T, open role) {
		l := startLoop(t, nil)
		for name, c := range cases {
			t.Run(name, func(t *testing.T) {
				p := open(t, l, &evws.Options{Compression: true, MaxMessage: limit}, "permessage-deflate", echo)
				p.send(fin|rsv1|opText, full)
				p.wantInflated(opText, strings.Repeat("a", limit))
				p.send(c.first, c.payload)
				p.wantRefusal(c.code)
			})
		}
	})
}

func TestNoiseAtTheLimitMayBeLongerCompressed(t *testing.T) {
	p := asServer(t, startLoop(t, nil), &evws.Options{Compression: true, MaxMessage: 1000}, "permessage-deflate", echo)
	p.send(fin|rsv1|opBinary, deflated(t, noise(1000)))
	p.want(fin|opBinary, noise(1000))
	p.put(p.header(rsv1|opBinary, 5000))
	p.wantRefusal(1009)
}

func TestPreparedSuitsEachConnection(t *testing.T) {
	text := prose(5000)
	source := []byte(text)
	m, err := evws.Prepare(evws.Text, source)
	must(t, err)
	clear(source)
	send := func(c *evws.Conn) {
		if err := c.SendPrepared(m); err != nil {
			t.Error(err)
		}
	}
	var sizes []int
	for _, open := range []role{asServer, asClient} {
		l := startLoop(t, nil)
		for _, extension := range []string{"", "permessage-deflate; server_max_window_bits=8; client_max_window_bits=8", "permessage-deflate"} {
			p := open(t, l, compressing, extension, send)
			sizes = append(sizes, p.wantInflated(opText, text))
			p.closeNormally()
			l.do(func() { err = p.conn.SendPrepared(m) })
			if err == nil {
				t.Error("a closed connection took a message")
			}
		}
	}
	if sizes[0] != len(text) || sizes[1] >= sizes[0] || sizes[2] >= sizes[1] || !slices.Equal(sizes[:3], sizes[3:]) {
		t.Errorf("the sizes are %v", sizes)
	}
	if _, err := evws.Prepare(evws.Text, []byte{0xff}); err == nil {
		t.Error("bad text was prepared")
	}
}
