//go:build unix

package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop/examples/internal/exampletest"
	"github.com/evloop/evloop/internal/testcert"
	"github.com/evloop/evloop/internal/testos"
)

const (
	runMainVar = "CLUSTER_TEST_RUN_MAIN"
	patience   = 30 * time.Second
	get        = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv(runMainVar) == "" {
		os.Exit(m.Run())
	}
	if _, err := os.Stat(os.Getenv(runMainVar)); err == nil {
		os.Exit(7)
	}
	main()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type cluster struct {
	*exec.Cmd
	t      *testing.T
	addr   string
	tls    *tls.Config // the clients', or nil
	broken string      // while this file exists, new processes exit at once
	output *bufio.Scanner
}

func command(t *testing.T, args ...string) *cluster {
	c := &cluster{Cmd: exec.Command(os.Args[0], args...), t: t, broken: filepath.Join(t.TempDir(), "broken")}
	c.Env = append(c.Environ(), runMainVar+"="+c.broken, "GORACE=atexit_sleep_ms=0")
	return c
}

func start(t *testing.T, args ...string) *cluster {
	c := command(t, append([]string{"-addr", "127.0.0.1:0"}, args...)...)
	r, w, err := os.Pipe()
	must(t, err)
	defer w.Close()
	must(t, r.SetReadDeadline(time.Now().Add(patience)))
	c.Stdout, c.Stderr, c.output = w, w, bufio.NewScanner(r)
	must(t, c.Start())
	t.Cleanup(func() { _, _, _ = c.Process.Kill(), c.Wait(), r.Close() })
	c.addr = c.await("listening on ")
	return c
}

// eachScheme runs test with a start that serves HTTP, and with one that serves HTTPS.
func eachScheme(t *testing.T, test func(t *testing.T, start func(args ...string) *cluster)) {
	t.Run("http", func(t *testing.T) {
		t.Parallel()
		test(t, func(args ...string) *cluster { return start(t, args...) })
	})
	t.Run("https", func(t *testing.T) {
		t.Parallel()
		id, file := testcert.New("cluster"), filepath.Join(t.TempDir(), "both.pem")
		must(t, os.WriteFile(file, append(id.CertPEM, id.KeyPEM...), 0o600))
		test(t, func(args ...string) *cluster {
			c := start(t, append(args, "-cert", file, "-key", file)...)
			c.tls = &tls.Config{RootCAs: id.Pool, ServerName: "localhost"}
			return c
		})
	})
}

// connect leaves a handshake to the first request.
func (c *cluster) connect() (net.Conn, error) {
	conn, err := net.Dial("tcp", c.addr)
	if err != nil || c.tls == nil {
		return conn, err
	}
	return tls.Client(conn, c.tls), nil
}

// await returns the rest of the next line of output that contains text.
func (c *cluster) await(text string) string {
	c.t.Helper()
	for c.output.Scan() {
		if _, rest, ok := strings.Cut(c.output.Text(), text); ok {
			return rest
		}
	}
	c.t.Fatalf("no line has %q: %v", text, c.output.Err())
	return ""
}

// awaitEnd returns once the supervisor and every worker, which share the pipe, are gone.
func (c *cluster) awaitEnd() {
	c.t.Helper()
	for c.output.Scan() {
		c.t.Error("unexpected output:", c.output.Text())
	}
	must(c.t, c.output.Err())
}

type client struct {
	net.Conn
	t  *testing.T
	in *bufio.Reader
}

func (c *cluster) dial(t *testing.T) *client {
	conn, err := c.connect()
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return &client{conn, t, bufio.NewReader(conn)}
}

func (c *client) send(text string) *client {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	must(c.t, err)
	return c
}

type answer struct {
	status int
	last   bool
	worker
}

type worker struct{ id, pid int }

func readAnswer(in *bufio.Reader, method string) (answer, error) {
	resp, err := http.ReadResponse(in, &http.Request{Method: method})
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	a := answer{status: resp.StatusCode, last: resp.Close}
	body, err := io.ReadAll(resp.Body)
	if err == nil && a.status == http.StatusOK && method != http.MethodHead {
		_, err = fmt.Sscanf(string(body), "Hello from worker %d, pid %d\n", &a.id, &a.pid)
	}
	return a, err
}

func (c *client) answer() answer {
	c.t.Helper()
	a, err := readAnswer(c.in, http.MethodGet)
	must(c.t, err)
	return a
}

func (c *client) expectEnd() {
	c.t.Helper()
	if rest, err := io.ReadAll(c.in); err != nil || len(rest) > 0 {
		c.t.Errorf("got %q and %v, want the end", rest, err)
	}
	c.Close()
}

// meet connects until n workers have answered.
func (c *cluster) meet(n int) map[int]worker {
	c.t.Helper()
	met := make(map[int]worker)
	for began := time.Now(); len(met) < n; {
		if time.Since(began) > patience {
			c.t.Fatalf("only %v answered", met)
		}
		client := c.dial(c.t)
		a := client.send(get).answer()
		met[a.id] = a.worker
		client.Close()
	}
	return met
}

// load keeps requests going, on keep-alive connections and with no retries, until stop.
func (c *cluster) load() (stop func()) {
	stopped := make(chan struct{})
	session := func() error {
		conn, err := c.connect()
		if err != nil {
			return err
		}
		defer conn.Close()
		in := bufio.NewReader(conn)
		for {
			_, sendErr := io.WriteString(conn, get)
			a, err := readAnswer(in, http.MethodGet)
			if err := errors.Join(sendErr, err); err != nil || a.last {
				return err
			}
			select {
			case <-stopped:
				return io.EOF
			default:
			}
		}
	}
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			var err error
			for err == nil {
				err = session()
			}
			if err != io.EOF { //nolint:errorlint // a wrapped one is a failure
				c.t.Error("a request failed:", err)
			}
		})
	}
	return func() {
		close(stopped)
		clients.Wait()
	}
}

