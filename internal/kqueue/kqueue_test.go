//go:build darwin || (linux && kqueuemodel)

package kqueue

import (
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestBothDirectionsComeAsOneEventUntilTheInterestIsDropped(t *testing.T) {
	var q Queue
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err := errors.Join(err, q.Open(8)); err != nil {
		t.Fatal(err)
	}
	_, err = unix.Write(fds[1], []byte{0})
	if err := errors.Join(err, q.Set(fds[0], 0, allEvents)); err != nil {
		t.Fatal(err)
	}
	if got, err := q.Poll(); err != nil || !slices.Equal(got, []Event{{int32(fds[0]), allEvents}}) {
		t.Errorf("got %v, %v", got, err)
	}
	if err := q.Set(fds[0], allEvents, 0); err != nil {
		t.Fatal(err)
	}
	q.Wake()
	if got, err := q.Wait(-1); err != nil || len(got) > 0 {
		t.Errorf("a wake-up gave %v, %v", got, err)
	}
	if err := errors.Join(q.Close(), unix.Close(fds[0]), unix.Close(fds[1])); err != nil {
		t.Error(err)
	}
	q.Wake()
}
