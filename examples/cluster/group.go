package main

import (
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/evloop/evloop"
)

// runGroup runs the workers as loops of this process.
func runGroup(c config) error {
	group, err := evloop.NewGroup(&evloop.GroupOptions{Loops: c.workers})
	if err != nil {
		return err
	}
	// Signals concern the whole group, so no one loop, which may die, handles them.
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, sigHUP)
	go func() {
		for sig := range signals {
			if sig == sigHUP {
				log.Print("ignoring SIGHUP: restarting workers needs -processes")
			} else {
				group.Shutdown(c.grace)
			}
		}
	}()

	listening := false
	err = group.Start(func(loop *evloop.Loop, id int) error {
		ln, err := listen(loop, c, newServer(loop, strconv.Itoa(id+1), c).Accept)
		if err == nil && !listening {
			listening = true
			fmt.Println("listening on", ln.Addr())
		}
		return err
	})
	if err != nil {
		return err
	}
	return group.Wait()
}

func listen(loop *evloop.Loop, c config, accept func(*evloop.Stream)) (*evloop.Listener, error) {
	if c.tls != nil {
		return loop.ListenTLS("tcp", c.addr, c.tls, accept)
	}
	return loop.Listen("tcp", c.addr, accept)
}
