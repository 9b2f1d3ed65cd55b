package evws

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws/internal/deflate"
)

// dialer is one Dial in progress.
type dialer struct {
	loop    *evloop.Loop
	opts    Options
	url     *url.URL
	key     string
	request []byte

	stream   *evloop.Stream
	searched int // bytes of the response that do not hold its end
	outcome  *evloop.Chan[error]
	closed   error // why the stream has closed, which it may do after the response
	settings settings
}

// HandshakeError reports that a server answered [Dial] with a status other than 101.
// Redirects are not followed.
type HandshakeError struct {
	StatusCode int
	Header     http.Header
}

const maxResponseHeader = 64 << 10

// Dial opens a WebSocket to url, whose scheme is ws or wss (or http or https), and gives
// done the connection before any message is delivered. Like every request it calls done
// once, later, on l. ctx covers the opening only. With a nil done the connection is
// closed again.
//
// A user and password in url are sent as basic authentication. Nil options mean the defaults.
func Dial(ctx context.Context, l *evloop.Loop, url string, opts *Options, done func(*Conn, error)) {
	d := &dialer{loop: l}
	invalid := d.prepare(url, opts)
	ctx, cancel := l.WithTimeout(ctx, max(d.opts.HandshakeTimeout, time.Nanosecond))
	l.Async(ctx, func(t *evloop.Task) error {
		if invalid != nil {
			return invalid
		}
		return d.handshake(t)
	}, func(err error) {
		cancel()
		d.finish(cmp.Or(invalid, err, d.closed), done)
	})
}

// Error gives the status.
func (e *HandshakeError) Error() string {
	return fmt.Sprintf("the server answered %d %s", e.StatusCode, http.StatusText(e.StatusCode))
}

// prepare checks the arguments and makes the request.
func (d *dialer) prepare(address string, opts *Options) (err error) {
	d.opts, err = opts.withDefaults()
	if err != nil {
		return err
	}
	d.url, err = url.Parse(address)
	if err != nil {
		return errors.Unwrap(err) // the whole would show a password
	}
	if !slices.Contains([]string{"ws", "wss", "http", "https"}, d.url.Scheme) || d.url.Hostname() == "" {
		return fmt.Errorf("%q is not a ws:// or wss:// address", d.url.Redacted())
	}
	d.url.RawQuery = strings.ReplaceAll(d.url.RawQuery, " ", "%20") // it would end the request's target
	r := &http.Request{Method: http.MethodGet, URL: d.url, Header: make(http.Header)}
	for _, name := range slices.Sorted(maps.Keys(d.opts.Header)) {
		if isHandshakeField(name) || !isToken(name) {
			return fmt.Errorf("Options.Header cannot have the field %q", name)
		}
		for _, value := range d.opts.Header[name] {
			r.Header.Add(name, value)
		}
	}
	r.Host = r.Header.Get("Host")
	if user := d.url.User; user != nil && r.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		r.SetBasicAuth(user.Username(), password)
	}
	d.addHandshakeFields(r.Header)
	var request bytes.Buffer
	err = r.Write(&request) // it turns line breaks in a value into spaces
	d.request = request.Bytes()
	return err
}

// addHandshakeFields spells the names as the RFC does, since some servers insist.
func (d *dialer) addHandshakeFields(h http.Header) {
	var nonce [keyBytes]byte
	rand.Read(nonce[:])
	d.key = base64.StdEncoding.EncodeToString(nonce[:])
	add := func(name, value string) { h[name] = []string{value} }
	add("Connection", "Upgrade")
	add("Upgrade", "websocket")
	add("Sec-WebSocket-Version", version)
	add("Sec-WebSocket-Key", d.key)
	if len(d.opts.Subprotocols) > 0 {
		add("Sec-WebSocket-Protocol", strings.Join(d.opts.Subprotocols, ", "))
	}
	if d.opts.Compression {
		add("Sec-WebSocket-Extensions", deflate.Offer)
	}
}

func (d *dialer) handshake(t *evloop.Task) (err error) {
	d.stream, err = evloop.Await(t, d.connect)
	if err != nil {
		return err
	}
	d.outcome = evloop.NewChan[error](d.loop, 1)
	d.stream.OnData(d.readResponse)
	d.stream.OnClose(func(err error) {
		d.closed = cmp.Or(err, io.ErrUnexpectedEOF)
		d.outcome.TrySend(d.closed)
	})
	if _, err := d.stream.Write(d.request); err != nil {
		return err
	}
	outcome, err := d.outcome.Recv(t)
	return cmp.Or(err, outcome)
}

