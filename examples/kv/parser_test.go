package main

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// array encodes a request as a client does.
func array(words ...string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "*%d\r\n", len(words))
	for _, w := range words {
		fmt.Fprintf(&b, "$%d\r\n%s\r\n", len(w), w)
	}
	return b.String()
}

// parseAll feeds a parser as a stream would, with the input arriving piece bytes at a time.
func parseAll(input string, piece int) (requests [][]string, err error) {
	var p parser
	var kept []byte
	for data := range slices.Chunk([]byte(input), piece) {
		for kept = append(kept, data...); len(kept) > 0; {
			args, n, err := p.parse(kept)
			if err != nil {
				return requests, err
			} else if n == 0 {
				break
			}
			var words []string
			for _, arg := range args {
				words = append(words, string(arg))
			}
			requests, kept = append(requests, words), kept[n:]
		}
	}
	return requests, nil
}

var goodRequests = map[string][]string{
	array("SET", "", "a\r\nb\x00"):    {"SET", "", "a\r\nb\x00"},
	"*0\r\n":                          nil,
	"\r\n":                            nil,
	"ping\n":                          {"ping"},
	"  Get \t clé  \r\n":              {"Get", "clé"},
	`set "a b" 'c\n "d"' ""` + "\r\n": {"set", "a b", `c\n "d"`, ""},
	`echo "\"\n\xffé" it's` + "\n":    {"echo", "\"\n\xffé", "it's"},
}

var badRequests = map[string]string{
	"*x\r\n":                       "invalid length",
	"*\r\n":                        "invalid length",
	"*1\n":                         "invalid length",
	"*1048577":                     "at most",
	"*00000000000":                 "invalid length",
	"*1\r\n$-1\r\n":                "invalid length",
	"*1\r\n$99999999999999999999":  "at most",
	"*1\r\n+PING\r\n":              "expected '$'",
	"*1\r\n$1\r\nabc":              "longer than",
	"\x16\x03\x01":                 "control character",
	"get \"a\n":                    "unbalanced",
	"get \"a\"b\n":                 "closing quote",
	"get \"\\q\"\n":                "invalid escape",
	"POST / HTTP/1.1\r\n":          "HTTP",
	strings.Repeat("a", maxLine+1): "at most",
}

func TestParsesRequests(t *testing.T) {
	for input, want := range goodRequests {
		if got, err := parseAll(input, 1); err != nil || len(got) != 1 || !slices.Equal(got[0], want) {
			t.Errorf("%q gave %q and %v, want %q", input, got, err, want)
		}
	}
}

func TestRefusesJunkWithoutWaitingForMore(t *testing.T) {
	for input, want := range badRequests {
		if _, err := parseAll(input, 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave %v, want %q", input, err, want)
		}
	}
}

// A parser that started again with each piece would trip over what it had already passed.
func TestScansAnUnfinishedRequestOnce(t *testing.T) {
	words := slices.Repeat([]string{"word"}, 1000)
	for _, request := range []string{array(words...), strings.Join(words, " ") + "\n"} {
		var p parser
		input := []byte(request)
		for end := 1; end < len(input); end++ {
			if _, n, err := p.parse(input[:end]); n != 0 || err != nil {
				t.Fatalf("after %d bytes got %d and %v", end, n, err)
			}
			input[max(end-20, 1)] = 0
			copy(input[:min(len(input), 20)], request)
		}
		if args, _, err := p.parse([]byte(request)); err != nil || string(bytes.Join(args, nil)) != strings.Join(words, "") {
			t.Errorf("got %d arguments and %v", len(args), err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for input := range goodRequests {
		f.Add(input+input, uint8(0))
	}
	for input := range badRequests {
		f.Add("ping\n"+input[:min(len(input), 40)], uint8(2))
	}
	f.Fuzz(func(t *testing.T, input string, piece uint8) {
		whole, wholeErr := parseAll(input, len(input)+1)
		pieces, piecesErr := parseAll(input, int(piece)+1)
		if !slices.EqualFunc(whole, pieces, slices.Equal) || fmt.Sprint(wholeErr) != fmt.Sprint(piecesErr) {
			t.Fatalf("whole: %q, %v\nin pieces: %q, %v", whole, wholeErr, pieces, piecesErr)
		}
		if wholeErr != nil && strings.ContainsAny(wholeErr.Error(), crlf) {
			t.Fatalf("the error %q would break out of its reply", wholeErr)
		}
		for _, words := range append(whole, []string{input}) {
			if again, err := parseAll(array(words...), int(piece)+1); err != nil || len(again) != 1 || !slices.Equal(again[0], words) {
				t.Fatalf("%q came back as %q, %v", words, again, err)
			}
		}
	})
}