func TestWorkersShareThePortAndDrainOnSIGTERM(t *testing.T) {
	for _, processes := range []bool{false, true} {
		t.Run(fmt.Sprint("processes=", processes), func(t *testing.T) {
			t.Parallel()
			c := start(t, "-workers=2", fmt.Sprint("-processes=", processes))
			if met := c.meet(2); (met[1].pid != met[2].pid) != processes {
				t.Errorf("the workers are %v", met)
			}
			busy, active, silent := c.dial(t), c.dial(t), c.dial(t)
			for _, client := range []*client{busy, active, silent} {
				client.send(get).answer()
			}
			busy.send("GET / HTTP/1.1\r\n")

			must(t, c.Process.Signal(syscall.SIGTERM))
			for !active.send(get).answer().last {
			}
			active.expectEnd()
			silent.expectEnd()
			if a := busy.send("Host: a\r\n\r\n").answer(); a.status != http.StatusOK {
				t.Errorf("the request in progress got %+v", a)
			}
			busy.expectEnd()
			c.awaitEnd()
			must(t, c.Wait())
		})
	}
}

func TestAGroupServesTLSToo(t *testing.T) {
	eachScheme(t, func(_ *testing.T, start func(...string) *cluster) { start("-workers=2").meet(2) })
}

// restart returns once both workers have been replaced, in turn.
func (c *cluster) restart() {
	c.t.Helper()
	must(c.t, c.Process.Signal(syscall.SIGHUP))
	for _, event := range []string{"1 is ready", "1 retired", "2 is ready", "2 retired"} {
		if line := c.await("worker "); !strings.HasPrefix(line, event) {
			c.t.Errorf("got %q, want %q", line, event)
		}
	}
}

func TestSIGHUPRestartsWorkersInTurnAndFailsNoRequest(t *testing.T) {
	eachScheme(t, func(t *testing.T, start func(...string) *cluster) {
		c := start("-workers=2", "-processes")
		before := c.meet(2)
		stop := c.load()
		defer stop()
		c.restart()
		if after := c.meet(2); after[1] == before[1] || after[2] == before[2] {
			t.Errorf("the workers were %v and are %v", before, after)
		}
	})
}

