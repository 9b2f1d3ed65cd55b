package evhttp

import (
	"bytes"
	"errors"
	"net/http"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A fieldKind is a field of a reply that the server has to know about.
type fieldKind uint8

const (
	otherField fieldKind = iota
	connection
	contentEncoding
	contentLength
	contentType
	date
	trailer
	transferEncoding
	upgrade
	fieldKinds
)

func kindOf(name string) fieldKind {
	switch name {
	case "Connection":
		return connection
	case "Content-Encoding":
		return contentEncoding
	case "Content-Length":
		return contentLength
	case "Content-Type":
		return contentType
	case "Date":
		return date
	case "Trailer":
		return trailer
	case "Transfer-Encoding":
		return transferEncoding
	case "Upgrade":
		return upgrade
	}
	return otherField
}

type field struct {
	name, value string
	kind        fieldKind
}

// header is a reply's header as it was at WriteHeader, after which the handler's map
// matters only for trailers. Its memory serves one reply after another.
type header struct {
	fields      []field // sorted by name
	first       [fieldKinds]string
	has         [fieldKinds]bool // also with no values, which keeps the server from adding one
	omit        [fieldKinds]bool
	hasTrailers bool

	encoded    []byte
	dateLine   []byte
	dateSecond int64
}

func (h *header) capture(from http.Header) {
	for name, values := range from {
		if name == "" || !tokenBytes.hasAll(name) {
			h.hasTrailers = h.hasTrailers || strings.HasPrefix(name, http.TrailerPrefix)
			continue
		}
		kind := kindOf(name)
		h.has[kind] = true
		for _, value := range values {
			h.fields = append(h.fields, field{name, value, kind})
		}
		if len(values) > 0 {
			h.first[kind] = values[0]
			h.hasTrailers = h.hasTrailers || kind == trailer
		}
	}
	if len(h.fields) > 1 {
		slices.SortStableFunc(h.fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	}
}

func (h *header) reset() {
	clear(h.fields)
	h.fields, h.hasTrailers = h.fields[:0], false
	clear(h.first[:])
	clear(h.has[:])
	clear(h.omit[:])
}

func (h *header) appendFields(p []byte) []byte {
	for _, f := range h.fields {
		if h.omit[f.kind] {
			continue
		}
		p = append(append(p, f.name...), ": "...)
		start := len(p)
		p = append(p, textproto.TrimString(f.value)...)
		for i, b := range p[start:] {
			if b == '\r' || b == '\n' { // a value must not begin another field
				p[start+i] = ' '
			}
		}
		p = append(p, "\r\n"...)
	}
	return p
}

func (h *header) appendDate(p []byte, now time.Time) []byte {
	if second := now.Unix(); second != h.dateSecond || h.dateLine == nil {
		h.dateSecond = second
		h.dateLine = now.UTC().AppendFormat(h.dateLine[:0], "Date: "+http.TimeFormat+"\r\n")
	}
	return append(p, h.dateLine...)
}

// notTrailers are the fields that a recipient needs before the body, by RFC 7230, section 4.1.2.
var notTrailers = strings.Fields(`Authorization Cache-Control Connection Content-Encoding Content-Length
	Content-Range Content-Type Expect Host Keep-Alive Max-Forwards Pragma Proxy-Authenticate Proxy-Authorization
	Proxy-Connection Range Realm Te Trailer Transfer-Encoding Www-Authenticate`)

// lastChunk ends a chunked body, with the trailers that the handler has left in final.
func (h *header) lastChunk(final http.Header) []byte {
	trailers := make(http.Header)
	for name, values := range final {
		if name, ok := strings.CutPrefix(name, http.TrailerPrefix); ok {
			trailers[name] = slices.Clip(values)
		}
	}
	for _, f := range h.fields {
		if f.kind != trailer {
			continue
		}
		for name := range strings.SplitSeq(f.value, ",") {
			name = http.CanonicalHeaderKey(textproto.TrimString(name))
			if !strings.HasPrefix(name, "If-") && !slices.Contains(notTrailers, name) {
				trailers[name] = append(trailers[name], final[name]...)
			}
		}
	}
	chunk := bytes.NewBufferString("0\r\n")
	_ = trailers.Write(chunk) // a Buffer takes all
	return append(chunk.Bytes(), "\r\n"...)
}

func appendStatusLine(p []byte, r *http.Request, code int) []byte {
	version := "HTTP/1.1 "
	if !r.ProtoAtLeast(1, 1) {
		version = "HTTP/1.0 "
	}
	text := http.StatusText(code)
	if text == "" {
		text = "status code " + strconv.Itoa(code)
	}
	p = strconv.AppendInt(append(p, version...), int64(code), 10)
	return append(append(append(p, ' '), text...), "\r\n"...)
}

// commit settles how the reply is framed and whether it is the last, and appends its
// header to p. Start is the beginning of the body, or all of it if the handler has returned.
func (w *response) commit(p, start []byte) []byte {
	w.committed = true
	h, r := &w.session.header, w.request
	encoding := h.first[transferEncoding]
	// A handler may write nothing for HEAD, which says nothing of the length.
	counted := w.finished.Load() && !h.has[contentLength] && encoding == "" && !h.hasTrailers &&
		allowsBody(w.status) && (len(start) > 0 || r.Method != http.MethodHead)
	if counted {
		w.length = int64(len(start))
	}
	option := w.choosePersistence()
	w.chooseFraming()

	switching := w.status == http.StatusSwitchingProtocols && h.first[upgrade] != "" && hasToken(h.first[connection], "upgrade")
	announcesClose := w.closeAfter && !switching && !hasToken(h.first[connection], "close")
	if announcesClose && r.ProtoAtLeast(1, 1) {
		option = "close"
	}
	h.omit[connection] = announcesClose || option == "close"

	p = h.appendFields(appendStatusLine(p, r, w.status))
	if !h.has[date] {
		p = h.appendDate(p, w.session.srv.now())
	}
	if counted {
		p = append(strconv.AppendInt(append(p, "Content-Length: "...), w.length, 10), "\r\n"...)
	}
	if len(start) > 0 && !h.has[contentType] && h.first[contentEncoding] == "" && encoding == "" {
		p = append(append(append(p, "Content-Type: "...), http.DetectContentType(start)...), "\r\n"...)
	}
	if option != "" {
		p = append(append(append(p, "Connection: "...), option...), "\r\n"...)
	}
	if w.chunked {
		p = append(p, "Transfer-Encoding: chunked\r\n"...)
	}
	return append(p, "\r\n"...)
}

// choosePersistence sets closeAfter as the request, its body, the handler and a shutdown
// require. It returns what the Connection field must say even to an HTTP/1.0 client.
func (w *response) choosePersistence() (option string) {
	h, r := &w.session.header, w.request
	persists := w.keepAlive10 && (w.length >= 0 || r.Method == http.MethodHead || !allowsBody(w.status))
	if persists && !h.has[connection] {
		option = "keep-alive"
	}
	if !persists && (w.wantsClose || !r.ProtoAtLeast(1, 1)) || h.first[connection] == "close" {
		w.closeAfter = true
	}
	if w.closeAfter {
		return option
	}
	if tooLarge := w.settleBody(); tooLarge || w.status >= 200 && w.session.mustDrain(w) {
		w.closeAfter = true
		return "close"
	}
	return option
}

// settleBody sets closeAfter if the request's body is in the way of the next request.
func (w *response) settleBody() (tooLarge bool) {
	b := w.body
	if b == nil {
		return false
	}
	x := w.session
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case b.expects && !b.sawEOF:
		w.closeAfter = true // there is no telling whether the client will send the rest
	case b.begun && w.status == http.StatusRequestEntityTooLarge:
		return true // http.MaxBytesReader can tell only net/http's own writer
	case !w.fullDuplex && (!b.done || b.left > 0):
		x.stalled.Add(1) // this is the middle of a write
		err := b.skip()
		x.stalled.Add(-1)
		x.announce()
		w.closeAfter = err != nil
		return errors.Is(err, errTooLarge)
	}
	return false
}

// chooseFraming picks a length, chunks or the end of the connection to end the body, and
// omits the handler's fields that say otherwise.
func (w *response) chooseFraming() {
	h, r := &w.session.header, w.request
	encoding := h.first[transferEncoding]
	sized := w.length >= 0
	if sized && encoding != "" && encoding != "identity" {
		w.warn("evhttp: a reply has both Transfer-Encoding and Content-Length")
		sized, h.omit[contentLength] = false, true
	}
	h.omit[transferEncoding] = true
	switch {
	case !allowsBody(w.status):
		h.omit[contentLength], h.omit[contentType] = true, w.status == http.StatusNotModified
	case sized || r.Method == http.MethodHead:
	case encoding == "identity" || !r.ProtoAtLeast(1, 1):
		w.closeAfter = true
	default:
		w.chunked = true
		h.omit[contentLength], h.omit[transferEncoding] = true, encoding == "chunked"
	}
}
