package child

import (
	"os/exec"
	"runtime"
	"sync"
)

// parentThread starts the children that have a Pdeathsig. Linux sends that signal when
// the thread that forked ends, and Go ends any thread on which a locked goroutine
// returns. So one thread is kept from other goroutines while such children run.
var parentThread struct {
	sync.Mutex
	children int
	calls    chan func()
}

// startCommand is cmd.Start. On success, call release once the child has been reaped.
func startCommand(cmd *exec.Cmd) (release func(), err error) {
	if cmd.SysProcAttr == nil || cmd.SysProcAttr.Pdeathsig == 0 {
		return func() {}, cmd.Start()
	}
	started := make(chan error)
	holdParentThread() <- func() { started <- cmd.Start() }
	if err := <-started; err != nil {
		releaseParentThread()
		return nil, err
	}
	return releaseParentThread, nil
}

func holdParentThread() chan<- func() {
	t := &parentThread
	t.Lock()
	defer t.Unlock()
	if t.children == 0 {
		t.calls = make(chan func())
		go runOnOneThread(t.calls)
	}
	t.children++
	return t.calls
}

func releaseParentThread() {
	t := &parentThread
	t.Lock()
	defer t.Unlock()
	t.children--
	if t.children == 0 {
		close(t.calls)
	}
}

func runOnOneThread(calls <-chan func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for call := range calls {
		call()
	}
}
