package evhttp_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/internal/testos"
)

var seeds = flag.Uint64("seeds", 1000, "how many conversations to compare with net/http")

const smallHeader = 1000

// TestSameAsNetHTTP gives both servers the same bytes, and wants the same bytes back.
func TestSameAsNetHTTP(t *testing.T) {
	testos.NeedSockets(t)
	dates := regexp.MustCompile(`Date: \w+, [^\r]+ GMT`)
	padding := regexp.MustCompile(`x{20,}`)
	reference := newReference(t)
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		opts.MaxHeaderBytes = smallHeader
		s := serve(t, opts, scripted)
		for seed := range *seeds {
			g := generator{rand.New(rand.NewPCG(seed, 0))}
			sent := g.conversation()
			want := dates.ReplaceAllString(reference.answer(sent), "Date: now")
			got := dates.ReplaceAllString(s.answer(sent, g), "Date: now")
			if got != want {
				at := 0
				for at < min(len(got), len(want)) && got[at] == want[at] {
					at++
				}
				from := max(0, at-300)
				t.Fatalf("seed %d: sent %.700q\nreplies differ at byte %d\n got %.500q\nwant %.500q", seed, padding.ReplaceAllString(sent, "x..."), at, got[from:], want[from:])
			}
		}
	})
}

// answer sends text in pieces, then the end, and returns all that comes back.
func (s *site) answer(text string, g generator) string {
	c, err := net.Dial("tcp", s.addr)
	must(s.t, err)
	defer c.Close()
	must(s.t, c.SetDeadline(time.Now().Add(patience)))
	replies := make(chan []byte)
	go func() {
		all, _ := io.ReadAll(c) // a failure shows as a difference
		replies <- all
	}()
	for cuts := g.IntN(6); len(text) > 0; cuts-- {
		n := len(text)
		if cuts > 0 {
			n = 1 + g.IntN(min(n, 1<<g.IntN(18)))
		}
		if _, err := io.WriteString(c, text[:n]); err != nil {
			break
		}
		text = text[n:]
		s.settle()
	}
	_ = c.(*net.TCPConn).CloseWrite()
	return string(<-replies)
}

// reference is net/http on connections in memory, since on a socket it can reset its own last reply.
type reference chan net.Conn

