package test_test

import (
	"bytes"
	"io"
	"os"
	"testing"

	"github.com/evloop/evloop"
)

func TestTaskReadsOneOutputAfterTheOther(t *testing.T) {
	for name, script := range map[string]string{
		"ended early":     "echo warning >&2; exec 2>&-; sleep 0.05; echo result",
		"ended with exit": "echo warning >&2; echo result",
		"ended last":      "echo warning >&2; (sleep 0.05; echo result) 2>&- &",
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			p := spawn(t, l, shell(script), evloop.PipeStdout|evloop.PipeStderr)
			out := p.Stdout.Conn()
			l.Async(t.Context(), func(*evloop.Task) error {
				if err := receivesAll(out, "result\n")(); err != nil {
					return err
				}
				return receivesAll(p.Stderr.Conn(), "warning\n")()
			}, func(err error) { must(t, err) })
			result := closeErrorOf(p)
			run(t, l)
			must(t, *result)
		})
	}
}

func TestReaderGivenAtTheExitGetsAllTheOutput(t *testing.T) {
	l := newLoop(t, nil)
	p := spawn(t, l, shell("head -c 300000 /dev/zero; exec >&-; sleep 0.05"), evloop.PipeStdout)
	out := new(bytes.Buffer)
	p.OnExit(func(*os.ProcessState) { out = outputOf(p.Stdout) })
	result := closeErrorOf(p.Stdout)
	run(t, l)
	if must(t, *result); out.Len() != 300000 {
		t.Errorf("got %d bytes", out.Len())
	}
}

func TestOutputReadAfterTheProcessHasClosedIsWholeOrAnError(t *testing.T) {
	for name, c := range map[string]struct {
		script string
		held   bool
		want   string
		err    error
	}{
		"none":                 {script: "true"},
		"kept":                 {script: "echo kept", want: "kept\n"},
		"too much":             {script: "head -c 2000000 /dev/zero", err: evloop.ErrBufferFull},
		"held by a grandchild": {script: "echo part", held: true, want: "part\n", err: evloop.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			cmd := shell(c.script)
			if c.held {
				cmd = heldOpen(t, c.script)
			}
			p := spawn(t, l, cmd, evloop.PipeStdout)
			closeErrorOf(p.Stdout)
			must(t, reportClose(p).wait(t, l))
			l.Async(t.Context(), func(*evloop.Task) error {
				got, err := io.ReadAll(p.Stdout.Conn())
				if wantErr(t, err, c.err); string(got) != c.want {
					t.Errorf("read %.20q, want %q", got, c.want)
				}
				return nil
			}, nil)
			run(t, l)
		})
	}
}

// stuckWriter tells of its first Write, which lasts until the test ends.
type stuckWriter struct {
	entered func()
	done    <-chan struct{}
}

func (w stuckWriter) Write([]byte) (int, error) {
	w.entered()
	<-w.done
	return 0, io.ErrClosedPipe
}

func TestCloseGivesUpOnACommandsWriterThatIsStuck(t *testing.T) {
	l := newLoop(t, nil)
	cmd, entered := shell("echo hello; exec sleep 60"), make(chan struct{})
	cmd.Stdout = stuckWriter{func() { close(entered) }, t.Context().Done()}
	result := closeErrorOf(spawn(t, l, cmd, 0))
	await(t, entered)
	must(t, l.Close())
	wantErr(t, *result, evloop.ErrClosed)
}

func TestOutputThatEndedUnreadWaitsForEachKindOfReader(t *testing.T) {
	for name, read := range map[string]func(l *evloop.Loop, s *evloop.Stream, got *bytes.Buffer){
		"OnEnd": func(_ *evloop.Loop, s *evloop.Stream, got *bytes.Buffer) {
			s.OnEnd(func(rest []byte) { got.Write(rest) })
		},
		"PipeTo": func(l *evloop.Loop, s *evloop.Stream, got *bytes.Buffer) {
			cat := shell("cat")
			cat.Stdout = got
			s.PipeTo(t.Context(), spawn(t, l, cat, evloop.PipeStdin).Stdin, func(_ int64, err error) { must(t, err) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			p := spawn(t, l, shell("echo kept; exec >&-; sleep 0.05"), evloop.PipeStdout)
			var got bytes.Buffer
			p.OnExit(func(*os.ProcessState) { read(l, p.Stdout, &got) })
			result := closeErrorOf(p)
			run(t, l)
			if must(t, *result); got.String() != "kept\n" {
				t.Errorf("got %q", &got)
			}
		})
	}
}

func TestOutputResumedWithoutAReaderLetsTheProcessClose(t *testing.T) {
	l := newLoop(t, nil)
	p := spawn(t, l, shell("echo unread"), evloop.PipeStdout)
	p.Stdout.Pause()
	p.OnExit(func(*os.ProcessState) { l.Immediate(p.Stdout.Resume) })
	out := closeErrorOf(p.Stdout)
	must(t, reportClose(p).wait(t, l))
	wantErr(t, *out, io.ErrUnexpectedEOF)
}

func TestLoopsInputLimitDropsUnreadOutputAndSparesTheChild(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxInput: 200_000, MaxLoopInput: 200_000})
	p := spawn(t, l, shell("head -c 190000 /dev/zero && sleep 0.02 && head -c 900000 /dev/zero >&2"), evloop.PipeStdout|evloop.PipeStderr)
	out := closeErrorOf(p.Stdout)
	closeErrorOf(p.Stderr)
	must(t, reportClose(p).wait(t, l))
	wantErr(t, *out, evloop.ErrBufferFull)
}
