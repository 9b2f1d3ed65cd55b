package test_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/sys"
	"github.com/evloop/evloop/internal/testos"
)

const echoChildVar = "EVLOOP_TEST_ECHO_CHILD"

// With echoChildVar set, the test binary is a child that returns each message.
func init() {
	if os.Getenv(echoChildVar) == "" {
		return
	}
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	l, err := evloop.New(&evloop.Options{Logger: slog.New(slog.DiscardHandler)})
	check(err)
	parent, err := l.ParentIPC()
	check(err)
	parent.OnMessage(func(m json.RawMessage) { check(parent.Send(m)) })
	parent.OnClose(check)
	check(errors.Join(l.Run(context.Background()), l.Close()))
	os.Exit(0)
}

func echoChildEnv() []string {
	return append(os.Environ(), echoChildVar+"=1", "GORACE=atexit_sleep_ms=0")
}

func nodeScript(t *testing.T, script string, args ...string) *exec.Cmd {
	testos.NeedUnix(t, "a channel that Node can use")
	cmd := exec.Command("node", append([]string{"-e", script}, args...)...)
	if cmd.Err != nil {
		t.Skip("node is not installed")
	}
	return cmd
}

func fork(t *testing.T, l *evloop.Loop, cmd *exec.Cmd) *evloop.Process {
	t.Helper()
	needProgram(t, cmd)
	cmd.Stderr = os.Stderr
	p, err := l.Fork(cmd, 0)
	must(t, err)
	return p
}

// messagesOf returns where c's messages will go.
func messagesOf(c *evloop.IPC) *trace {
	tr := new(trace)
	c.OnMessage(func(m json.RawMessage) { tr.add(string(m)) })
	return tr
}

// inheritChannel makes it look as if a parent, which has the end returned, had forked this process.
func inheritChannel(t *testing.T) (fd int, parent *os.File) {
	near, parent := testos.SocketPair(t)
	fd, err := sys.Dup(near)
	must(t, errors.Join(err, near.Close()))
	testos.Inheritable(t, fd)
	t.Setenv("NODE_CHANNEL_FD", strconv.Itoa(fd))
	t.Setenv("NODE_CHANNEL_SERIALIZATION_MODE", "json")
	t.Cleanup(func() { _ = parent.Close() })
	return fd, parent
}

// channelThatWasSent returns a channel whose peer has sent input and gone.
func channelThatWasSent(t *testing.T, l *evloop.Loop, input string) *evloop.IPC {
	_, parent := inheritChannel(t)
	_, err := parent.WriteString(input)
	must(t, errors.Join(err, parent.Close()))
	c, err := l.ParentIPC()
	must(t, err)
	return c
}

func testEchoChild(t *testing.T, cmd *exec.Cmd) {
	l := newLoop(t, nil)
	if testos.Unix {
		cmd.ExtraFiles = []*os.File{os.Stderr} // so the channel is not descriptor 3
	}
	p := fork(t, l, cmd)
	sent := []string{`null`, `"a\nb <é世>"`, `{"cmd":"NODE_"}`, `"` + strings.Repeat("x", 1<<20) + `"`}
	for i := range 1000 {
		sent = append(sent, `{"n":[`+strconv.Itoa(i)+`]}`)
	}
	for _, m := range sent {
		must(t, p.IPC.Send(json.RawMessage(m)))
	}
	n := 0
	p.IPC.OnMessage(func(m json.RawMessage) {
		if string(m) != sent[n] {
			t.Errorf("message %d is %.40s, want %.40s", n, m, sent[n])
		}
		if n++; n == len(sent) {
			must(t, p.IPC.Close())
		}
	})
	channel := closeErrorOf(p.IPC)
	p.OnClose(func(err error) { must(t, errors.Join(err, *channel)) })
	if run(t, l); n != len(sent) || p.State() == nil {
		t.Errorf("%d of %d messages came back, and the child ended with %v", n, len(sent), p.State())
	}
	wantErr(t, p.IPC.Send(1), evloop.ErrClosed)
}

func TestForkTalksToGo(t *testing.T) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = echoChildEnv()
	testEchoChild(t, cmd)
}

func TestForkTalksToNode(t *testing.T) {
	testEchoChild(t, nodeScript(t, `process.on('message', (m) => process.send(m))`))
}

func TestNodeForksGoAndSendsItASocket(t *testing.T) {
	testos.NeedNative(t, "the passing of sockets")
	cmd := nodeScript(t, `
		const child = require('child_process').fork('unused', {execPath: process.argv[1], execArgv: []});
		const server = require('net').createServer().listen(0, '127.0.0.1', () => {
			child.send({n: 1});
			child.send({cmd: 'NODE_PRIVATE'});
			child.send('with a socket', server, () => server.close());
			child.send('last');
		});
		child.on('message', (m) => {
			console.log(JSON.stringify(m));
			if (m === 'last') child.disconnect();
		});
		child.on('exit', (code) => console.log('exit ' + code));`, os.Args[0])
	cmd.Env, cmd.Stderr = echoChildEnv(), os.Stderr
	l := newLoop(t, nil)
	out := outputOf(spawn(t, l, cmd, evloop.PipeStdout).Stdout)
	if run(t, l); out.String() != "{\"n\":1}\n\"with a socket\"\n\"last\"\nexit 0\n" {
		t.Errorf("Node printed %q", out)
	}
}

func TestMessagesAreHeldForAListenerButDoNotHoldTheProcess(t *testing.T) {
	l := newLoop(t, nil)
	p := fork(t, l, heldOpen(t, `printf '1\n{"cmd":"NODE_X"}\n2\n' >&4`))
	result, channel := closeErrorOf(p), closeErrorOf(p.IPC)
	run(t, l)
	must(t, *result)
	wantErr(t, *channel, errNotClosedYet)
	got := messagesOf(p.IPC)
	run(t, l)
	got.want(t, "1", "2")
	must(t, *channel)
}

