package evloop

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/backoff"
)

const (
	minShortageDelay = time.Millisecond
	maxShortageDelay = 256 * time.Millisecond
)

// A shortage is a handle's wait for the kernel to have buffers again. Nothing announces
// that, and meanwhile the descriptor looks ready, so polling it would spin. Instead
// the direction that failed is muted, for longer each time. Nil is no shortage.
type shortage struct {
	timer *Timer
	delay time.Duration // the last since there was progress
	muted Events
}

func outOfBuffers(err error) bool { return err != nil && errors.Is(err, unix.ENOBUFS) }

// newShortage calls update each time a wait is over.
func (l *Loop) newShortage(update func()) *shortage {
	sh := new(shortage)
	sh.timer = l.newInternalTimer(realTimeTimer, func() {
		sh.muted = 0
		update()
	})
	return sh
}

func (sh *shortage) mute(direction Events) {
	if sh.muted |= direction; !sh.timer.active {
		sh.delay = backoff.Next(sh.delay, minShortageDelay, maxShortageDelay)
		sh.timer.Reset(sh.delay)
	}
}

// allow returns the part of want that is worth polling for.
func (sh *shortage) allow(want Events) Events {
	if sh == nil {
		return want
	}
	return want &^ sh.muted
}

// lasting reports whether even the longest wait has come.
func (sh *shortage) lasting() bool { return sh != nil && sh.delay == maxShortageDelay }

// progress makes the next wait a short one.
func (sh *shortage) progress() {
	if sh != nil {
		sh.delay = 0
	}
}

func (sh *shortage) stop() {
	if sh != nil {
		sh.timer.Stop()
	}
}
