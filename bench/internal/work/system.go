package work

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
)

const (
	// DataFile is written by the harness: as many of Filler as the parameter "size" says.
	DataFile = "build/data"
	// Filler is the byte that files and messages are made of.
	Filler = 'x'
	// True is a program that exits at once.
	True = "/bin/true"

	mib = 1 << 20
)

// Fill returns n bytes of Filler.
func Fill(n int) []byte { return bytes.Repeat([]byte{Filler}, n) }

// ExpectFilled checks a read that should have filled p, and spoils p for the next one.
func ExpectFilled(p []byte, n int) {
	Expect("bytes read", n, len(p))
	Expect("last byte", int(p[n-1]), Filler)
	p[n-1] = 0
}

// A Message goes to a child, which sends it back with N one higher.
type Message struct {
	N int `json:"n"`
}

// Child returns the command that runs this program's workload "messages-child".
func Child() *exec.Cmd {
	cmd := exec.Command(Must(os.Executable()), "messages-child")
	cmd.Stderr = os.Stderr
	return cmd
}

// Produce returns a channel that yields n ones and is then closed.
func Produce(n int) <-chan int {
	ch := make(chan int, Int("capacity"))
	go func() {
		defer close(ch)
		for range n {
			ch <- 1
		}
	}()
	return ch
}

// SendFile times send, for each MiB. It must connect to addr, send the file and close.
func SendFile(send func(path, addr string)) {
	f, chunk := Must(os.CreateTemp("build", "sendfile")), Fill(mib)
	// Unlinked at once, the file cannot be left behind.
	Check(os.Remove(f.Name()))
	defer f.Close()
	for range Int("mib") {
		Must(f.Write(chunk))
	}
	ln := Must(net.Listen("tcp", Loopback))
	Time(Int("mib"), func(n int) {
		go send(fmt.Sprint("/proc/self/fd/", f.Fd()), ln.Addr().String())
		conn, total := Must(ln.Accept()), 0
		for {
			got, err := conn.Read(chunk)
			if errors.Is(err, io.EOF) {
				break
			}
			total += Must(got, err)
			ExpectFilled(chunk[:got], got)
		}
		Expect("bytes received", total, n*mib)
	}).Report()
}

// ServeHTTP gives the reply of examples/cluster from net/http.
func ServeHTTP() {
	greeting := fmt.Appendf(nil, "Hello from worker 1, pid %d\n", os.Getpid())
	ln := Must(net.Listen("tcp", Loopback))
	Listening(ln.Addr().String())
	Check(http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = w.Write(greeting) // wrk hangs up on the last requests, and counts any other failure
	})))
}
