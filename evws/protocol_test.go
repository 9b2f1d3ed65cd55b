package evws_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/evloop/evloop/evws"
)

func TestEchoAtEveryLengthEncoding(t *testing.T) {
	eachRole(t, func(t *testing.T, open role) {
		p := open(t, startLoop(t, nil), nil, "", echo)
		for _, n := range []int{0, 1, 125, 126, 127, 512, 513, 16 << 10, 65535, 65536, 65537, 1 << 20} {
			for _, op := range []byte{opText, opBinary} {
				p.send(fin|op, prose(n))
				p.want(fin|op, prose(n))
			}
		}
		p.closeNormally()
	})
}

func TestFragmentsWithControlFramesBetween(t *testing.T) {
	eachRole(t, func(t *testing.T, open role) {
		p := open(t, startLoop(t, nil), nil, "", echo)
		random := rand.New(rand.NewPCG(1, 2))
		for range 100 {
			text := strings.Repeat("aé€😀", random.IntN(40))
			var input []byte
			var pings []string
			first, rest := byte(opText), text
			for range random.IntN(6) {
				n := random.IntN(len(rest) + 1)
				input, first, rest = append(input, p.frame(first, rest[:n])...), opMore, rest[n:]
				ping := strings.Repeat("\xfe", random.IntN(126))
				input, pings = slices.Concat(input, p.frame(fin|opPong, "unasked"), p.frame(fin|opPing, ping)), append(pings, ping)
			}
			for chunk := range slices.Chunk(input, 1+random.IntN(200)) {
				p.put(chunk)
			}
			for _, ping := range pings { // before the message has ended
				p.want(fin|opPong, ping)
			}
			p.send(fin|first, rest)
			p.want(fin|opText, text)
		}
		p.closeNormally()
	})
}

func TestBadFramesFailTheConnectionAfterTheEarlierReplies(t *testing.T) {
	type badCase struct {
		name  string
		code  int
		input func(*wire) []byte
	}
	one := func(first byte, payload string) func(*wire) []byte {
		return func(w *wire) []byte { return w.frame(first, payload) }
	}
	two := func(a byte, x string, b byte, y string) func(*wire) []byte {
		return func(w *wire) []byte { return append(w.frame(a, x), w.frame(b, y)...) }
	}
	cases := []badCase{
		{"long ping", 1002, one(fin|opPing, prose(126))},
		{"long close", 1002, one(fin|opClose, status(1000, prose(124)))},
		{"fragmented ping", 1002, one(opPing, "")},
		{"fragmented pong", 1002, one(opPong, "")},
		{"stray continuation", 1002, one(opMore, "x")},
		{"stray final continuation", 1002, one(fin|opMore, "x")},
		{"message in a message", 1002, two(opText, "x", fin|opText, "y")},
		{"half a close code", 1002, one(fin|opClose, "\x03")},
		{"close reason", 1007, one(fin|opClose, status(1000, "\xed\xa0\x80"))},
		{"surrogate", 1007, one(fin|opText, "\xed\xa0\x80")},
		{"overlong", 1007, one(fin|opText, "\xc0\xaf")},
		{"cut character", 1007, two(opText, "\xe2", fin|opMore, "\x82")},
		{"bad text in an unfinished message", 1007, two(opText, "ok\xf4", opMore, "\x90")},
		{"bad text in an unfinished frame", 1007, func(w *wire) []byte {
			p := w.frame(fin|opText, "ok\xf4\x90\x80\x80")
			return p[:len(p)-2]
		}},
		{"wrong masking", 1002, func(w *wire) []byte { return (&wire{client: !w.client}).frame(fin|opText, "x") }},
		{"negative length", 1002, func(w *wire) []byte { return w.header(fin|opBinary, 1<<63) }},
		{"largest length", 1009, func(w *wire) []byte { return append(w.frame(opBinary, "x"), w.header(opMore, 1<<63-1)...) }},
		{"a byte above 16 MiB", 1009, func(w *wire) []byte { return w.header(fin|opBinary, 16<<20+1) }},
		{"above 16 MiB in sum", 1009, func(w *wire) []byte { return append(w.frame(opBinary, "x"), w.header(opMore, 16<<20)...) }},
	}
	for bits := range byte(7) {
		cases = append(cases, badCase{fmt.Sprint("reserved bits ", bits+1), 1002, one(fin|(bits+1)<<4|opText, "x")})
	}
	for _, op := range []byte{3, 4, 5, 6, 7, 11, 12, 13, 14, 15} {
		cases = append(cases, badCase{fmt.Sprint("opcode ", op), 1002, one(fin|op, "")})
	}
	for _, code := range []int{0, 999, 1004, 1005, 1006, 1015, 1016, 1100, 2000, 2999, 5000, 65535} {
		cases = append(cases, badCase{fmt.Sprint("close code ", code), 1002, one(fin|opClose, status(code, ""))})
	}
	eachRole(t, func(t *testing.T, open role) {
		l := startLoop(t, nil)
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				p := open(t, l, nil, "", echo)
				p.put(slices.Concat(p.frame(fin|opText, "before"), p.frame(fin|opPing, "before"), c.input(p.wire)))
				p.want(fin|opText, "before")
				p.want(fin|opPong, "before")
				p.wantRefusal(c.code)
			})
		}
	})
}

func TestLargestMessageInSmallFragments(t *testing.T) {
	eachRole(t, func(t *testing.T, open role) {
		const size, piece = 16 << 20, 1 << 10
		sizes := make(chan int, 1)
		p := open(t, startLoop(t, nil), nil, "", func(c *evws.Conn) {
			c.OnMessage(func(_ evws.Kind, p []byte) { sizes <- len(p) })
		})
		p.send(opText, "")
		p.put(slices.Repeat(p.frame(opMore, prose(piece)), size/piece))
		p.send(fin|opMore, "")
		if got := await(t, sizes); got != size {
			t.Errorf("got %d bytes", got)
		}
		p.closeNormally()
	})
}

func TestPeersCloseIsAnsweredAndReported(t *testing.T) {
	eachRole(t, func(t *testing.T, open role) {
		l := startLoop(t, nil)
		for _, code := range []int{1000, 1001, 1002, 1003, 1005, 1007, 1008, 1009, 1010, 1011, 1014, 3000, 3999, 4000, 4999} {
			p := open(t, l, nil, "", echo)
			reason := "line\n" + prose(118)
			payload := status(code, reason)
			if code == evws.StatusNoStatus {
				payload, reason = "", ""
			}
			p.put(slices.Concat(p.frame(opText, "unfinished"), p.frame(fin|opClose, payload), p.frame(fin|opMore, ""), p.frame(fin|opPing, "")))
			p.want(fin|opClose, payload)
			p.wantEnd()
			err := await(t, p.closed)
			if code == evws.StatusNormal || code == evws.StatusNoStatus {
				must(t, err)
			} else if got := wantCode(t, err, code); !got.Remote || got.Reason != reason || strings.Contains(err.Error(), "\n") {
				t.Errorf("got %#v, which reads %s", got, err)
			}
			l.do(func() {
				if gotCode, got := p.conn.CloseStatus(); gotCode != code || got != reason {
					t.Errorf("the status is %d %q", gotCode, got)
				}
			})
		}
	})
}