func newReference(t *testing.T) reference {
	ln := make(reference)
	server := &http.Server{Handler: http.HandlerFunc(scripted), MaxHeaderBytes: smallHeader, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(ln) //nolint:errcheck // it ends with the listener
	t.Cleanup(func() { close(ln) })
	return ln
}

func (ln reference) Accept() (net.Conn, error) {
	if c, ok := <-ln; ok {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (reference) Close() error   { return nil }
func (reference) Addr() net.Addr { return &net.TCPAddr{} }

func (ln reference) answer(text string) string {
	c := &recording{in: strings.NewReader(text), ended: make(chan struct{}, 2)}
	ln <- c
	<-c.ended
	return c.out.String()
}

type recording struct {
	net.Conn
	in    io.Reader
	out   bytes.Buffer
	ended chan struct{}
}

func (c *recording) Read(p []byte) (int, error)          { return c.in.Read(p) }
func (c *recording) Write(p []byte) (int, error)         { return c.out.Write(p) }
func (c *recording) ReadFrom(r io.Reader) (int64, error) { return io.Copy(struct{ io.Writer }{c}, r) }
func (c *recording) CloseWrite() error                   { return c.Close() }
func (c *recording) Close() error                        { c.ended <- struct{}{}; return nil }
func (*recording) LocalAddr() net.Addr                   { return &net.TCPAddr{} }
func (*recording) RemoteAddr() net.Addr                  { return &net.TCPAddr{} }
func (*recording) SetReadDeadline(time.Time) error       { return nil }
func (*recording) SetWriteDeadline(time.Time) error      { return nil }

var replyFields = [][2]string{
	{"Content-Type", "text/x-test"}, {"Content-Encoding", "gzip"}, {"Connection", "close"}, {"Connection", "keep-alive"},
	{"Connection", "Upgrade"}, {"Connection", "a, Close"}, {"Upgrade", "other"}, {"Date", "today"},
	{"Transfer-Encoding", "chunked"}, {"Transfer-Encoding", "identity"}, {"Transfer-Encoding", "gzip"},
	{"Content-Length", "0"}, {"Content-Length", "5"}, {"Content-Length", "3000"}, {"Content-Length", "-1"}, {"Content-Length", "x"},
	{"Trailer", "X-Sum, x-late,Host"}, {"Trailer", "If-Match"}, {"X-Sum", "1"}, {"X-Late", "2"}, {"Trailer:X-Extra", "3\r\nX: y"},
	{"X-Text", " a\r\nSet-Cookie: b\n\n<p> "}, {"Bad Name", "v"}, {"Bad\r\nName", "v"}, {"", "v"}, {"lower", "\x00é"}, {"X-Empty", ""},
}

// scripted does a series of things that is drawn from the request's Script field.
func scripted(w http.ResponseWriter, r *http.Request) {
	seed, _ := strconv.ParseUint(r.Header.Get("Script"), 10, 64)
	g := generator{rand.New(rand.NewPCG(seed, 1))}
	bodyRead := false
	for range g.IntN(7) {
		switch g.IntN(16) {
		case 0, 1, 2, 3:
			f := pick(g, replyFields...)
			w.Header()[f[0]] = append(w.Header()[f[0]], f[1])
		case 4:
			w.Header()[pick(g, "Content-Type", "Date", "Content-Length", "Connection")] = nil
		case 5:
			w.WriteHeader(pick(g, 100, 101, 103, 200, 201, 204, 304, 404, 500, 799))
		case 6, 7:
			text := strings.Repeat(pick(g, "<html>", "plain", "\x89PNG\r\n\x1a\n"), 20000)[:pick(g, 0, 5, 600, 2048, 2049, 3000, 70000)]
			if g.oneIn(2) {
				_, _ = w.Write([]byte(text))
			} else {
				_, _ = io.WriteString(w, text)
			}
		case 8:
			w.(http.Flusher).Flush()
		case 9, 10:
			// Where a short read ends depends on how the input was cut, so only whole ones are compared.
			if bodyRead {
				continue
			}
			bodyRead = true
			text, err := io.ReadAll(r.Body)
			whole := err == nil && int64(len(text)) >= r.ContentLength // net/http hides a cut that it met while skipping
			if errors.Is(err, io.ErrUnexpectedEOF) && len(text) > 0 {
				_, err = r.Body.Read(make([]byte, 1))
				fmt.Fprint(w, err)
			}
			fmt.Fprintf(w, "%d %.20q %t", len(text), text, whole)
			if !whole {
				return
			}
			fmt.Fprint(w, r.Trailer)
		case 11:
			fmt.Fprintf(w, "%s %q %q %s %q %v %d %v %t %t", r.Method, r.RequestURI, r.URL, r.Proto, r.Host, r.Header,
				r.ContentLength, r.TransferEncoding, r.Close, r.Body == http.NoBody)
		case 12:
			r.Body.Close()
		case 13:
			if g.oneIn(2) {
				_, _ = io.Copy(w, io.LimitReader(strings.NewReader(strings.Repeat("copy", 1000)), pick[int64](g, 100, 700, 4000)))
				return
			}
		case 14:
			if g.oneIn(4) {
				panic(pick[any](g, "oops", http.ErrAbortHandler))
			}
		case 15:
			http.Error(w, "refused", http.StatusForbidden)
		}
	}
}

type generator struct{ *rand.Rand }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// mostly returns usual, or one time in n one of the others.
func (g generator) mostly(n int, usual string, others ...string) string {
	if g.oneIn(n) {
		return pick(g, others...)
	}
	return usual
}

func (g generator) conversation() string {
	// Which refusal net/http gives depends on how far it has read ahead, so a header near
	// the limit comes first and has no other fault.
	if g.oneIn(30) {
		return post("/", "Long: "+strings.Repeat("x", smallHeader+4040+g.IntN(40))) + g.request()
	}
	var text string
	for range 1 + g.IntN(4) {
		text += g.request() + g.mostly(15, "", "\r\n", "\n", "\r\n\r\n", "\r\n\r\n\r\n")
	}
	switch g.IntN(12) {
	case 0:
		return text[:g.IntN(len(text))]
	case 1:
		at := g.IntN(min(len(text), 200))
		return text[:at] + pick(g, "", " ", "\r", "\n", ":", "\x00", "\xff", "\t") + text[at+1:]
	}
	return text
}

func (g generator) request() string {
	line := pick(g, "GET", "GET", "POST", "POST", "PUT", "HEAD", g.mostly(3, "OPTIONS", "CONNECT", "PRI", "get", "B@D")) + " " +
		g.mostly(5, "/a?b=c", "*", "*", "http://other/x", "host:80", "/%zz", "/a%2Fb", "") + " " +
		g.mostly(4, "HTTP/1.1", "HTTP/1.0", "HTTP/1.0", "HTTP/1.0", "HTTP/1.0", "HTTP/1.2", "HTTP/2.0", "HTTP/0.9", "HTP")
	fields := []string{
		g.mostly(12, "Host: test", "", "Host:", "Host: a b", "Host: a\r\nHost: b", "host: [::1]:80", "Host: a/b"),
		"Script: " + strconv.Itoa(g.IntN(1e6)),
		g.mostly(4, "", "Connection: close", "Connection: keep-alive", "Connection: Keep-Alive", "Connection: x,keep-alive", "Connection: keep-alive, close"),
		g.mostly(8, "", "Expect: 100-continue", "Expect: 100-Continue", "Expect: 100-continue", "Expect: more"),
		g.mostly(12, "", "Folded: a\r\n b", "Name : v", "no colon", "Ctl: \x01", "Pragma: no-cache", ": v", "A: 1\r\nA: 2"),
	}
	body := strings.Repeat("x", pick(g, 0, 1, 5, 5, 100, 100, 4500, pick(g, 9, 9, 9, 100_000, 300_000)))
	switch g.IntN(4) {
	case 0, 1:
		body = ""
	case 2:
		fields = append(fields, "Content-Length: "+g.mostly(10, strconv.Itoa(len(body)), "-1", "", "1x", "3", "1\r\nContent-Length: 2"))
	case 3:
		fields = append(fields, "Transfer-Encoding: "+g.mostly(10, "chunked", "gzip", "Chunked", "chunked\r\nTransfer-Encoding: chunked"),
			g.mostly(4, "", "Trailer: Sum", "Trailer: Sum", "Trailer: Content-Length"))
		body = g.chunks(body[:min(len(body), 100_000)]) // of more, net/http skips a part and hands out the rest
	}
	g.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
	end := g.mostly(10, "\r\n", "\n")
	for _, f := range fields {
		if f != "" {
			line += end + f
		}
	}
	return line + end + end + body
}

func (g generator) chunks(body string) string {
	var b strings.Builder
	for len(body) > 0 {
		n := 1 + g.IntN(len(body))
		fmt.Fprintf(&b, "%x%s\r\n%s%s", n, g.mostly(20, "", ";a=b", " ", "g"), body[:n], g.mostly(60, "\r\n", "\n", ""))
		body = body[n:]
	}
	return b.String() + "0\r\n" + g.mostly(3, "", "Sum: 7\r\n", "Sum: 7\r\nOther: 8\r\n", "bad\r\n") + "\r\n"
}
