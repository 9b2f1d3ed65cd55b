package evsim_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/evsim"
	"github.com/evloop/evloop/evws"
)

// replays is Check with the second run of each seed at another GOMAXPROCS.
func replays(t *testing.T, seeds int, scenario func(*evsim.Sim) error) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	runs := 0
	evsim.Check(t, seeds, &evsim.Options{Loss: 0.05, Loop: quiet}, func(s *evsim.Sim) error {
		runtime.GOMAXPROCS(1 + runs%2*3)
		runs++
		return scenario(s)
	})
}

// disturb runs for two seconds, with the named hosts partitioned and restarted at random.
func disturb(s *evsim.Sim, hosts ...string) error {
	pick := func() string { return hosts[s.Rand().IntN(len(hosts))] }
	for s.Elapsed() < 2*time.Second {
		a, b := pick(), pick()
		s.Partition(a, b)
		err := s.Run(time.Duration(s.Rand().IntN(30)) * time.Millisecond)
		s.Heal(a, b)
		if err := errors.Join(err, s.Run(time.Duration(s.Rand().IntN(500))*time.Millisecond)); err != nil {
			return err
		}
		s.Restart(pick())
	}
	return nil
}

// talk writes, and traces each piece of the answer.
func talk(s *evsim.Sim, c *evloop.Stream, answers *int) {
	_, _ = c.Write(pattern(s.Rand().IntN(300 << 10)))
	c.OnData(func(p []byte) int {
		*answers++
		s.Tracef("%d bytes from %d, backlog %d", len(p), p[0], c.Undelivered())
		return len(p)
	})
	c.OnClose(func(err error) { s.Tracef("closed: %v", err) })
}

func TestTLSReplaysWhateverTheHandshakesLength(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		answers := map[string]*int{"direct": new(int), "mutual": new(int), "proxied": new(int), "nested": new(int), "task": new(int)}
		replays(t, 2, func(s *evsim.Sim) error {
			server, client := newTLS(version)
			client.ClientSessionCache = tls.NewLRUClientSessionCache(1)
			strict, known := newTLS(version)
			strict.ClientAuth, known.Certificates = tls.RequireAnyClientCert, server.Certificates
			s.Host("server", func(l *evloop.Loop) error {
				_, plainErr := l.ListenTLS("tcp", ":7000", server, echo)
				_, strictErr := l.ListenTLS("tcp", ":7001", strict, echo)
				_, nestedErr := l.ListenTLS("tcp", ":7002", server, func(c *evloop.Stream) {
					c.StartTLS(background, strict, nil)
					echo(c)
				})
				return errors.Join(plainErr, strictErr, nestedErr)
			})
			s.Host("proxy", listens(proxyTo("server:7000")))
			s.Host("client", func(l *evloop.Loop) error {
				dial := func(name, address string, config *tls.Config) {
					l.DialTLS(background, "tcp", address, config, func(c *evloop.Stream, err error) {
						s.Tracef("%s: %v", name, err)
						if err == nil && name == "nested" {
							c.StartTLSClient(background, known, nil)
						}
						if err == nil {
							talk(s, c, answers[name])
						}
					})
				}
				dial("direct", "server:7000", client)
				dial("mutual", "server:7001", known)
				dial("nested", "server:7002", client)
				dial("proxied", "proxy:7000", client)
				l.Async(background, func(t *evloop.Task) error {
					c, err := evloop.Await(t, func(ctx context.Context, done func(*evloop.Stream, error)) { l.Dial(ctx, "tcp", "server:7000", done) })
					if err != nil {
						return err
					}
					conn := tls.Client(c.Conn(), client)
					_, _ = conn.Write(pattern(5000))
					n, err := io.ReadFull(conn, make([]byte, 5000))
					*answers["task"] += n
					return err
				}, func(err error) { s.Tracef("task: %v", err) })
				return nil
			})
			return disturb(s, "client", "client", "server", "proxy")
		})
		for name, n := range answers {
			if *n == 0 {
				t.Errorf("%s: %s was never answered", tls.VersionName(version), name)
			}
		}
	}
}

