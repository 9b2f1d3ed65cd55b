package evloop_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/evloop/evloop"
)

func ExampleUDP() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	server, err := loop.ListenUDP("udp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server.OnDatagram(func(p []byte, from netip.AddrPort, err error) {
		if err == nil {
			server.SendTo(bytes.ToUpper(p), from, nil)
		}
	})

	ctx := context.Background()
	loop.DialUDP(ctx, "udp", server.LocalAddr().String(), func(client *evloop.UDP, err error) {
		if err != nil {
			log.Fatal(err)
		}
		client.OnDatagram(func(p []byte, _ netip.AddrPort, err error) {
			fmt.Println(string(p), err)
			client.Close()
			server.Close()
		})
		client.Send([]byte("hello"), nil)
	})
	if err := loop.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: HELLO <nil>
}
