package main

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"

	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	work.Register("stat", stat)
	work.Register("read", read)
	work.Register("spawn", spawn)
	work.Register("messages", messages)
	work.Register("messages-child", child)
	work.Register("sendfile", func() { work.SendFile(sendFile) })
	work.Register("channel", channel)
}

// inFlight measures a blocking call, made by as many goroutines as the parameter "flight" says.
func inFlight(call func(buffer []byte)) {
	flight, size := work.Int("flight"), work.Int("size")
	work.Measure(func(n int) {
		var wg sync.WaitGroup
		for i := range flight {
			wg.Go(func() {
				buffer := make([]byte, size)
				for range (n + i) / flight {
					call(buffer)
				}
			})
		}
		wg.Wait()
	}).Report()
}

func stat() {
	inFlight(func(p []byte) { work.Expect("size", int(work.Must(os.Stat(work.DataFile)).Size()), len(p)) })
}

func read() {
	f := work.Must(os.Open(work.DataFile))
	inFlight(func(p []byte) { work.ExpectFilled(p, work.Must(f.ReadAt(p, 0))) })
}

func spawn() {
	work.Measure(func(n int) {
		for range n {
			work.Check(exec.Command(work.True).Run())
		}
	}).Report()
}

func messages() {
	cmd := work.Child()
	stdin := work.Must(cmd.StdinPipe())
	out, in := json.NewEncoder(stdin), json.NewDecoder(work.Must(cmd.StdoutPipe()))
	work.Check(cmd.Start())
	var m work.Message
	trips := func(n int) {
		m.N = 0
		for range n {
			work.Check(out.Encode(&m))
			work.Check(in.Decode(&m))
		}
		work.Expect("round trips", m.N, n)
	}
	trips(1) // the child has started
	work.Measure(trips).Report()
	work.Check(stdin.Close())
	work.Check(cmd.Wait())
}

func child() {
	out, in := json.NewEncoder(os.Stdout), json.NewDecoder(os.Stdin)
	for m := new(work.Message); in.Decode(m) == nil; {
		m.N++
		work.Check(out.Encode(m))
	}
}

func sendFile(path, addr string) {
	conn := work.Must(net.Dial("tcp", addr))
	work.Must(io.Copy(conn, work.Must(os.Open(path))))
	work.Check(conn.Close())
}

func channel() {
	work.Measure(func(n int) {
		sum := 0
		for v := range work.Produce(n) {
			sum += v
		}
		work.Expect("values", sum, n)
	}).Report()
}
