package frame

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"unicode/utf8"
)

// transcript feeds a reader input in pieces, as a stream would, and lists what comes out.
func transcript(t *testing.T, input []byte, piece int, rules Rules) (events []string) {
	var r Reader
	var kept []byte
	rules.Buffers = new(Buffers)
	defer func() {
		r.Reset(rules.Buffers)
		if n := rules.Buffers.Lent(); n != 0 {
			t.Errorf("%d bytes were not given back", n)
		}
	}()
	for chunk := range slices.Chunk(input, piece) {
		for kept = append(kept, chunk...); len(kept) > 0; {
			n, m, violation := r.Next(kept, &rules)
			if violation != nil {
				return append(events, violation.Reason)
			} else if n == 0 {
				break
			}
			if m.Opcode != Continuation {
				events = append(events, fmt.Sprintf("%d %v %q", m.Opcode, m.Compressed, m.Payload))
			}
			if m.Opcode == Text || m.Opcode == Binary {
				if !m.Compressed && (len(m.Payload) > rules.MaxMessage || m.Opcode == Text && !utf8.Valid(m.Payload)) {
					t.Errorf("let through %q", m.Payload)
				}
				r.Reset(rules.Buffers)
			}
			kept = kept[n:]
		}
		if len(kept) >= MaxHeader+MaxControl || rules.Buffers.Lent() > max(2*r.Held(), minBuffer) {
			t.Fatalf("%d bytes wait, and %d are lent for %d", len(kept), rules.Buffers.Lent(), r.Held())
		}
	}
	return events
}

func encode(h Header, payload string) []byte {
	h.Length = int64(len(payload))
	masked := []byte(payload)
	if h.Masked {
		h.Key.Mask(masked)
	}
	return append(h.Append(nil), masked...)
}

// FuzzReader checks that the way input is cut makes no difference.
func FuzzReader(f *testing.F) {
	for _, masked := range []bool{false, true} {
		f.Add(slices.Concat(
			encode(Header{Opcode: Text, Masked: masked, Key: 0x1020304}, "a\xf0\x9f"),
			encode(Header{Opcode: Ping, Final: true, Masked: masked}, "ping"),
			encode(Header{Final: true, Masked: masked, Key: 77}, "\x98\x80"+string(make([]byte, 130))),
			encode(Header{Opcode: Binary, Final: true, Compressed: true, Masked: masked}, "x"),
			encode(Header{Opcode: Close, Final: true, Masked: masked}, string(StatusPayload(1000, "bye"))),
		), uint8(2), masked)
	}
	f.Add([]byte("\x82\x7f\x7f\xff\xff\xff\xff\xff\xff\xff"), uint8(0), false)
	f.Fuzz(func(t *testing.T, input []byte, piece uint8, masked bool) {
		rules := Rules{Masked: masked, Compression: true, MaxMessage: 600}
		whole, cut := transcript(t, input, len(input)+1, rules), transcript(t, input, int(piece)+1, rules)
		if !slices.Equal(whole, cut) {
			t.Errorf("whole: %q\ncut: %q", whole, cut)
		}
	})
}

func TestTextFailsAtTheFirstByteThatNothingCouldMend(t *testing.T) {
	begins := make(map[string]bool) // a valid character's first two bytes
	for r := range rune(utf8.MaxRune + 1) {
		if p := utf8.AppendRune(nil, r); len(p) > 1 {
			begins[string(p[:2])], begins[string(p[:1])] = true, true
		}
	}
	rules := Rules{MaxMessage: 10, Buffers: new(Buffers)}
	for i := 0x8000; i <= 0xffff; i++ {
		var r Reader
		text := []byte{byte(i >> 8), byte(i)}
		_, _, first := r.Next([]byte{0x81, 4, text[0]}, &rules)
		_, _, second := r.Next(text[1:], &rules)
		if (first == nil) != begins[string(text[:1])] || first == nil && (second == nil) != begins[string(text)] {
			t.Fatalf("%q gave %v and %v", text, first, second)
		}
	}
}

func TestMaskGoesOnFromAnyLength(t *testing.T) {
	want := bytes.Repeat([]byte{1, 2, 3, 4}, 600)
	for n := range len(want) {
		p := make([]byte, len(want))
		Key(0x04030201).Mask(p[:n]).Mask(p[n:])
		if !bytes.Equal(p, want) {
			t.Fatalf("cut at %d: %v", n, p)
		}
	}
}

func TestLengthsMustBeShortest(t *testing.T) {
	for _, input := range []string{"\x82\x7e\x00\x7d", "\x82\x7f\x00\x00\x00\x00\x00\x00\xff\xff"} {
		if got := transcript(t, []byte(input), 1, Rules{MaxMessage: 1 << 20}); !slices.Equal(got, []string{errLength.Reason}) {
			t.Errorf("%q gave %q", input, got)
		}
	}
}
