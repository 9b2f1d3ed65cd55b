//go:build wasm || solaris || aix

package sys

import (
	"errors"
	"syscall"
	"time"
)

// rawFile is a descriptor without an os.File, whose finalizer would close it.
type rawFile int

func openBlocking(fd int) rawFile { return rawFile(fd) }

func (f rawFile) Read(p []byte) (int, error)  { return f.move(syscall.Read, p) }
func (f rawFile) Write(p []byte) (int, error) { return f.move(syscall.Write, p) }

func (f rawFile) Close() error {
	Close(int(f))
	return nil
}

// move also waits for a descriptor that is not blocking.
func (f rawFile) move(call func(int, []byte) (int, error), p []byte) (int, error) {
	for {
		n, err := Retry(func() (int, error) { return call(int(f), p) })
		if !errors.Is(err, syscall.EAGAIN) {
			return n, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func isDisk(fd int) bool {
	var st syscall.Stat_t
	return syscall.Fstat(fd, &st) == nil && st.Mode&syscall.S_IFMT == syscall.S_IFREG
}

// cancelCalls reports that it cannot.
func cancelCalls(int) bool { return false }
