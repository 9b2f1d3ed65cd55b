// Cluster is an HTTP/1.1 server that uses every core, like Node's cluster module.
//
//	go build ./examples/cluster
//	./cluster -workers 4
//	curl 127.0.0.1:8080
//
// The workers serve with evhttp. They are the loops of one group or, with -processes, child
// processes under a supervisor. A worker that dies is replaced. SIGTERM and Ctrl-C let the
// requests in progress finish. With -cert and -key it serves HTTPS.
//
// With -processes, SIGHUP restarts the workers one at a time from the program's file as it
// is then, and no request fails. They inherit the socket through Listener.File, and a
// connection that has yet to send anything moves to the new worker in a message.
package main

import (
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"
)

const (
	maxWorkers = 1024
	sigHUP     = syscall.Signal(1) // not every system names it
)

type config struct {
	addr      string
	workers   int
	processes bool
	timeout   time.Duration
	grace     time.Duration
	tls       *tls.Config // nil for plain HTTP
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
	cert := flag.String("cert", "", "PEM `file` with a certificate, to serve HTTPS")
	key := flag.String("key", "", "PEM `file` with its private key")
	flag.Parse()
	var err error
	c.tls, err = loadTLS(*cert, *key)
	if err := errors.Join(c.check(flag.Args()), err); err != nil {
		log.Print(err)
		flag.Usage()
		os.Exit(2)
	}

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

func loadTLS(cert, key string) (config *tls.Config, err error) {
	if cert != "" || key != "" {
		config = &tls.Config{Certificates: make([]tls.Certificate, 1)}
		if config.Certificates[0], err = tls.LoadX509KeyPair(cert, key); err != nil {
			return nil, fmt.Errorf("-cert and -key must name a certificate and its key: %w", err)
		}
	}
	return config, nil
}
