package evhttp

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
)

// lastRequest is what the previous request on a connection means for the next.
type lastRequest uint8

const (
	noRequest lastRequest = iota
	postRequest
	otherRequest
)

// skipGap drops the line ends that some clients send after a POST, and reports whether
// the next request has begun. As in net/http, that takes four bytes.
func (last lastRequest) skipGap(p []byte) (input []byte, begun bool) {
	const gap = 4
	if last != noRequest && len(p) < gap {
		return nil, false
	}
	if last == postRequest {
		p = p[gap-len(bytes.TrimLeft(p[:gap], "\r\n")):]
	}
	return p, len(p) > 0
}

// findHead returns the length of the request line and header at the start of p, or 0 if
// their empty line has not come. An earlier call has seen p[:scanned]; the lines that have
// ended since begin at p[fresh:], which is empty if there are none.
func findHead(p []byte, scanned int) (n, fresh int) {
	if scanned > 0 && bytes.IndexByte(p[scanned:], '\n') < 0 {
		return 0, len(p)
	}
	fresh = bytes.LastIndexByte(p[:scanned], '\n') + 1
	for at := fresh; ; {
		length := bytes.IndexByte(p[at:], '\n')
		if length < 0 {
			return 0, fresh
		}
		if length == 0 || length == 1 && p[at] == '\r' {
			return at + length + 1, fresh
		}
		at += length + 1
	}
}

// isMalformed reports whether the whole lines of an unfinished header, from fresh on, have
// a fault. A client that is not speaking HTTP may never send the empty line.
func isMalformed(p []byte, fresh int) bool {
	lines := p[fresh:]
	lines = lines[:bytes.LastIndexByte(lines, '\n')+1]
	if len(lines) == 0 {
		return false
	}
	if fresh > 0 { // these stand in for the lines that have passed
		before := "GET / HTTP/1.1\r\n"
		if bytes.IndexByte(p, '\n') < fresh-1 {
			before += "Name:\r\n"
		}
		lines = slices.Concat([]byte(before), lines)
	}
	_, err := http.ReadRequest(newReader(lines))
	return !errors.Is(err, io.ErrUnexpectedEOF)
}

func newReader(p []byte) *bufio.Reader { return bufio.NewReaderSize(bytes.NewReader(p), 256) }

// A refusal is the reply to a request that no handler gets.
type refusal struct {
	status int
	reason string // added to the status line
	body   string // if it is not the status line again
}

var (
	malformed       = &refusal{status: http.StatusBadRequest}
	headTooLarge    = &refusal{status: http.StatusRequestHeaderFieldsTooLarge}
	unknownEncoding = &refusal{status: http.StatusNotImplemented, body: "Unsupported transfer encoding"}
	unknownVersion  = &refusal{status: http.StatusHTTPVersionNotSupported, reason: "unsupported protocol version"}
	missingHost     = &refusal{status: http.StatusBadRequest, reason: "missing required Host header"}
	malformedHost   = &refusal{status: http.StatusBadRequest, reason: "malformed Host header"}
	malformedName   = &refusal{status: http.StatusBadRequest, reason: "invalid header name"}
)

func (r *refusal) bytes() []byte {
	status := strconv.Itoa(r.status) + " " + http.StatusText(r.status)
	if r.reason != "" {
		status += ": " + r.reason
	}
	body := status
	if r.body != "" {
		body = r.body
	}
	return []byte("HTTP/1.1 " + status + "\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n\r\n" + body)
}

// refusalFor translates an error of http.ReadRequest, whose types are private.
func refusalFor(err error) *refusal {
	text := err.Error()
	if strings.HasPrefix(text, "unsupported transfer encoding") || strings.HasPrefix(text, "too many transfer encodings") {
		return unknownEncoding
	}
	return malformed
}

// check makes the tests that http.Server adds to http.ReadRequest, which parsed r from head.
func check(r *http.Request, head []byte) *refusal {
	preface := r.Method == "PRI" && r.RequestURI == "*" && r.Proto == "HTTP/2.0"
	if r.ProtoMajor != 1 && !preface {
		return unknownVersion
	}
	host, hasHost := r.Host, true
	if r.Host == "" || r.URL.Host != "" {
		sent := sentHeader(head)
		host, hasHost = sent.Get("Host"), sent["Host"] != nil
	}
	if !hasHost && r.ProtoAtLeast(1, 1) && r.Method != http.MethodConnect && (!preface || len(r.Header) > 0) {
		return missingHost
	}
	if !hostBytes.hasAll(host) {
		return malformedHost
	}
	for name := range r.Header {
		if strings.IndexByte(name, ' ') >= 0 { // the one bad byte that the parser lets by
			return malformedName
		}
	}
	return nil
}

// hasTwoLengths reports whether r came with both a length and an encoding. A proxy in
// front may have believed the other one, so nothing that follows can be trusted.
func hasTwoLengths(r *http.Request, head []byte) bool {
	if r.TransferEncoding == nil && (r.ProtoAtLeast(1, 1) || r.Header["Content-Length"] == nil) {
		return false
	}
	sent := sentHeader(head)
	return sent["Content-Length"] != nil && sent["Transfer-Encoding"] != nil
}

// sentHeader parses a valid head again, for the fields that http.ReadRequest removes.
func sentHeader(head []byte) textproto.MIMEHeader {
	_, fields, _ := bytes.Cut(head, []byte("\n"))
	header, _ := textproto.NewReader(newReader(fields)).ReadMIMEHeader()
	return header
}

// A byteSet has the ASCII letters and digits, and some punctuation.
type byteSet [256]bool

var (
	hostBytes  = newByteSet("!$%&'()*+,-.:;=[]_~")
	tokenBytes = newByteSet("!#$%&'*+-.^_`|~")
)

func newByteSet(punctuation string) *byteSet {
	var set byteSet
	for _, b := range []byte("0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" + punctuation) {
		set[b] = true
	}
	return &set
}

func (set *byteSet) hasAll(s string) bool {
	for i := range len(s) {
		if !set[s[i]] {
			return false
		}
	}
	return true
}

// hasToken reports whether list, a field's value, names token in any case.
func hasToken(list, token string) bool {
	if len(list) <= len(token) {
		return len(list) == len(token) && strings.EqualFold(list, token)
	}
	for word := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ' ' || r == '\t' }) {
		if len(word) == len(token) && strings.EqualFold(word, token) {
			return true
		}
	}
	return false
}

// first is http.Header.Get for a name that is canonical already.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}
