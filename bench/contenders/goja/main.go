// Command goja runs the posting benchmark on goja_nodejs's event loop. No JavaScript is involved.
package main

import (
	"github.com/dop251/goja"
	"github.com/dop251/goja_nodejs/eventloop"

	"github.com/evloop/evloop/bench/internal/work"
)

func main() {
	work.Register("post", post)
	work.Main()
}

func post() {
	loop := eventloop.NewEventLoop(eventloop.EnableConsole(false))
	loop.Start()
	work.Measure(func(n int) {
		var ran work.Counter
		count := func(*goja.Runtime) { ran.N++ }
		work.Share(n, func(posts int) {
			for range posts {
				loop.RunOnLoop(count)
			}
		})
		total := make(chan int)
		loop.RunOnLoop(func(*goja.Runtime) { total <- ran.N })
		work.Expect("posts run", <-total, n)
	}).Report()
}
