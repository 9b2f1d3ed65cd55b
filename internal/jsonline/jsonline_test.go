package jsonline

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
)

type outcome struct {
	messages   []string
	handles    int
	failed     bool
	unfinished bool
}

// decode feeds input in pieces, and takes the messages after every so many.
func decode(input []byte, piece, every, limit int) (got outcome) {
	var d Decoder
	take := func() {
		for m := d.Next(); m != nil; m = d.Next() {
			got.messages = append(got.messages, string(m))
		}
	}
	fed := 0
	for p := range slices.Chunk(input, piece) {
		err := d.Feed(p, limit, func(c Command) bool {
			if c.Name == Handle {
				got.handles++
			}
			return c.Name == Handle
		})
		if err != nil {
			got.failed = true
			break
		}
		if fed++; fed%every == 0 {
			take()
		}
	}
	take()
	got.unfinished = !got.failed && d.Unfinished()
	return got
}

// model is the format at its plainest.
func model(input []byte, limit int) (want outcome) {
	command := func(line string) (cmd, payload string) {
		var fields map[string]json.RawMessage
		_, _ = json.Unmarshal([]byte(line), &fields), json.Unmarshal(fields["cmd"], &cmd)
		if len(cmd) <= 5 || cmd[:5] != "NODE_" {
			return "", line
		}
		return cmd, string(fields["msg"])
	}
	for line := range strings.Lines(string(input)) {
		line, whole := strings.CutSuffix(line, "\n")
		if len(line) > limit || whole && !json.Valid([]byte(line)) {
			want.failed = true
			break
		}
		cmd, payload := command(line)
		if want.unfinished = !whole; whole && cmd == "NODE_HANDLE" {
			want.handles++
			cmd, payload = command(payload)
		}
		if whole && cmd == "" && payload != "" {
			want.messages = append(want.messages, payload)
		}
	}
	return want
}

func FuzzDecoderAgreesWithModel(f *testing.F) {
	for _, seed := range []string{
		"1\n\"two\"\r\n[3]\n{\"n\":",
		"1\n\n2\n",
		"null\n{broken\n2\n",
		`{"cmd":"NODE_X"}` + "\n" + `{"cmd":"NODE_"}` + "\n" + `{"CMD":"NODE_X"}` + "\n" + `{"cmd":7,"a":"NODE_X"}` + "\n",
		`{"cmd":"\u004eODE_X"}` + "\n" + `{"cmd":"NODE\u005FX"}` + "\n" + `["NODE_X"]` + "\n",
		`{"cmd":"NODE_HANDLE","type":"net.Socket","msg":{"a":1}}` + "\n" + `{"cmd":"NODE_HANDLE"}` + "\n",
		`{"cmd":"NODE_HANDLE","msg":{"cmd":"NODE_CLUSTER"}}` + "\n1\n",
		"1\n" + strings.Repeat("9", 100) + "\n" + strings.Repeat("9", 101) + "\n",
	} {
		f.Add([]byte(seed), uint8(0), uint8(0))
		f.Add([]byte(seed), uint8(6), uint8(2))
	}
	f.Fuzz(func(t *testing.T, input []byte, piece, every uint8) {
		const limit = 100
		got, want := decode(input, int(piece)+1, int(every)+1, limit), model(input, limit)
		if !slices.Equal(got.messages, want.messages) || got.handles != want.handles ||
			got.failed != want.failed || got.unfinished != want.unfinished {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	})
}

// Scanning or moving the unfinished line for each byte would take hours.
func TestLongMessageMayComeAByteAtATime(t *testing.T) {
	long := `"` + strings.Repeat("x", 4<<20) + `"`
	got := decode([]byte("1\n"+long+"\n"), 1, 1, len(long))
	if !slices.Equal(got.messages, []string{"1", long}) {
		t.Errorf("got %d messages, failed %v", len(got.messages), got.failed)
	}
}

func TestEndlessLineIsRefusedAtTheLimit(t *testing.T) {
	var d Decoder
	if err := d.Feed(bytes.Repeat([]byte("9"), 11), 10, nil); !errors.Is(err, ErrTooLong) || len(d.buf) > 10 {
		t.Errorf("error %v, with %d bytes kept", err, len(d.buf))
	}
}