func TestMessagesThatNobodyTakesAreBounded(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxInput: 1000})
	cmd := shell(`yes 1 2>/dev/null | head -n 2000 >&3`)
	channel := closeErrorOf(fork(t, l, cmd).IPC)
	run(t, l)
	wantErr(t, *channel, evloop.ErrBufferFull)
}

func TestLoopCloseReportsHeldMessages(t *testing.T) {
	l := newLoop(t, nil)
	channel := closeErrorOf(fork(t, l, shell(`echo 1 >&3`)).IPC)
	run(t, l)
	must(t, l.Close())
	wantErr(t, *channel, evloop.ErrClosed)
}

func TestBadMessageClosesTheChannelAfterTheGoodOnes(t *testing.T) {
	for name, c := range map[string]struct {
		rest string
		want error
	}{
		"none":      {"", nil},
		"malformed": {"{oops\n3\n", evloop.ErrMalformedMessage},
		"blank":     {"\n3\n", evloop.ErrMalformedMessage},
		"oversized": {strings.Repeat("9", 101), evloop.ErrBufferFull},
		"cut":       {`{"n":`, io.ErrUnexpectedEOF},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, &evloop.Options{MaxInput: 100})
			channel := channelThatWasSent(t, l, "1\n2\n"+c.rest)
			got, result := messagesOf(channel), closeErrorOf(channel)
			run(t, l)
			got.want(t, "1", "2")
			wantErr(t, *result, c.want)
		})
	}
}

func TestSendToAPeerThatLeftDoesNotLoseItsLastMessages(t *testing.T) {
	l := newLoop(t, nil)
	c := channelThatWasSent(t, l, "\"goodbye\"\n")
	got, result := messagesOf(c), closeErrorOf(c)
	if err := c.Send(make([]byte, 64<<10)); !testos.Portable { // there a goroutine writes, later
		wantErr(t, err, syscall.EPIPE)
	}
	run(t, l)
	got.want(t, `"goodbye"`)
	wantErr(t, *result, syscall.EPIPE)
}

func TestSendRefusesWhatCannotBeDelivered(t *testing.T) {
	l := newLoop(t, nil)
	_, parent := inheritChannel(t)
	c, err := l.ParentIPC()
	must(t, err)
	for _, bad := range []any{func() {}, json.RawMessage("{"), map[string]string{"cmd": "NODE_HANDLE_ACK"}} {
		if c.Send(bad) == nil {
			t.Errorf("sent %v", bad)
		}
	}
	must(t, c.Send(json.RawMessage("[1,\n 2]")))
	c.Flush(func(err error) { must(t, errors.Join(err, c.Close())) })
	run(t, l)
	if got, _ := io.ReadAll(parent); string(got) != "[1,2]\n" {
		t.Errorf("the peer got %q", got)
	}
}

func TestListenerMayPanicAndMayClose(t *testing.T) {
	var tr trace
	l := newLoop(t, &evloop.Options{OnPanic: func(*evloop.PanicError) { tr.add("panic") }})
	c := channelThatWasSent(t, l, "1\n2\n3\n")
	c.OnMessage(func(m json.RawMessage) {
		tr.add(string(m))
		if l.NextTick(tr.fn("tick")); string(m) == "1" {
			panic("oops")
		}
		must(t, c.Close())
		wantErr(t, c.Close(), evloop.ErrClosed)
	})
	c.OnClose(func(error) { tr.add("close") })
	run(t, l)
	tr.want(t, "1", "panic", "tick", "2", "tick", "close")
}

func TestChannelDoesNotPassToGrandchildren(t *testing.T) {
	l := newLoop(t, nil)
	look := func(fd int) *exec.Cmd {
		return shell(`env | grep NODE_CHANNEL; [ -e /dev/fd/` + strconv.Itoa(fd) + ` ] && echo open; true`)
	}
	fd, _ := inheritChannel(t)
	before := outputOf(spawn(t, l, look(fd), evloop.PipeStdout).Stdout)
	run(t, l)
	sys.Close(fd)

	fd, _ = inheritChannel(t)
	_, err := l.ParentIPC()
	must(t, err)
	after, err := look(fd).Output()
	if must(t, err); before.Len() > 0 || len(after) > 0 {
		t.Errorf("a grandchild saw %q before ParentIPC and %q after", before, after)
	}
	_, err = l.ParentIPC()
	wantErr(t, err, evloop.ErrNoParentIPC)
}

func TestParentIPCRefusesWhatIsNoJSONChannel(t *testing.T) {
	l := newLoop(t, nil)
	fd, _ := inheritChannel(t)
	defer sys.Close(fd)
	t.Setenv("NODE_CHANNEL_SERIALIZATION_MODE", "advanced")
	if _, err := l.ParentIPC(); err == nil || !strings.Contains(err.Error(), "advanced") {
		t.Errorf("got error %v", err)
	}
	for _, text := range []string{"three", "1", "-4", "99999"} {
		t.Setenv("NODE_CHANNEL_FD", text)
		if _, err := l.ParentIPC(); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%s: got error %v", text, err)
		}
	}
}

func TestChannelWithoutAListenerLetsTheLoopEnd(t *testing.T) {
	l := newLoop(t, nil)
	inheritChannel(t)
	c, err := l.ParentIPC()
	must(t, err)
	run(t, l)
	messagesOf(c)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
	defer cancel()
	wantErr(t, l.Run(ctx), context.DeadlineExceeded)
}