func (d *dialer) connect(ctx context.Context, done func(*evloop.Stream, error)) {
	if !isSecure(d.url) {
		d.loop.Dial(ctx, "tcp", net.JoinHostPort(d.url.Hostname(), cmp.Or(d.url.Port(), "80")), done)
		return
	}
	config := cmp.Or(d.opts.TLSConfig.Clone(), new(tls.Config))
	config.NextProtos = nil // one that is shared with net/http would ask for HTTP/2
	d.loop.DialTLS(ctx, "tcp", net.JoinHostPort(d.url.Hostname(), cmp.Or(d.url.Port(), "443")), config, done)
}

// readResponse is the stream's OnData. It leaves the frames behind the response unread.
func (d *dialer) readResponse(p []byte) int {
	p = p[:min(len(p), maxResponseHeader)]
	end := headerEnd(p, d.searched)
	var err error
	switch {
	case !strings.HasPrefix("HTTP/", string(p[:min(len(p), len("HTTP/"))])):
		err = errors.New("the server does not speak HTTP")
	case end > 0:
		var response *http.Response
		response, err = http.ReadResponse(bufio.NewReader(bytes.NewReader(p[:end])), nil) //nolint:bodyclose // there is only the header
		if err != nil {
			break
		}
		if response.StatusCode < http.StatusOK && response.StatusCode != http.StatusSwitchingProtocols {
			d.searched = 0
			return end
		}
		err = d.confirm(response)
	case len(p) == maxResponseHeader:
		err = fmt.Errorf("the response's header: %w", evloop.ErrBufferFull)
	default:
		d.searched = max(len(p)-len("\n\r"), 0)
		return 0
	}
	d.stream.Pause()
	d.outcome.TrySend(err)
	return end
}

// confirm checks that the server has agreed to what was offered, and to nothing else.
func (d *dialer) confirm(r *http.Response) (err error) {
	protocols, extensions := elements(r.Header, protocolField), elements(r.Header, extensionsField)
	d.settings = d.opts.settings()
	d.settings.client = true
	switch {
	case r.StatusCode != http.StatusSwitchingProtocols:
		return &HandshakeError{StatusCode: r.StatusCode, Header: r.Header}
	case !isUpgrade(r.Header):
		return errors.New("the server did not switch to WebSocket")
	case !slices.Equal(r.Header[acceptField], []string{acceptFor(d.key)}):
		return errors.New("the server sent a wrong Sec-WebSocket-Accept")
	case len(protocols) > 1 || len(protocols) == 1 && !slices.Contains(d.opts.Subprotocols, protocols[0]):
		return fmt.Errorf("the server chose the subprotocol %q, which was not offered", strings.Join(protocols, ", "))
	case len(extensions) > 0 && !d.opts.Compression:
		return fmt.Errorf("the server chose the extension %q, which was not offered", extensions[0])
	case len(protocols) == 1:
		d.settings.subprotocol = strings.Clone(protocols[0])
	}
	d.settings.compression, err = deflate.Confirm(extensions)
	if err != nil {
		return fmt.Errorf("the server's Sec-WebSocket-Extensions: %w", err)
	}
	return nil
}

func (d *dialer) finish(err error, done func(*Conn, error)) {
	if done == nil {
		done = d.unclaimed
	}
	if err == nil {
		open(d.stream, d.settings, func(c *Conn) { done(c, nil) })
		return
	}
	if d.stream != nil {
		d.stream.Abort()
	}
	done(nil, fmt.Errorf("evws: Dial: %w", err))
}

// unclaimed stands in for a nil done.
func (d *dialer) unclaimed(c *Conn, err error) {
	switch {
	case err == nil:
		_ = c.Close(StatusNormal, "")
	case !errors.Is(err, context.Canceled) && !errors.Is(err, evloop.ErrClosed):
		d.loop.Logger().Warn("evws: Dial failed, with no callback to tell", "error", err)
	}
}

// headerEnd returns the length of the header that p starts with, or 0 if its empty line
// has not come. None begins before from.
func headerEnd(p []byte, from int) int {
	for i := from; i < len(p); i++ {
		switch {
		case bytes.HasPrefix(p[i:], []byte("\n\r\n")):
			return i + len("\n\r\n")
		case bytes.HasPrefix(p[i:], []byte("\n\n")):
			return i + len("\n\n")
		}
	}
	return 0
}

func isSecure(u *url.URL) bool { return u.Scheme == "wss" || u.Scheme == "https" }
