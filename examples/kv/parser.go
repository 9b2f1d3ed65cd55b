package main

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
)

const (
	crlf       = "\r\n"
	maxRequest = 64 << 20 // bytes in an array
	maxArgs    = 1 << 20
	maxLine    = 64 << 10 // bytes in an inline request
	maxDigits  = 10       // in a length
	maxIdle    = 256      // arguments that a parser keeps room for between requests
)

// A parser reads requests: arrays of strings, as clients send them, or lines of words,
// as people type them. An unfinished request stays in the stream, and the parser
// remembers how far it got, so one that arrives in pieces is still scanned once.
type parser struct {
	scanned int    // bytes of the request
	missing int    // strings of the array
	spans   []span // offsets, since the stream may move the input between calls
	args    [][]byte
}

type span struct{ from, to int }

// parse returns the request that input starts with and its length, which is 0 if it is
// not all there; input must then come again, with more behind it. The arguments may
// point into input, and are valid until the next call. An empty request has none.
func (p *parser) parse(input []byte) (args [][]byte, n int, err error) {
	if input[0] == '*' {
		n, err = p.array(input)
	} else {
		n, err = p.inline(input)
	}
	if n == 0 || err != nil {
		return nil, 0, err
	}
	args = p.args
	p.scanned, p.spans, p.args = 0, p.spans[:0], p.args[:0]
	if len(args) > maxIdle || n > maxLine {
		*p = parser{} // an idle client must not pin a large request
	}
	return args, n, nil
}

func (p *parser) array(input []byte) (int, error) {
	if p.scanned == 0 {
		var err error
		if p.missing, p.scanned, err = length(input, '*', maxArgs); p.scanned == 0 {
			return 0, err
		}
	}
	for ; p.missing > 0; p.missing-- {
		size, n, err := length(input[p.scanned:], '$', maxRequest-p.scanned)
		from, to := p.scanned+n, p.scanned+n+size
		if n == 0 || len(input) < to+len(crlf) {
			return 0, err
		}
		if p.scanned = to + len(crlf); string(input[to:p.scanned]) != crlf {
			return 0, errors.New("a string is longer than its length says")
		}
		p.spans = append(p.spans, span{from, to})
	}
	for _, s := range p.spans {
		p.args = append(p.args, input[s.from:s.to])
	}
	return p.scanned, nil
}

// length reads a line such as "$5\r\n", and returns its value and its size, or zeros
// if it is not all there.
func length(input []byte, kind byte, limit int) (value, n int, err error) {
	if len(input) > 0 && input[0] != kind {
		return 0, 0, fmt.Errorf("expected %q, got %q", kind, input[:1])
	}
	for i := 1; i < len(input); i++ {
		switch b := input[i]; {
		case '0' <= b && b <= '9' && i <= maxDigits:
			if value = 10*value + int(b-'0'); value > limit {
				return 0, 0, fmt.Errorf("invalid length: a request holds at most %d strings and %d bytes", maxArgs, maxRequest)
			}
		case b == '\r' && i+1 == len(input):
		case b == '\r' && i > 1 && input[i+1] == '\n':
			return value, i + len(crlf), nil
		default:
			return 0, 0, fmt.Errorf("invalid length %q", input[:i+1])
		}
	}
	return 0, 0, nil
}

func (p *parser) inline(input []byte) (int, error) {
	for ; p.scanned < len(input); p.scanned++ {
		switch b := input[p.scanned]; {
		case b == '\n':
			return p.scanned + 1, p.split(input[:p.scanned])
		case b < ' ' && b != '\t' && b != '\r':
			return 0, fmt.Errorf("control character %q in an inline request", b)
		case p.scanned == maxLine:
			return 0, fmt.Errorf("an inline request holds at most %d bytes", maxLine)
		}
	}
	return 0, nil
}

const blanks = " \t\r"

func (p *parser) split(line []byte) error {
	// Any web page can make a browser post lines of its choosing to a local port.
	if bytes.HasPrefix(line, []byte("POST /")) || bytes.HasPrefix(line, []byte("Host: ")) {
		return errors.New("this is not an HTTP server")
	}
	for {
		if line = bytes.TrimLeft(line, blanks); len(line) == 0 {
			return nil
		}
		word, rest, err := cutWord(line)
		if err != nil {
			return err
		}
		p.args, line = append(p.args, word), rest
	}
}

// cutWord takes a bare word, a 'literal one' or "one with\tescapes" off the line.
func cutWord(line []byte) (word, rest []byte, err error) {
	quote := line[0]
	if quote != '"' && quote != '\'' {
		if end := bytes.IndexAny(line, blanks); end >= 0 {
			return line[:end], line[end:], nil
		}
		return line, nil, nil
	}
	for i := 1; i < len(line); i++ {
		switch b := line[i]; {
		case b == quote:
			if rest = line[i+1:]; len(rest) > 0 && !bytes.ContainsAny(rest[:1], blanks) {
				return nil, nil, errors.New("a closing quote must end its word")
			}
			return word, rest, nil
		case b == '\\' && quote == '"':
			escape := string(line[i:min(i+len(`\xff`), len(line))])
			value, _, tail, err := strconv.UnquoteChar(escape, quote)
			if err != nil {
				return nil, nil, fmt.Errorf("invalid escape at %q", escape)
			}
			word, i = append(word, byte(value)), i+len(escape)-len(tail)-1
		default:
			word = append(word, b)
		}
	}
	return nil, nil, errors.New("unbalanced quotes")
}
