package test_test

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/testos"
)

func init() {
	standardKinds["pty"] = standardKind{waits: true, open: func(t *testing.T, _ bool) (ours, far *os.File) {
		master, slave := openPty(t, true)
		return slave, master
	}}
	standardKinds["pty master"] = standardKind{waits: true, inputOnly: true, open: func(t *testing.T, _ bool) (ours, far *os.File) {
		return openPty(t, true)
	}}
}

func openPty(t *testing.T, raw bool) (master, slave *os.File) {
	master = testos.OpenBlocking(t, "/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY)
	must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	must(t, err)
	slave = testos.OpenBlocking(t, fmt.Sprint("/dev/pts/", n), unix.O_RDWR|unix.O_NOCTTY)
	if raw {
		mode := unix.Termios{Cflag: unix.CS8 | unix.CREAD | unix.B38400}
		mode.Cc[unix.VMIN] = 1
		must(t, unix.IoctlSetTermios(int(slave.Fd()), unix.TCSETS, &mode))
	}
	return master, slave
}

func TestStdinOfATerminalEndsWithControlD(t *testing.T) {
	l := newLoop(t, nil)
	master, slave := openPty(t, false)
	defer master.Close()
	s := openStandard(t, &os.Stdin, slave, l.Stdin)
	_, err := master.WriteString("a line\r\x04")
	must(t, err)
	got, result := outputOf(s), closeErrorOf(s)
	run(t, l)
	if must(t, *result); got.String() != "a line\n" {
		t.Errorf("got %q", got)
	}
}

func TestTerminalsHangUpIsAnOrdinaryEnd(t *testing.T) {
	for name, backlog := range map[string]int{"quiet": 0, "with output that it never took": 1 << 20} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			master, slave := openPty(t, true)
			s, err := l.AdoptFile(master)
			must(t, err)
			var tr trace
			s.OnData(eachLine(tr.add))
			s.OnEnd(func(rest []byte) {
				tr.add("end " + string(rest))
				_ = s.Close()
			})
			put(t, s, noise()[:backlog])
			closed := reportClose(s)
			put(t, slave, "line\nrest")
			must(t, slave.Close())
			if err := closed.wait(t, l); (err != nil) != (backlog > 0) {
				t.Errorf("OnClose got %v", err)
			}
			tr.want(t, "line", "end rest")
		})
	}
}

func TestFullTerminalDoesNotSpin(t *testing.T) {
	l := newLoop(t, nil)
	master, slave := openPty(t, true)
	defer slave.Close()
	s, err := l.AdoptFile(master)
	must(t, err)
	s.OnClose(func(error) {})
	defer s.Abort()
	put(t, s, noise()[:1<<20])
	settle(t, l)
}

// A socket's low-water mark blocks a read after a poll has promised input, as it does when
// another reader takes that input first.
func TestClosingStdinEndsAReadThatBlocksAfterAll(t *testing.T) {
	l := newLoop(t, nil)
	ours, far := testos.SocketPair(t)
	defer far.Close()
	fd := int(ours.Fd())
	must(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, 2))
	s := openStandard(t, &os.Stdin, ours, l.Stdin)
	outputOf(s)
	put(t, far, "x")
	tickUntil(t, l, func() bool {
		waiting, err := unix.IoctlGetInt(fd, unix.SIOCINQ)
		must(t, err)
		return waiting == 0
	})
	closed := reportClose(s)
	must(t, s.Close())
	must(t, closed.wait(t, l))
}
