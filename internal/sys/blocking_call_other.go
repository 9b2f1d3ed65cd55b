//go:build unix && !solaris && !aix && (!linux || kqueuemodel)

package sys

// blockingCall has no state, since Go cannot signal one thread here.
type blockingCall struct{}

func (blockingCall) cut() {}

func (b *Blocking) move(transfer func(int, []byte) (int, error), p []byte, _ int) (int, error) {
	return Retry(func() (int, error) { return transfer(b.fd, p) })
}

func (b *Blocking) cutCall() { b.call.cut() }
