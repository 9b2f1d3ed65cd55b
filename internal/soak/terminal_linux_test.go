package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"
)

func init() { childActivities = append(childActivities, (*round).startTerminal) }

// startTerminal has a child on a terminal echo a payload and hang up, which must be an
// ordinary end that follows all of it.
func (r *round) startTerminal() {
	master, slave, err := openRawTerminal()
	if err != nil {
		r.check("opening a terminal", err)
		return
	}
	defer slave.Close()
	s, err := r.loop.AdoptFile(master)
	if err != nil {
		r.checkUnlessInjected("AdoptFile", errors.Join(err, master.Close()))
		return
	}
	_, left := r.payload(r.rng, 17)
	cmd := exec.Command("head", "-c", strconv.Itoa(len(left)))
	cmd.Stdin, cmd.Stdout = slave, slave
	p, err := r.loop.Spawn(cmd, 0)
	if err != nil {
		r.checkUnlessInjected("Spawn", err)
		s.Abort()
		return
	}
	r.track("a child's OnClose", p)
	r.children++
	_, _ = s.Write(left) // a failure reaches OnClose
	s.OnData(func(got []byte) int {
		r.checkEcho("a terminal", &left, got)
		return len(got)
	})
	pay := r.owe("a terminal's OnClose")
	s.OnClose(func(err error) {
		pay()
		r.children--
		r.checkUnlessCut(context.Background(), "a terminal", err)
		if err == nil && len(left) > 0 && !r.cutting.Load() {
			r.failf("a terminal ended with %d bytes missing", len(left))
		}
	})
}

func openRawTerminal() (master, slave *os.File, err error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	master = os.NewFile(uintptr(fd), "master")
	raw := unix.Termios{Cflag: unix.CS8 | unix.CREAD | unix.B38400}
	raw.Cc[unix.VMIN] = 1
	n, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0), unix.IoctlSetTermios(fd, unix.TCSETS, &raw))
	if err == nil {
		slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		return nil, nil, errors.Join(err, master.Close())
	}
	return master, slave, nil
}
