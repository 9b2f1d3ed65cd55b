package mailbox

// sleeper says where the receiver sleeps, and so how to wake it.
type sleeper uint8

const (
	awake  sleeper = iota
	onBell         // a channel: several times cheaper, but blind to descriptors and time
	inPoller
	unknown // see WakeAlways
)

func (s sleeper) sleeps() bool { return s == onBell || s == inPoller }

// Sleep blocks the receiver until an item is queued, a hold is released or Wake is
// called. It returns at once unless idle, which is called under the lock, reports true.
//
// A waker changes its state first and takes the lock second. So either idle sees the
// change, or the waker sees where the receiver sleeps.
func (m *Mailbox[T]) Sleep(idle func() bool, counts Counts) {
	if m.beginSleep(onBell, idle, counts) {
		<-m.bell
	}
}

// BeginPoll is Sleep for a receiver that will block in its poller. If it returns true,
// the receiver does so and then calls EndPoll.
func (m *Mailbox[T]) BeginPoll(idle func() bool, counts Counts) bool {
	return m.beginSleep(inPoller, idle, counts)
}

// EndPoll notes that the receiver has left its poller.
func (m *Mailbox[T]) EndPoll() {
	m.mu.Lock()
	m.markAwake()
	m.mu.Unlock()
}

// WakeAlways is for a receiver that never sleeps here, and is to hear of every reason to
// wake through Config.WakePoller. It comes straight after Init.
func (m *Mailbox[T]) WakeAlways() { m.sleeper = unknown }

// Wake makes a sleeping receiver look at its state again.
func (m *Mailbox[T]) Wake() {
	m.mu.Lock()
	m.unlockAndWake()
}

// Asleep reports whether the receiver sleeps and has not been woken.
func (m *Mailbox[T]) Asleep() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sleeper.sleeps()
}

func (m *Mailbox[T]) beginSleep(where sleeper, idle func() bool, counts Counts) bool {
	m.mu.Lock()
	if !idle() {
		m.mu.Unlock()
		return false
	}
	m.sleeper, m.counts = where, counts
	m.meter.BeginSleep()
	m.mu.Unlock()
	return true
}

// unlockAndWake does work only for the first waker of each sleep.
func (m *Mailbox[T]) unlockAndWake() {
	where := m.sleeper
	if where.sleeps() {
		m.markAwake()
	}
	m.mu.Unlock()
	switch where {
	case onBell:
		m.bell <- struct{}{}
	case inPoller, unknown:
		m.config.WakePoller()
	}
}

// markAwake ends the idle time at once: a wait for a processor counts as busy.
func (m *Mailbox[T]) markAwake() {
	m.sleeper = awake
	m.meter.EndSleep()
}