func TestSilentClientsMoveToTheNewWorkers(t *testing.T) {
	testos.NeedNative(t, "passing a socket")
	eachScheme(t, func(t *testing.T, start func(...string) *cluster) {
		c := start("-workers=2", "-processes", "-timeout=1m")
		silent := []*client{c.dial(t), c.dial(t), c.dial(t), c.dial(t)}
		before := c.meet(2) // so those have been accepted
		c.restart()
		for _, client := range silent {
			if a := client.send(get).answer(); a.last || a.worker == before[a.id] {
				t.Errorf("got %+v, and the workers were %v", a, before)
			}
		}
	})
}

func TestRetiringWorkerWaitsForALateRequest(t *testing.T) {
	t.Parallel()
	c := start(t, "-workers=1", "-processes", "-grace=1m")
	client := c.dial(t)
	client.send(get).answer()
	must(t, c.Process.Signal(syscall.SIGHUP))
	c.await("is ready")
	time.Sleep(lastCall * 3 / 2)
	if a := client.send(get).answer(); !a.last {
		t.Errorf("got %+v", a)
	}
}

func TestRestartsUnderWrkLoseNoRequest(t *testing.T) {
	eachScheme(t, func(t *testing.T, start func(...string) *cluster) {
		c, scheme := start("-workers=2", "-processes", "-grace=30s"), "http"
		if c.tls != nil {
			scheme = "https"
		}
		var report bytes.Buffer
		wrk := exampletest.Tool(t, "wrk", "-t1", "-c16", "-d30s", "--timeout=30s", scheme+"://"+c.addr)
		wrk.Stdout, wrk.Stderr = &report, &report
		must(t, wrk.Start())
		for range 3 {
			time.Sleep(200 * time.Millisecond) // of load, which wrk does not announce
			c.restart()
		}
		must(t, errors.Join(wrk.Process.Signal(os.Interrupt), wrk.Wait()))
		text := report.String()
		if !strings.Contains(text, " requests in") || strings.Contains(text, " 0 requests") ||
			strings.Contains(text, "Socket errors") || strings.Contains(text, "Non-2xx") {
			t.Error(text)
		}
	})
}

func TestDeadWorkerIsReplacedAndBrokenProgramReplacesNone(t *testing.T) {
	c := start(t, "-workers=1", "-processes")
	first := c.meet(1)[1]
	must(t, os.WriteFile(c.broken, nil, 0o600))
	must(t, c.Process.Signal(syscall.SIGHUP))
	c.await("not restarted")
	if now := c.meet(1)[1]; now != first {
		t.Errorf("%v serves, want %v", now, first)
	}

	must(t, syscall.Kill(first.pid, syscall.SIGKILL))
	c.await("did not start: exit status 7")
	waiting := c.dial(t).send(get)
	must(t, os.Remove(c.broken))
	if a := waiting.answer(); a.id != 1 || a.pid == first.pid {
		t.Errorf("got %+v after killing %v", a, first)
	}
}

func TestWorkersEndWithAKilledSupervisor(t *testing.T) {
	c := start(t, "-workers=2", "-processes")
	must(t, c.Process.Kill())
	c.awaitEnd()
}

func TestBadFlagsAreNamed(t *testing.T) {
	taken := start(t).addr
	for args, want := range map[string]string{
		"-workers=0":                "-workers must",
		"-addr=8080":                "-addr must",
		"-timeout=0":                "-timeout must",
		"-cert=none":                "-cert and -key must",
		"-grace=-1s":                "-grace must",
		"-processes 4":              `argument "4"`,
		"-addr=" + taken:            "in use",
		"-processes -addr=" + taken: "in use",
	} {
		if out, err := command(t, strings.Fields(args)...).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: got %q and %v, want %q", args, out, err, want)
		}
	}
}