func TestHTTPAndWebSocketReplay(t *testing.T) {
	replies, messages := 0, 0
	replays(t, 6, func(s *evsim.Sim) error {
		serverTLS, clientTLS := newTLS(tls.VersionTLS13)
		s.Host("server", func(l *evloop.Loop) error {
			mux := http.NewServeMux()
			mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
				ctx, cancel := l.WithTimeout(r.Context(), 30*time.Millisecond)
				defer cancel()
				l.OnCancel(ctx, func(err error) { s.Tracef("request: %v", err) })
				body, err := io.ReadAll(r.Body)
				s.Tracef("body of %d: %v, %v", len(body), err, evhttp.TaskOf(r).Sleep(time.Duration(s.Rand().IntN(50))*time.Millisecond))
				_, _ = w.Write(body)
			})
			mux.Handle("/ws", evws.Handler(l, &evws.Options{PingInterval: 100 * time.Millisecond, Compression: true}, func(c *evws.Conn, _ *http.Request) {
				c.OnMessage(func(kind evws.Kind, p []byte) { _ = c.Send(kind, p) })
				c.OnClose(func(err error) { s.Tracef("server's socket: %v", err) })
			}))
			srv := evhttp.NewServer(l, mux, &evhttp.Options{OnLoop: true, IdleTimeout: 200 * time.Millisecond})
			l.AfterFunc(time.Duration(s.Rand().IntN(1500))*time.Millisecond, func() { l.Shutdown(300 * time.Millisecond) })
			_, plainErr := l.Listen("tcp", ":80", srv.Accept)
			_, err := l.ListenTLS("tcp", ":443", serverTLS, srv.Accept)
			return errors.Join(plainErr, err)
		})
		s.Host("client", func(l *evloop.Loop) error {
			for range 3 {
				l.Async(background, func(t *evloop.Task) error { return postForEver(s, t, &replies) }, func(err error) { s.Tracef("client: %v", err) })
			}
			for _, url := range []string{"ws://server/ws", "wss://server/ws"} {
				evws.Dial(background, l, url, &evws.Options{TLSConfig: clientTLS, Compression: s.Rand().IntN(2) == 0}, func(c *evws.Conn, err error) {
					s.Tracef("%s: %v", url, err)
					if err != nil {
						return
					}
					_ = c.Send(evws.Binary, pattern(s.Rand().IntN(70000)))
					c.OnMessage(func(kind evws.Kind, p []byte) {
						messages++
						_ = c.Send(kind, p[:len(p)/2])
					})
					c.OnClose(func(err error) { s.Tracef("client's socket: %v", err) })
				})
			}
			return nil
		})
		return disturb(s, "client", "server")
	})
	if replies < 100 || messages < 100 {
		t.Errorf("%d replies and %d messages", replies, messages)
	}
}

func postForEver(s *evsim.Sim, t *evloop.Task, replies *int) error {
	c, err := evloop.Await(t, func(ctx context.Context, done func(*evloop.Stream, error)) {
		t.Loop().Dial(ctx, "tcp", "server:80", done)
	})
	if err != nil {
		return err
	}
	defer c.Close()
	conn := c.Conn()
	for r := bufio.NewReader(conn); ; *replies++ {
		sent := pattern(s.Rand().IntN(40000))
		_, _ = fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: server\r\nContent-Length: %d\r\n\r\n%s", len(sent), sent)
		response, err := http.ReadResponse(r, nil)
		if err != nil {
			return err
		}
		got, err := io.ReadAll(response.Body)
		if err := errors.Join(err, response.Body.Close()); err != nil {
			return err
		}
		if !bytes.Equal(got, sent) {
			panic("the echo differs")
		}
		s.Tracef("%s", response.Header.Get("Date"))
	}
}

// fakeTest records what Check says.
type fakeTest struct {
	strings.Builder
	failed bool
}

func (*fakeTest) Helper()                           {}
func (*fakeTest) Name() string                      { return "TestIt/it's(1)" }
func (f *fakeTest) Failed() bool                    { return f.failed }
func (f *fakeTest) Logf(format string, args ...any) { fmt.Fprintf(f, format+"\n", args...) }

func (f *fakeTest) Fatalf(format string, args ...any) {
	f.failed = true
	f.Logf(format, args...)
}

func (f *fakeTest) Error() string { return f.String() }

func TestCheckPrintsTheCommandThatReplays(t *testing.T) {
	t.Setenv("EVSIM_SEEDS", "")
	t.Setenv("EVSIM_SEED", "")
	unlucky, runs := evsim.New(3, nil).Rand().Uint64(), 0
	scenario := func(s *evsim.Sim) error {
		runs++
		if s.Rand().Uint64() == unlucky {
			return errors.New("unlucky")
		}
		return s.Close()
	}
	for _, c := range []struct {
		env, value string
		runs       int
		want       string
	}{
		{"EVSIM_SEEDS", "", 5, "seed 3: unlucky\n" + `replay with: EVSIM_SEED=3 go test -run '^TestIt$/^it'\''s\(1\)$'`},
		{"EVSIM_SEEDS", "2", 4, ""},
		{"EVSIM_SEEDS", "0", 0, "check nothing"},
		{"EVSIM_SEEDS", "x", 0, "not a number"},
		{"EVSIM_SEED", "3", 1, "seed 3: unlucky"},
		{"EVSIM_SEED", "-1", 0, "not a seed"},
	} {
		t.Setenv(c.env, c.value)
		f := new(fakeTest)
		runs = 0
		evsim.Check(f, 10, nil, scenario)
		wantError(t, f, c.want)
		if runs != c.runs || f.failed != (c.want != "") {
			t.Errorf("%s=%s: %d runs, and said %q", c.env, c.value, runs, f)
		}
	}
}

func TestCheckShowsTheFirstEventThatDiffers(t *testing.T) {
	t.Setenv("EVSIM_SEED", "1")
	f, runs := new(fakeTest), 0
	evsim.Check(f, 1, nil, func(s *evsim.Sim) error {
		runs++
		s.Host("a", func(l *evloop.Loop) error {
			l.AfterFunc(time.Duration(runs)*time.Second, func() {})
			return nil
		})
		return s.Run(time.Minute)
	})
	wantError(t, f, "differ at event 2", "after: 0.000000000 a starts", "first: 1.000000000 a timer", "second: 2.000000000 a timer")

	f = new(fakeTest)
	evsim.Check(f, 1, nil, func(*evsim.Sim) error {
		f.failed = true
		return nil
	})
	wantError(t, f, "failed the test", "EVSIM_SEED=1")
}
