// Cluster is an HTTP/1.1 server that uses every core, like Node's cluster module.
//
//	go build ./examples/cluster
//	./cluster -workers 4
//	curl 127.0.0.1:8080
//
// Each connection is a task, and net/http's own reader parses its requests. The workers
// are the loops of one group or, with -processes, child processes under a supervisor.
// A worker that dies is replaced. SIGTERM and Ctrl-C let the requests in progress
// finish. With -processes, SIGHUP restarts the workers one at a time from the program's
// file as it is then, and no request fails.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"runtime"
	"time"
)

const maxWorkers = 1024

type config struct {
	addr      string
	workers   int
	processes bool
	timeout   time.Duration
	grace     time.Duration
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("cluster: ")
	var c config
	flag.StringVar(&c.addr, "addr", "127.0.0.1:8080", "`address` to listen on")
	flag.IntVar(&c.workers, "workers", runtime.GOMAXPROCS(0), "`number` of workers")
	flag.BoolVar(&c.processes, "processes", false, "run each worker in a child process")
	flag.DurationVar(&c.timeout, "timeout", 5*time.Second, "`time` allowed for sending a request's header, and again for its body")
	flag.DurationVar(&c.grace, "grace", 10*time.Second, "`time` a stopping worker has to finish its requests")
	flag.Parse()
	if err := c.check(flag.Args()); err != nil {
		log.Print(err)
		flag.Usage()
		os.Exit(2)
	}

	var err error
	switch id := os.Getenv(workerVar); {
	case !c.processes:
		err = runGroup(c)
	case id == "":
		err = runSupervisor(c)
	default:
		err = runChild(c, id)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		log.Print(err) // a client that outstays the grace period is no failure of the server
	} else if err != nil {
		log.Fatal(err)
	}
}

func (c config) check(args []string) error {
	if _, _, err := net.SplitHostPort(c.addr); err != nil {
		return fmt.Errorf("-addr must be host:port, not %q", c.addr)
	}
	switch {
	case len(args) > 0:
		return fmt.Errorf("unexpected argument %q", args[0])
	case c.workers < 1 || c.workers > maxWorkers:
		return fmt.Errorf("-workers must be from 1 to %d", maxWorkers)
	case c.timeout <= 0 || c.timeout > time.Hour:
		return errors.New("-timeout must be above 0 and at most 1h")
	case c.grace < 0 || c.grace > time.Hour:
		return errors.New("-grace must be from 0 to 1h")
	}
	return nil
}
