package evsim_test

import (
	"context"
	"crypto/tls"
	"log/slog"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evsim"
	"github.com/evloop/evloop/internal/testcert"
	"github.com/evloop/evloop/internal/testos"
)

var background = context.Background()

var quiet = &evloop.Options{Logger: slog.New(slog.DiscardHandler)}

var jsEvents = goleak.IgnoreAnyFunction(testos.JSEvents)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, jsEvents) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newSim returns a simulation that is closed with the test.
func newSim(t testing.TB, seed uint64, opts *evsim.Options) *evsim.Sim {
	s := evsim.New(seed, opts)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func fixedLatency(d time.Duration) *evsim.Options {
	return &evsim.Options{MinLatency: d, MaxLatency: d, Loop: quiet}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

// listens returns a start that listens on port 7000.
func listens(onAccept func(*evloop.Stream)) func(*evloop.Loop) error {
	return func(l *evloop.Loop) error {
		_, err := l.Listen("tcp", ":7000", onAccept)
		return err
	}
}

// dials returns a start that connects to the host called server.
func dials(t testing.TB, connected func(*evloop.Stream)) func(*evloop.Loop) error {
	return func(l *evloop.Loop) error {
		l.Dial(background, "tcp", "server:7000", func(c *evloop.Stream, err error) {
			must(t, err)
			connected(c)
		})
		return nil
	}
}

func echo(c *evloop.Stream) {
	c.OnData(func(p []byte) int {
		_, _ = c.Write(p)
		return len(p)
	})
}

// record keeps what a stream gets, and how it closes.
type record struct {
	data   []byte
	pieces int
	closed bool
	err    error
}

func (r *record) read(c *evloop.Stream) {
	c.OnData(func(p []byte) int {
		r.data = append(r.data, p...)
		r.pieces++
		return len(p)
	})
	c.OnClose(func(err error) { r.closed, r.err = true, err })
}

func pattern(n int) []byte {
	p := make([]byte, n)
	for i := range p {
		p[i] = byte(i + i>>8 + i>>16)
	}
	return p
}

// newTLS has a fresh certificate each time, and so a handshake of another length.
func newTLS(version uint16) (server, client *tls.Config) {
	id := testcert.New("a name" + strings.Repeat("!", time.Now().Nanosecond()/1000%50))
	server, client = id.Server(), id.Client()
	server.MaxVersion, client.ServerName = version, "localhost"
	return server, client
}
